package hetzner

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

const (
	actionDeadline = 3 * time.Minute
	// actionsPerPoll is the most IDs that the SDK's own waiter sends in one call.
	actionsPerPoll = 25
	firstGuess     = 250 * time.Millisecond
	// pollGap is the least time between two polls, which lets actions share one.
	pollGap = 50 * time.Millisecond
	// guessDecay shortens a guess that was long enough, so that it follows an API that speeds up.
	guessDecay = 0.99
)

// actionWatcher waits for all running actions with shared polls. Polls count against
// the rate limit, so it learns how long each command takes and asks only then.
type actionWatcher struct {
	client *hcloud.Client
	wake   chan struct{}

	mu      sync.Mutex
	running map[int64]*watch
	guesses map[string]time.Duration
	polling bool
}

type watch struct {
	id           int64
	command      string
	began, dueAt time.Time
	late         bool
	done         chan error
}

func newActionWatcher(client *hcloud.Client) *actionWatcher {
	return &actionWatcher{client: client, wake: make(chan struct{}, 1), running: map[int64]*watch{}, guesses: map[string]time.Duration{}}
}

// wait returns the action's outcome.
func (a *actionWatcher) wait(ctx context.Context, action *hcloud.Action) error {
	if action == nil {
		return nil
	}
	if action.Status != hcloud.ActionStatusRunning {
		return action.Error()
	}
	w := &watch{id: action.ID, command: action.Command, began: time.Now(), done: make(chan error, 1)}
	a.mu.Lock()
	w.dueAt = w.began.Add(a.guess(w.command))
	a.running[w.id] = w
	if !a.polling {
		a.polling = true
		go a.pollWhileNeeded(context.WithoutCancel(ctx))
	}
	a.mu.Unlock()
	select {
	case a.wake <- struct{}{}:
	default:
	}
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.running, w.id)
	}()

	select {
	case err := <-w.done:
		return err
	case <-time.After(actionDeadline):
		return cloudapi.Unavailable(fmt.Errorf("action %d (%s) has not ended after %s", w.id, w.command, actionDeadline))
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *actionWatcher) guess(command string) time.Duration {
	return cmp.Or(a.guesses[command], firstGuess)
}

func (a *actionWatcher) pollWhileNeeded(ctx context.Context) {
	for batch, dueAt := a.next(); len(batch) > 0; batch, dueAt = a.next() {
		if wait := time.Until(dueAt); wait > 0 {
			select {
			case <-time.After(wait):
			case <-a.wake:
			}
			continue
		}
		polledAt := time.Now()
		actions, _, err := a.client.Action.List(ctx, hcloud.ActionListOpts{ID: batch})
		a.settle(batch, actions, polledAt)
		if err != nil {
			time.Sleep(time.Second)
		}
		time.Sleep(pollGap)
	}
}

// next returns the actions that are due first, and when. Polling ends if there are none.
func (a *actionWatcher) next() (batch []int64, dueAt time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	watches := slices.SortedFunc(maps.Values(a.running), func(x, y *watch) int { return x.dueAt.Compare(y.dueAt) })
	if a.polling = len(watches) > 0; !a.polling {
		return nil, time.Time{}
	}
	for _, w := range watches[:min(len(watches), actionsPerPoll)] {
		batch = append(batch, w.id)
	}
	return batch, watches[0].dueAt
}

func (a *actionWatcher) settle(batch []int64, actions []*hcloud.Action, polledAt time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	learnt := map[string]time.Duration{}
	for _, action := range actions {
		w := a.running[action.ID]
		if w == nil || action.Status == hcloud.ActionStatusRunning {
			continue
		}
		w.done <- action.Error()
		delete(a.running, w.id)
		guess, took := a.guess(w.command), polledAt.Sub(w.began)
		if w.late {
			// One slow action must not slow down all that follow.
			learnt[w.command] = min(took, 2*guess)
		} else if _, known := learnt[w.command]; !known {
			learnt[w.command] = max(pollGap, time.Duration(float64(guess)*guessDecay))
		}
	}
	maps.Copy(a.guesses, learnt)
	for _, id := range batch {
		if w := a.running[id]; w != nil && !w.dueAt.After(polledAt) {
			w.late, w.dueAt = true, polledAt.Add(min(polledAt.Sub(w.began)/4, shared.OutageRetry))
		}
	}
}
