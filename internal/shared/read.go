// Package shared lets many callers use one API call or take turns on one resource.
package shared

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// failureMemory keeps a crowd of callers from retrying a failed read one after another.
const failureMemory = time.Second

// Read holds the latest result of one read of the cloud. The zero value is ready.
//
// A result is dated by when its call began, so one that is "since T" reflects
// every write that had finished by T.
type Read[T any] struct {
	turn Turns[struct{}]

	mu       sync.Mutex
	value    T
	began    time.Time
	failure  error
	failedAt time.Time
}

// Get returns a result whose call began at or after since, calling fetch only
// if there is none. The zero time accepts any result.
func (r *Read[T]) Get(ctx context.Context, since time.Time, fetch func(context.Context) (T, error)) (T, error) {
	if value, ok := r.Fresh(since); ok {
		return value, nil
	}
	var none T
	release, err := r.turn.Take(ctx, struct{}{})
	if err != nil {
		return none, err
	}
	defer release()
	if value, ok := r.Fresh(since); ok {
		return value, nil
	}
	if err := r.recentFailure(); err != nil {
		return none, err
	}

	began := time.Now()
	value, err := fetch(ctx)
	if err != nil {
		// A caller that yielded or gave up says nothing about the next one's chances.
		if ctx.Err() == nil && !errors.Is(err, cloudapi.ErrYielded) {
			r.fail(err)
		}
		return none, err
	}
	r.Put(value, began)
	return value, nil
}

// Fresh returns the held result if its call began at or after since.
func (r *Read[T]) Fresh(since time.Time) (T, bool) {
	value, began := r.Latest()
	return value, !began.IsZero() && !began.Before(since)
}

// Latest returns the held result and when its call began, or zero values.
func (r *Read[T]) Latest() (T, time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.value, r.began
}

// Put stores a result learnt from another call, unless a later one is held.
func (r *Read[T]) Put(value T, began time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !began.Before(r.began) {
		r.value, r.began, r.failure = value, began, nil
	}
}

func (r *Read[T]) fail(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure, r.failedAt = err, time.Now()
}

func (r *Read[T]) recentFailure() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.failedAt) < failureMemory {
		return r.failure
	}
	return nil
}
