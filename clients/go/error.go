package gpir

import (
	"context"
	"errors"
	"fmt"
)

// Kind is a kind of error. A later release may add others.
type Kind string

const (
	// KindUsage is a bad URL, option or key, a closed client, or a call past its limits.
	KindUsage Kind = "usage"
	// KindConnection is a server that is down or too slow, or a bad certificate.
	KindConnection Kind = "connection"
	// KindDeadline is a call that passed the Deadline of the options, or that of its context.
	KindDeadline Kind = "deadline"
	// KindCancelled is a context that was cancelled.
	KindCancelled Kind = "cancelled"
	// KindRefused is a server's refusal, with its HTTP status.
	KindRefused Kind = "refused"
	// KindMalformed is a response that does not follow the protocol.
	KindMalformed Kind = "malformed"
	// KindPinMismatch is a database that lacks the OPRFPublicKey of the options.
	KindPinMismatch Kind = "pin-mismatch"
	// KindOutOfRange is an index that the database has no record at. Do not retry.
	KindOutOfRange Kind = "out-of-range"
	// KindChecksum is a damaged reply. Do not retry: a server can corrupt chosen records, and watch
	// who comes back.
	KindChecksum Kind = "checksum"
	// KindSecretDiscarded is a call after KindChecksum, with stored keys.
	KindSecretDiscarded Kind = "secret-discarded"
	// KindStorage is a KeyDir, or a file in it, that cannot be used.
	KindStorage Kind = "storage"
	// KindOther is anything else.
	KindOther Kind = "other"
)

// Error is the type of every error from this package.
type Error struct {
	Kind Kind
	// Message names the cause.
	Message string
	// Status is the HTTP status of KindRefused, and otherwise 0.
	Status int

	cause error
}

func (e *Error) Error() string { return "gpir: " + e.Message }

// Unwrap returns the context's error if that ended the call, and the HTTP client's for KindConnection.
// Every error of KindDeadline matches [context.DeadlineExceeded].
func (e *Error) Unwrap() error { return e.cause }

func usageError(problem string) error { return &Error{Kind: KindUsage, Message: problem} }

// contextError describes a context that has ended. lastFailure is why the call was retrying, or nil.
func contextError(ctx context.Context, lastFailure error) error {
	if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return &Error{Kind: KindCancelled, Message: "the call was cancelled", cause: ctx.Err()}
	}
	message := "the call's deadline has passed"
	if lastFailure != nil {
		// The text may be a server's, so it is cut short and escaped.
		message += fmt.Sprintf("; its last request failed with %+.200q", lastFailure.Error())
	}
	return &Error{Kind: KindDeadline, Message: message, cause: ctx.Err()}
}
