package gpir

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"
)

// request is the step that asks for one HTTP request.
type request struct {
	method, url string
	header      http.Header
	body        []byte
	// responseLimit is the most bytes of the response's body to read.
	responseLimit int64
	timeout       time.Duration
}

// response holds the parts of an HTTP response that a call reads.
type response struct {
	status     int
	retryAfter string
	body       []byte
}

// failure describes a status other than 200.
func (r response) failure() error {
	if r.status == http.StatusOK {
		return nil
	}
	return fmt.Errorf("status %d", r.status)
}

// transport sends the requests of a client's calls.
type transport struct {
	client http.Client
	// isOwn reports whether the connections are gpir's alone, and not the caller's.
	isOwn    bool
	isClosed atomic.Bool
}

func newTransport(session *session, options *Options) (*transport, error) {
	t := &transport{isOwn: options.HTTPClient == nil}
	if t.isOwn {
		proxy, err := parseProxy(session.proxy)
		if err != nil {
			return nil, err
		}
		t.client.Transport = &http.Transport{
			Proxy:                  http.ProxyURL(proxy),
			DisableCompression:     true,
			MaxIdleConnsPerHost:    64,
			IdleConnTimeout:        90 * time.Second,
			MaxResponseHeaderBytes: 16 << 10,
		}
	} else {
		// This is a copy, so the caller's own requests keep their cookies and redirects.
		t.client = *options.HTTPClient
	}
	// A cookie would link stateless lookups.
	t.client.Jar = nil
	// A redirect would carry the token and the evaluation keys to a second server.
	t.client.CheckRedirect = func(*http.Request, []*http.Request) error {
		return http.ErrUseLastResponse
	}
	return t, nil
}

// parseProxy takes the proxy that gpir's other clients would use, and returns nil for none.
// [http.ProxyFromEnvironment] ignores ALL_PROXY and any misspelt proxy, and would then show the server
// the user's address.
func parseProxy(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	proxy, err := url.Parse(text)
	if err != nil || !slices.Contains([]string{"socks5h", "socks5", "http", "https"}, proxy.Scheme) {
		// The message leaves the proxy out, since it might hold a password.
		return nil, usageError("Go cannot use the proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY; " +
			"write it as SCHEME://HOST:PORT, with the scheme socks5h, socks5, http or https")
	}
	return proxy, nil
}

func (t *transport) close() {
	t.isClosed.Store(true)
	if t.isOwn {
		t.client.CloseIdleConnections()
	}
}

// timeoutError is a request that passed its timeout.
type timeoutError time.Duration

func (e timeoutError) Error() string { return fmt.Sprint("timed out after ", time.Duration(e)) }

// send makes one request, and reads its response up to the request's limit.
func (t *transport) send(ctx context.Context, r request) (response, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.timeout, timeoutError(r.timeout))
	defer cancel()
	answer, err := t.exchange(ctx, r)
	// A request from a call that outlasts its client has put a connection back in the pool.
	if t.isClosed.Load() {
		t.close()
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	// A url.Error only adds the method and the URL.
	if wrapper, ok := err.(*url.Error); ok {
		err = wrapper.Err
	}
	return answer, err
}

func (t *transport) exchange(ctx context.Context, r request) (response, error) {
	sent, err := http.NewRequestWithContext(ctx, r.method, r.url, bytes.NewReader(r.body))
	if err != nil {
		return response{}, usageError(fmt.Sprint("the URL is not valid: ", errors.Unwrap(err)))
	}
	sent.Header = r.header
	received, err := t.client.Do(sent)
	if err != nil {
		return response{}, err
	}
	defer received.Body.Close()
	body, err := io.ReadAll(io.LimitReader(received.Body, r.responseLimit))
	return response{received.StatusCode, received.Header.Get("Retry-After"), body}, err
}

// mayRetry reports whether a request that failed so may succeed a moment later. As in the Rust client,
// one that timed out or met a bad certificate will not.
func mayRetry(failure error) bool {
	var network net.Error
	switch {
	case errors.As(failure, new(timeoutError)),
		errors.As(failure, &network) && network.Timeout(),
		errors.As(failure, new(*tls.CertificateVerificationError)),
		errors.As(failure, new(tls.RecordHeaderError)),
		errors.Is(failure, http.ErrSchemeMismatch):
		return false
	}
	return true
}
