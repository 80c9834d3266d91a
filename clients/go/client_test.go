// These tests cover what is particular to Go. The suite in clients/conformance covers the rest.
package gpir_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gpir"
)

const trees = "tree,height\nash,35\nelm,40\n"

var background = context.Background()

// spy is an HTTP transport that calls a function before each request, with the last part of its path.
type spy struct {
	http.Transport
	before func(route string, request *http.Request)
	closes atomic.Int32
}

func (s *spy) RoundTrip(request *http.Request) (*http.Response, error) {
	if s.before != nil {
		s.before(path.Base(request.URL.Path), request)
	}
	return s.Transport.RoundTrip(request)
}

func (s *spy) CloseIdleConnections() {
	s.closes.Add(1)
	s.Transport.CloseIdleConnections()
}

func connect(t *testing.T, url string, options gpir.Options, transport *spy) *gpir.Client {
	t.Helper()
	if transport != nil {
		options.HTTPClient = &http.Client{Transport: transport}
	}
	client, err := gpir.Connect(background, url, &options)
	check(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func checkHeight(t *testing.T, client *gpir.Client, tree, height string) {
	t.Helper()
	rows, err := client.Lookup(background, tree)
	if err != nil || len(rows) != 1 || rows[0].Text("height") != height {
		t.Errorf("%s gave %v and the error %v, not the height %s", tree, rows, err, height)
	}
}

func checkFailure(t *testing.T, err error, kind gpir.Kind, words string) {
	t.Helper()
	var failure *gpir.Error
	if !errors.As(err, &failure) || failure.Kind != kind || !strings.Contains(failure.Message, words) {
		t.Errorf("got %#v, not an error of kind %s with %q", err, kind, words)
	}
}

func reverseProxy(t *testing.T, server string) *httputil.ReverseProxy {
	address, err := url.Parse(server)
	check(t, err)
	return httputil.NewSingleHostReverseProxy(address)
}

func TestConcurrentCallsShareBatches(t *testing.T) {
	const calls = 64
	table := "tree,height\n"
	for i := range calls {
		table += fmt.Sprintf("tree %d,%d\n", i, i)
	}
	server := serve(t, table, "--max-batch=64", "--max-wait-ms=1000")
	// No query leaves until all are made, so neither a slow machine nor the race detector spreads them
	// out. Calls that took turns would time out here.
	var made atomic.Int32
	allMade := make(chan struct{})
	client := connect(t, server, gpir.Options{}, &spy{before: func(route string, request *http.Request) {
		if route != "query" {
			return
		}
		if made.Add(1) == calls {
			close(allMade)
		}
		select {
		case <-allMade:
		case <-request.Context().Done():
		}
	}})

	var group sync.WaitGroup
	for i := range calls {
		group.Add(1)
		go func() {
			defer group.Done()
			checkHeight(t, client, fmt.Sprint("tree ", i), fmt.Sprint(i))
		}()
	}
	group.Wait()
	queries, batches := metric(t, server, "gpir_batch_size_sum"), metric(t, server, "gpir_batch_size_count")
	t.Logf("%v queries in %v batches", queries, batches)
	if queries != calls || batches > calls/2 {
		t.Fail()
	}
}

func TestInfoAndRows(t *testing.T) {
	client := connect(t, serve(t, trees), gpir.Options{}, nil)
	info, err := client.Info()
	check(t, err)
	columns := []gpir.Column{{Name: "tree", Type: "text"}, {Name: "height", Type: "text"}}
	wanted := gpir.Info{Version: info.Version, Mode: gpir.Stateless, Records: 2, KeyType: "text", Columns: columns}
	if len(info.Version) != 64 || !reflect.DeepEqual(info, wanted) {
		t.Errorf("the info is %+v", info)
	}

	rows, err := client.LookupBytes(background, []byte("elm"))
	check(t, err)
	if value, found := rows[0].Bytes("width"); found || rows[0].Text("tree") != "elm" {
		t.Errorf("the row is %v, and its width %v", rows[0], value)
	}
	if found, err := client.LookupMany(background, nil); len(found) != 0 || err != nil {
		t.Errorf("no keys gave %v and the error %v", found, err)
	}
	_, err = client.LookupMany(background, []string{"elm", "\xff"})
	checkFailure(t, err, gpir.KindUsage, "key 1 is not valid UTF-8")
}

func TestInfoGivesTheOPRFPublicKey(t *testing.T) {
	key := filepath.Join(t.TempDir(), "key")
	printed, err := exec.Command(program, "keygen", "-o", key).Output()
	check(t, err)
	// The pin still has the newline that keygen printed.
	client := connect(t, serve(t, trees, "--oprf-key="+key), gpir.Options{OPRFPublicKey: string(printed)}, nil)
	if info, err := client.Info(); err != nil || info.OPRFPublicKey+"\n" != string(printed) {
		t.Errorf("the info is %+v, and the error %v", info, err)
	}
	checkHeight(t, client, "elm", "40")
}

func TestBadOptionsSendNothing(t *testing.T) {
	transport := &spy{before: func(route string, _ *http.Request) { t.Fatal("sent", route) }}
	for words, options := range map[string]gpir.Options{
		"NUL":       {Token: "cut\x00short"},
		"one line":  {Token: "two\nlines"},
		"stateless": {Mode: "fast"},
		"negative":  {Deadline: -time.Second},
		"padding":   {PadTo: 10_001},
	} {
		options.HTTPClient = &http.Client{Transport: transport}
		_, err := gpir.Connect(background, "http://127.0.0.1:1", &options)
		checkFailure(t, err, gpir.KindUsage, words)
	}
}

func TestDeadlinesAndCancellationMatchTheContextErrors(t *testing.T) {
	busy := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
		response.Header().Set("Retry-After", "10")
		response.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer busy.Close()
	brief, cancel := context.WithTimeout(background, 100*time.Millisecond)
	defer cancel()
	_, ofContext := gpir.Connect(brief, busy.URL, nil)
	_, ofOptions := gpir.Connect(background, busy.URL, &gpir.Options{Deadline: 100 * time.Millisecond})
	for _, err := range []error{ofContext, ofOptions} {
		checkFailure(t, err, gpir.KindDeadline, "deadline")
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%v is not the context's error", err)
		}
	}

	cancelled, cancel := context.WithCancel(background)
	cancel()
	if _, err := gpir.Connect(cancelled, busy.URL, nil); !errors.Is(err, context.Canceled) {
		t.Errorf("%v is not the context's error", err)
	}
}

func TestTheCallersClientDecidesOnTLSButSendsNoCookie(t *testing.T) {
	proxy := reverseProxy(t, serve(t, trees))
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if len(request.Cookies()) > 0 {
			t.Error("a request has a cookie")
		}
		http.SetCookie(response, &http.Cookie{Name: "id", Value: "1", Path: "/"})
		proxy.ServeHTTP(response, request)
	}))
	front.EnableHTTP2, front.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()

	own := front.Client()
	own.Jar, _ = cookiejar.New(nil)
	checkHeight(t, connect(t, front.URL, gpir.Options{HTTPClient: own}, nil), "elm", "40")
	if own.Jar == nil || own.CheckRedirect != nil {
		t.Error("the caller's client was changed")
	}

	tries := 0
	untrusting := &http.Client{Transport: &spy{before: func(string, *http.Request) { tries++ }}}
	_, err := gpir.Connect(background, front.URL, &gpir.Options{HTTPClient: untrusting})
	checkFailure(t, err, gpir.KindConnection, "certificate")
	if !errors.As(err, new(x509.UnknownAuthorityError)) || tries != 1 {
		t.Errorf("got %v after %d tries", err, tries)
	}
}

func TestTheDefaultClientObeysAllProxy(t *testing.T) {
	proxy := httptest.NewServer(reverseProxy(t, serve(t, trees)))
	defer proxy.Close()
	t.Setenv("NO_PROXY", "")
	t.Setenv("no_proxy", "")
	// Only the proxy answers for this reserved name.
	t.Setenv("ALL_PROXY", proxy.URL)
	checkHeight(t, connect(t, "http://gpir.invalid", gpir.Options{}, nil), "elm", "40")

	for _, unusable := range []string{"socks4://127.0.0.1:1", "sock5://127.0.0.1:1"} {
		t.Setenv("ALL_PROXY", unusable)
		_, err := gpir.Connect(background, "http://gpir.invalid", nil)
		checkFailure(t, err, gpir.KindUsage, "ALL_PROXY")
	}
}

func TestConnectionsCloseOnlyWithoutKeepAlive(t *testing.T) {
	server := serve(t, trees)
	for disable, closes := range map[bool]int32{false: 0, true: 1} {
		transport := &spy{}
		client := connect(t, server, gpir.Options{DisableKeepAlive: disable}, transport)
		checkHeight(t, client, "elm", "40")
		client.Close()
		if transport.closes.Load() != closes {
			t.Errorf("DisableKeepAlive: %v closed them %d times", disable, transport.closes.Load())
		}
	}
}

func TestAKeyDirSavesTheSecondUpload(t *testing.T) {
	server, options := serve(t, trees), gpir.Options{KeyDir: filepath.Join(t.TempDir(), "keys")}
	var routes []string
	transport := &spy{before: func(route string, _ *http.Request) { routes = append(routes, route) }}
	for range 2 {
		checkHeight(t, connect(t, server, options, transport), "ash", "35")
	}
	if seen := strings.Join(routes, " "); seen != "info keys query info query" {
		t.Errorf("the requests were: %s", seen)
	}
}

func TestCloseLetsACallFinishAndRefusesTheNext(t *testing.T) {
	var client *gpir.Client
	client = connect(t, serve(t, trees), gpir.Options{}, &spy{before: func(route string, _ *http.Request) {
		if route == "query" {
			client.Close()
		}
	}})
	checkHeight(t, client, "elm", "40")
	_, err := client.Lookup(background, "elm")
	checkFailure(t, err, gpir.KindUsage, "closed")
	_, err = client.Info()
	checkFailure(t, err, gpir.KindUsage, "closed")
}

func TestACallThatOutlastsCloseLeavesNoConnection(t *testing.T) {
	clients, closed := make(chan *gpir.Client, 1), make(chan struct{}, 16)
	proxy := reverseProxy(t, serve(t, trees))
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) == "keys" {
			(<-clients).Close()
		}
		proxy.ServeHTTP(w, r)
	}))
	var opened atomic.Int32
	front.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			opened.Add(1)
		case http.StateClosed:
			closed <- struct{}{}
		}
	}
	front.Start()
	defer front.Close()
	client, err := gpir.Connect(background, front.URL, &gpir.Options{Mode: gpir.StoredKeys})
	check(t, err)
	clients <- client
	checkHeight(t, client, "elm", "40")
	for range opened.Load() {
		select {
		case <-closed:
		case <-time.After(30 * time.Second):
			t.Fatal("a connection is still open")
		}
	}
}

func TestAURLThatGoRefusesIsAUsageError(t *testing.T) {
	_, err := gpir.Connect(background, serve(t, trees)+"/50%off", nil)
	checkFailure(t, err, gpir.KindUsage, "invalid URL escape")
}
