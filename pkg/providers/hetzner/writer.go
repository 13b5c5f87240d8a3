package hetzner

import (
	"context"
	"sync"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

const (
	widestLane = 32
	// narrowFor is how long a lock keeps writes to that kind of resource single. It may
	// have been another tool's action that held it, so widening is then tried again.
	narrowFor = time.Minute
	// lockPatience is how long a write waits for another tool's actions.
	lockPatience = time.Minute
)

// resource is what an action may lock.
type resource struct {
	kind hcloud.ActionResourceType
	id   int64
}

// submit sends one write, and returns its action if it has one.
type submit func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error)

// writer runs writes and waits for their actions.
//
// It is not certain whether the API locks a resource during an action. So the
// writes to each resource share a lane, which starts one wide, widens with every
// write that is accepted, and closes to one on "locked" or "conflict".
type writer struct {
	actions *actionWatcher

	mu       sync.Mutex
	changed  *sync.Cond
	lanes    map[resource]*lane
	lockedAt map[hcloud.ActionResourceType]time.Time
}

type lane struct{ width, running, users int }

func newWriter(client *hcloud.Client) *writer {
	w := &writer{actions: newActionWatcher(client), lanes: map[resource]*lane{}, lockedAt: map[hcloud.ActionResourceType]time.Time{}}
	w.changed = sync.NewCond(&w.mu)
	return w
}

// do sends a write to the resource when its lane has room, and waits for its action.
func (w *writer) do(ctx context.Context, to resource, send submit) error {
	return w.start(ctx, to, send)()
}

// start waits for room in the lane. The function that it returns does the rest of [writer.do].
func (w *writer) start(ctx context.Context, to resource, send submit) (finish func() error) {
	l := w.join(to)
	w.enter(l)
	return func() error {
		defer w.part(to, l)
		deadline := time.Now().Add(lockPatience)
		pauses := wait.Backoff{Duration: firstGuess, Factor: 1.5, Jitter: 0.2, Steps: 100, Cap: shared.OutageRetry}
		for {
			action, _, err := send(ctx)
			if err == nil {
				w.widen(to, l)
				return w.actions.wait(ctx, action)
			}
			// These replies say that nothing was done, so the same write can be sent again.
			locked := hcloud.IsError(err, hcloud.ErrorCodeLocked, hcloud.ErrorCodeConflict)
			if !locked && !hcloud.IsError(err, hcloud.ErrorCodeRateLimitExceeded) {
				return classify(err)
			}
			if time.Now().After(deadline) {
				return cloudapi.Unavailable(err)
			}
			if locked && w.narrow(to, l) {
				w.enter(l)
			} else if err := shared.Sleep(ctx, pauses.Step()); err != nil {
				return err
			}
		}
	}
}

func (w *writer) join(to resource) *lane {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lanes[to] == nil {
		w.lanes[to] = &lane{width: 1}
	}
	w.lanes[to].users++
	return w.lanes[to]
}

// enter needs no context: the writes that it waits behind end with theirs.
func (w *writer) enter(l *lane) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for l.running >= l.width {
		w.changed.Wait()
	}
	l.running++
}

// part drops an idle lane with its width, since writes that never overlapped prove nothing about locks.
func (w *writer) part(to resource, l *lane) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l.running--
	if l.users--; l.users == 0 {
		delete(w.lanes, to)
	}
	w.changed.Broadcast()
}

func (w *writer) widen(to resource, l *lane) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.lockedAt[to.kind]) > narrowFor {
		// One more after the first, so that a lock costs one refused write; then ever faster.
		l.width = min(widestLane, l.width+min(l.width, 2))
		w.changed.Broadcast()
	}
}

// narrow closes the lane to one. If others are in it, one of them probably holds
// the lock: the caller steps out, and must enter again.
func (w *writer) narrow(to resource, l *lane) (steppedOut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lockedAt[to.kind], l.width = time.Now(), 1
	if l.running == 1 {
		return false
	}
	l.running--
	return true
}
