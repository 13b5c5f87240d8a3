package shared

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// OutageRetry is the longest pause between tries while the cloud is unavailable.
// With the time-out of one call, it bounds how long catching up takes.
const OutageRetry = 4 * time.Second

const firstRetry = 500 * time.Millisecond

// Backoff paces the retries of a controller's keys: briskly through an outage,
// and ever more slowly when the cloud refuses the request itself.
type Backoff[K comparable] struct {
	outage, refusal workqueue.TypedRateLimiter[K]
}

// NewBackoff returns a Backoff whose pauses after a refusal grow to longest.
func NewBackoff[K comparable](longest time.Duration) *Backoff[K] {
	return &Backoff[K]{
		outage:  workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, OutageRetry),
		refusal: workqueue.NewTypedItemExponentialFailureRateLimiter[K](2*firstRetry, longest),
	}
}

// After returns the pause that follows err.
func (b *Backoff[K]) After(key K, err error) time.Duration {
	if errors.Is(err, cloudapi.ErrUnavailable) {
		return b.outage.When(key)
	}
	return b.refusal.When(key)
}

// Reset forgets the key's failures.
func (b *Backoff[K]) Reset(key K) {
	b.outage.Forget(key)
	b.refusal.Forget(key)
}

// Outlast repeats try while the cloud is unavailable, for at most patience.
// It serves calls from the stock controllers, whose own backoff grows to minutes
// and would leave the work undone long after the outage.
func Outlast(ctx context.Context, patience time.Duration, try func() error) error {
	deadline := time.Now().Add(patience)
	for pause := firstRetry; ; pause = min(2*pause, OutageRetry) {
		err := try()
		if !errors.Is(err, cloudapi.ErrUnavailable) || time.Now().After(deadline) {
			return err
		}
		klog.ErrorS(err, "Waiting for the cloud")
		if Sleep(ctx, pause) != nil {
			return err
		}
	}
}
