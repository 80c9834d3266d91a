package gpir

// #include <stdlib.h>
// #include <gpir.h>
import "C"

import (
	"bytes"
	"net/http"
	"runtime"
	"time"
	"unsafe"
)

// call is one call of a session in the C library. One goroutine drives it.
type call struct{ handle *C.gpir_call }

// A call's steps are a request, or one of these.
type (
	wait       time.Duration
	disconnect struct{}
	results    struct {
		records [][]byte
		rows    [][]Row
	}
)

func startGet(s *session, indices []uint64) (*call, error) {
	var handle *C.gpir_call
	err := s.use(func(session *C.gpir_session) *C.gpir_error {
		first := (*C.uint64_t)(unsafe.SliceData(indices))
		return C.gpir_session_get(session, first, C.size_t(len(indices)), &handle)
	})
	return &call{handle}, err
}

func startLookup[Key string | []byte](s *session, keys []Key, binary bool) (*call, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	views := make([]C.gpir_key, len(keys))
	for i, key := range keys {
		views[i] = C.gpir_key{length: C.size_t(len(key)), is_binary: C.bool(binary)}
		if len(key) > 0 {
			first := &[]byte(key)[0]
			pinner.Pin(first)
			views[i].data = unsafe.Pointer(first)
		}
	}
	var handle *C.gpir_call
	err := s.use(func(session *C.gpir_session) *C.gpir_error {
		return C.gpir_session_lookup(session, unsafe.SliceData(views), C.size_t(len(views)), &handle)
	})
	return &call{handle}, err
}

func (c *call) free() { C.gpir_call_free(c.handle) }

// step returns the next thing to do, copied into Go's memory.
func (c *call) step() (any, error) {
	var next *C.gpir_step
	if err := takeError(C.gpir_call_step(c.handle, &next), nil); err != nil {
		return nil, err
	}
	defer C.gpir_step_free(next)
	switch next.action {
	case C.GPIR_ACTION_SEND:
		header := http.Header{}
		for _, line := range unsafe.Slice(next.headers, next.header_count) {
			header.Set(C.GoString(line.name), C.GoString(line.value))
		}
		return request{
			method:        C.GoString(next.method),
			url:           C.GoString(next.url),
			header:        header,
			body:          bytes.Clone(view(next.body)),
			responseLimit: int64(next.response_limit),
			timeout:       time.Duration(next.timeout_ms) * time.Millisecond,
		}, nil
	case C.GPIR_ACTION_WAIT:
		return wait(time.Duration(next.wait_ms) * time.Millisecond), nil
	case C.GPIR_ACTION_DISCONNECT:
		return disconnect{}, nil
	default:
		return copyResults(next.results), nil
	}
}

// receive gives the call the response to its request.
func (c *call) receive(r response) error {
	retryAfter := C.CString(r.retryAfter)
	defer C.free(unsafe.Pointer(retryAfter))
	body := unsafe.Pointer(unsafe.SliceData(r.body))
	return takeError(C.gpir_call_receive(c.handle, C.uint16_t(r.status), retryAfter, body, C.size_t(len(r.body))), nil)
}

// fail tells the call that its request got no whole response. It returns nil if the call will retry.
func (c *call) fail(cause error, mayRetry bool) error {
	text := C.CString(cause.Error())
	defer C.free(unsafe.Pointer(text))
	return takeError(C.gpir_call_fail(c.handle, text, C.bool(mayRetry)), cause)
}

func copyResults(from *C.gpir_results) (found results) {
	if from.records != nil {
		for _, record := range unsafe.Slice(from.records, from.count) {
			found.records = append(found.records, bytes.Clone(view(record)))
		}
		return found
	}
	// Rows share their columns' names: a server could make those far longer than the fields.
	names := map[C.gpir_bytes]string{}
	for _, key := range unsafe.Slice(from.keys, from.count) {
		var rows []Row
		for _, row := range unsafe.Slice(key.rows, key.count) {
			fields := make(Row, row.count)
			for i, field := range unsafe.Slice(row.fields, row.count) {
				if _, isKnown := names[field.column]; !isKnown {
					names[field.column] = string(view(field.column))
				}
				fields[i] = Field{names[field.column], bytes.Clone(view(field.value)), bool(field.is_binary)}
			}
			rows = append(rows, fields)
		}
		found.rows = append(found.rows, rows)
	}
	return found
}
