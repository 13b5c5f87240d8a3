// Package cloudapi holds what the core and every provider must agree on: which
// errors are worth a retry, which calls may wait, and how a user is told.
package cloudapi

import (
	"context"
	"errors"
	"fmt"
)

var (
	// ErrUnavailable marks a failure that says nothing about the request: an
	// outage, a time-out, a spent rate limit or refused credentials. The core
	// retries it every few seconds, on a new plan, because a write that failed
	// this way may have taken effect.
	ErrUnavailable = errors.New("the cloud is unavailable")

	// ErrYielded is returned in place of a background call that would eat into
	// the reserve of the API budget. The core waits for the next period.
	ErrYielded = errors.New("skipped to leave the API budget to others")
)

// Unavailable marks err as an [ErrUnavailable].
func Unavailable(err error) error {
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

type backgroundKey struct{}

// Background marks the calls made under ctx as checks that nobody waits for.
func Background(ctx context.Context) context.Context {
	return context.WithValue(ctx, backgroundKey{}, true)
}

// IsBackground reports whether a call may be refused with [ErrYielded].
func IsBackground(ctx context.Context) bool {
	return ctx.Value(backgroundKey{}) != nil
}

// Warning is something that the user has to act on. It becomes a Warning event,
// so its message names the key, the value and the way out. Returned as an
// error, it also stops the work on that object.
type Warning struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Warnf builds a Warning.
func Warnf(reason, format string, args ...any) *Warning {
	return &Warning{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (w *Warning) Error() string { return w.Message }
