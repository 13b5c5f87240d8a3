package hetzner

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/causeway-ccm/causeway/internal/metrics"
	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// reserve is the share of the rate limit that background checks leave to the
// project's other tools, and to work that someone waits for.
const reserve = 0.2

// budget mirrors the project's token bucket from the rate-limit headers. Other
// tools draw on the same bucket, so every reply overrides our own count.
type budget struct {
	mu                          sync.Mutex
	limit, remaining, perSecond float64
	at                          time.Time
}

// spend takes one call from the budget, waiting for the refill if it is empty.
func (b *budget) spend(ctx context.Context) error {
	for {
		wait, err := b.take(cloudapi.IsBackground(ctx))
		if wait == 0 {
			return err
		}
		if err := shared.Sleep(ctx, wait); err != nil {
			return err
		}
	}
}

func (b *budget) take(background bool) (wait time.Duration, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limit == 0 {
		return 0, nil
	}
	now := time.Now()
	b.remaining, b.at = min(b.limit, b.remaining+now.Sub(b.at).Seconds()*b.perSecond), now
	switch {
	case background && b.remaining < b.limit*reserve:
		return 0, cloudapi.ErrYielded
	case b.remaining < 1:
		return time.Millisecond + time.Duration((1-b.remaining)/b.perSecond*float64(time.Second)), nil
	}
	b.remaining--
	return 0, nil
}

func (b *budget) observe(header http.Header) {
	limit, limitErr := strconv.ParseFloat(header.Get("RateLimit-Limit"), 64)
	remaining, remainingErr := strconv.ParseFloat(header.Get("RateLimit-Remaining"), 64)
	if limitErr != nil || remainingErr != nil || limit < 1 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit, b.remaining, b.at = limit, remaining, time.Now()
	// The limit is per hour. Reset, the time of full recovery, tells if the refill is faster.
	b.perSecond = limit / time.Hour.Seconds()
	if reset, err := strconv.ParseInt(header.Get("RateLimit-Reset"), 10, 64); err == nil {
		b.perSecond = max(b.perSecond, (limit-remaining)/max(1, time.Until(time.Unix(reset, 0)).Seconds()))
	}
	metrics.BudgetLimit.WithLabelValues().Set(limit)
	metrics.BudgetRemaining.WithLabelValues().Set(remaining)
}

func (b *budget) left() (remaining, limit int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int(b.remaining), int(b.limit)
}
