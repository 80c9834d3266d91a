package gpir

// #cgo pkg-config: gpir-static
// #include <stdlib.h>
// #include <gpir.h>
import "C"

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// session is the C library's client with no I/O.
type session struct {
	// mutex keeps close from freeing the handle while it is in use. A call does not need the handle
	// once it has started.
	mutex  sync.RWMutex
	handle *C.gpir_session
	// proxy is the URL of the proxy that the environment names for this server, if any.
	proxy string
}

func newSession(url string, options *Options) (*session, error) {
	// C would take such a string to end at its NUL.
	if strings.Contains(url+options.Token+string(options.Mode)+options.OPRFPublicKey+options.KeyDir, "\x00") {
		return nil, usageError("the URL or an option holds a NUL")
	}
	if options.PadTo < 0 || options.Timeout < 0 || options.Deadline < 0 {
		return nil, usageError("PadTo, Timeout and Deadline must not be negative")
	}
	settings := C.gpir_options_new()
	defer C.gpir_options_free(settings)
	unlessEmpty(options.Token, func(it *C.char) { C.gpir_options_set_token(settings, it) })
	unlessEmpty(string(options.Mode), func(it *C.char) { C.gpir_options_set_mode(settings, it) })
	unlessEmpty(options.KeyDir, func(it *C.char) { C.gpir_options_set_key_dir(settings, it) })
	unlessEmpty(options.OPRFPublicKey, func(it *C.char) { C.gpir_options_set_oprf_public_key(settings, it) })
	C.gpir_options_set_pad_to(settings, C.size_t(max(options.PadTo, 1)))
	C.gpir_options_set_keep_alive(settings, C.bool(!options.DisableKeepAlive))
	if options.Timeout > 0 {
		C.gpir_options_set_timeout_ms(settings, milliseconds(options.Timeout))
	}
	if options.Deadline > 0 {
		C.gpir_options_set_deadline_ms(settings, milliseconds(options.Deadline))
	}
	if options.MaxReplyBytes > 0 {
		C.gpir_options_set_max_reply_bytes(settings, C.uint64_t(options.MaxReplyBytes))
	}
	if options.MaxCallBytes > 0 {
		C.gpir_options_set_max_call_bytes(settings, C.uint64_t(options.MaxCallBytes))
	}

	address := C.CString(url)
	defer C.free(unsafe.Pointer(address))
	var handle *C.gpir_session
	if err := takeError(C.gpir_session_new(address, settings, &handle), nil); err != nil {
		return nil, err
	}
	s := &session{handle: handle, proxy: C.GoString(C.gpir_session_proxy(handle))}
	runtime.SetFinalizer(s, (*session).close)
	return s, nil
}

func (s *session) close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	C.gpir_session_free(s.handle)
	s.handle = nil
}

// use calls a C function that takes the session, unless it is closed.
func (s *session) use(function func(*C.gpir_session) *C.gpir_error) error {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	if s.handle == nil {
		return usageError("the client is closed")
	}
	return takeError(function(s.handle), nil)
}

func (s *session) info() (Info, error) {
	var from *C.gpir_info
	err := s.use(func(handle *C.gpir_session) *C.gpir_error { return C.gpir_session_info(handle, &from) })
	if err != nil {
		return Info{}, err
	}
	defer C.gpir_info_free(from)
	info := Info{
		Version:       C.GoString(from.version),
		Mode:          Mode(C.GoString(from.mode)),
		Records:       uint64(from.records),
		KeyType:       C.GoString(from.key_type),
		IgnoresCase:   bool(from.ignores_case),
		OPRFPublicKey: C.GoString(from.oprf_public_key),
	}
	for _, column := range unsafe.Slice(from.columns, from.column_count) {
		info.Columns = append(info.Columns, Column{string(view(column.name)), C.GoString(column.field_type)})
	}
	return info, nil
}

// takeError converts a C error, or nil, and frees it.
func takeError(failure *C.gpir_error, cause error) error {
	if failure == nil {
		return nil
	}
	defer C.gpir_error_free(failure)
	kind := Kind(C.GoString(failure.kind))
	if kind == KindDeadline {
		cause = context.DeadlineExceeded
	}
	return &Error{kind, C.GoString(failure.message), int(failure.status), cause}
}

// unlessEmpty calls a function with a text as a C string, if there is any text.
func unlessEmpty(text string, function func(*C.char)) {
	if text != "" {
		copied := C.CString(text)
		defer C.free(unsafe.Pointer(copied))
		function(copied)
	}
}

// milliseconds converts a positive duration, and keeps it positive.
func milliseconds(duration time.Duration) C.uint64_t {
	return C.uint64_t(max(duration.Milliseconds(), 1))
}

// view returns bytes that the C library owns, without copying them.
func view(from C.gpir_bytes) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(from.data)), from.length)
}
