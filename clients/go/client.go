// Package gpir is a client for private information retrieval: it fetches a record, and the server
// never learns which.
//
// The cryptography, the retries and the privacy rules are those of gpir's C library, which this
// package links statically. The requests go through an [http.Client].
package gpir

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// Mode is the kind of query that a client sends.
type Mode string

const (
	// Auto is Stateless where the server offers that, unless there is a KeyDir.
	Auto Mode = "auto"
	// Stateless uploads nothing, and never sends an id that links its lookups.
	Stateless Mode = "stateless"
	// StoredKeys uploads evaluation keys once, and names them in every query.
	StoredKeys Mode = "stored-keys"
)

// Options are a client's settings. A field's zero value stands for its default.
type Options struct {
	// HTTPClient sends the requests, and decides on TLS and proxies. Its Jar and CheckRedirect are
	// not used: gpir sends no cookie and follows no redirect. Its idle connections are closed before
	// large replies are decoded.
	//
	// By default, gpir has a client of its own, which obeys ALL_PROXY, HTTPS_PROXY and HTTP_PROXY.
	HTTPClient *http.Client
	// Token is a bearer token for every request.
	Token string
	// Mode is Auto by default. The other modes fail where the server declines them.
	Mode Mode
	// OPRFPublicKey is the public key, in hex, that the database's OPRF must have.
	OPRFPublicKey string
	// KeyDir is a folder, private to its owner, that keeps the secret and the evaluation keys between
	// runs. Naming one makes Auto mean StoredKeys.
	KeyDir string
	// PadTo makes each call add dummy lookups up to a multiple of this, at most 10,000.
	PadTo int
	// Timeout is the longest that one request and its response may take, by default a minute.
	Timeout time.Duration
	// Deadline is the longest that Connect and each call may take, retries included. By default, only
	// a call's context limits it.
	Deadline time.Duration
	// MaxReplyBytes is the size of the largest reply to one lookup, by default any that gpir builds.
	MaxReplyBytes uint64
	// MaxCallBytes limits the evaluation keys, queries and replies of one call together.
	MaxCallBytes uint64
	// DisableKeepAlive closes the connections before any reply is decoded, so that the server cannot
	// time the decoding. Set it in a program that makes one call and exits.
	DisableKeepAlive bool
}

// Client is a client of one database on a server that may be hostile. Many goroutines may use it at
// once, and their calls run side by side.
//
// A call retries what is safe to retry, and ends when its context does. One version of the database
// answers all of it. A failure is always an [*Error], and never an empty result.
type Client struct {
	session   *session
	transport *transport
}

// Connect fetches the layout of the database at an http or https URL. The context covers only this
// call, and options may be nil.
func Connect(ctx context.Context, url string, options *Options) (*Client, error) {
	if options == nil {
		options = &Options{}
	}
	session, err := newSession(url, options)
	if err != nil {
		return nil, err
	}
	transport, err := newTransport(session, options)
	if err != nil {
		session.close()
		return nil, err
	}
	client := &Client{session, transport}
	// A call with no indices fetches the layout, and sends no query.
	if _, err := client.GetMany(ctx, nil); err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// Lookup returns a key's rows: none if it is absent. If the database's keys are hex or base64, the
// key is decoded. Whatever the caller sends next because of a hit or a miss, the server sees.
func (c *Client) Lookup(ctx context.Context, key string) ([]Row, error) {
	return only(c.LookupMany(ctx, []string{key}))
}

// LookupMany returns each key's rows, in the order of the keys.
func (c *Client) LookupMany(ctx context.Context, keys []string) ([][]Row, error) {
	found, err := c.run(ctx, func() (*call, error) { return startLookup(c.session, keys, false) })
	return found.rows, err
}

// LookupBytes is [Client.Lookup] for a binary key's exact bytes.
func (c *Client) LookupBytes(ctx context.Context, key []byte) ([]Row, error) {
	return only(c.LookupManyBytes(ctx, [][]byte{key}))
}

// LookupManyBytes is [Client.LookupMany] for binary keys' exact bytes.
func (c *Client) LookupManyBytes(ctx context.Context, keys [][]byte) ([][]Row, error) {
	found, err := c.run(ctx, func() (*call, error) { return startLookup(c.session, keys, true) })
	return found.rows, err
}

// Get returns the record at an index, counted from 0, of a database without keys.
func (c *Client) Get(ctx context.Context, index uint64) ([]byte, error) {
	return only(c.GetMany(ctx, []uint64{index}))
}

// GetMany returns the record at each index, in the order of the indices.
func (c *Client) GetMany(ctx context.Context, indices []uint64) ([][]byte, error) {
	found, err := c.run(ctx, func() (*call, error) { return startGet(c.session, indices) })
	return found.records, err
}

// Info returns what the server last said of its database. It sends nothing, and fails only if the
// client is closed.
func (c *Client) Info() (Info, error) {
	return c.session.info()
}

// Close makes later calls fail. Calls under way go on, and any secret in memory is wiped when the
// last of them has ended. The error is always nil.
func (c *Client) Close() error {
	c.session.close()
	c.transport.close()
	return nil
}

// run starts a call and carries out its steps. The context ends only a request or a wait. Once the
// last reply has come, the time that decoding takes must not decide the outcome.
func (c *Client) run(ctx context.Context, start func() (*call, error)) (results, error) {
	if ctx.Err() != nil {
		return results{}, contextError(ctx, nil)
	}
	call, err := start()
	if err != nil {
		return results{}, err
	}
	defer call.free()

	// Why the last request failed, to say what a deadline passed on.
	var lastFailure error
	for {
		next, err := call.step()
		if err != nil {
			return results{}, err
		}
		switch next := next.(type) {
		case request:
			response, failure := c.transport.send(ctx, next)
			switch {
			case failure == nil:
				lastFailure, err = response.failure(), call.receive(response)
			case ctx.Err() != nil:
				err = contextError(ctx, lastFailure)
			case errors.As(failure, new(*Error)):
				err = failure
			default:
				lastFailure, err = failure, call.fail(failure, mayRetry(failure))
			}
		case wait:
			if !sleep(ctx, time.Duration(next)) {
				err = contextError(ctx, lastFailure)
			}
		case disconnect:
			c.transport.client.CloseIdleConnections()
		case results:
			return next, nil
		}
		if err != nil {
			return results{}, err
		}
	}
}

// sleep reports whether the time has passed before the context ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// only returns the result of a call that asked for one.
func only[T any](found []T, err error) (result T, _ error) {
	if err != nil {
		return result, err
	}
	return found[0], nil
}
