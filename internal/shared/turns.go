package shared

import (
	"context"
	"sync"
	"time"
)

// Turns is a lock per key. Unlike k8s.io/utils/keymutex it never makes two keys
// share a lock, so a slow load balancer cannot hold up another, and a waiter
// can give up. The zero value is ready.
type Turns[K comparable] struct {
	mu   sync.Mutex
	held map[K]chan struct{}
}

// Take waits for the key's turn.
func (t *Turns[K]) Take(ctx context.Context, key K) (release func(), err error) {
	for {
		t.mu.Lock()
		released, busy := t.held[key]
		if !busy {
			break
		}
		t.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer t.mu.Unlock()
	if t.held == nil {
		t.held = map[K]chan struct{}{}
	}
	released := make(chan struct{})
	t.held[key] = released
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.held, key)
		close(released)
	}, nil
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
