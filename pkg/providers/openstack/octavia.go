package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/apiversions"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	octavialbs "github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

const (
	statusError         = "ERROR"
	statusDeleted       = "DELETED"
	statusPendingDelete = "PENDING_DELETE"

	firstPoll, longestPoll = 300 * time.Millisecond, 8 * time.Second
	glanceEvery            = 50 * time.Millisecond
	// stuckAfter is when a pending load balancer is reported. Booting an amphora takes minutes.
	stuckAfter = 5 * time.Minute
	// stampGrain is how long updated_at, which counts seconds, may hide a second change.
	stampGrain = 2 * time.Second
)

// The minor versions of Octavia's API that brought a feature.
const (
	minorTags         = 5
	minorAllowedCIDRs = 12
	minorZones        = 14
	minorHTTPOnUDP    = 16
)

type balancer = octavialbs.LoadBalancer

// octavia reads and waits for load balancers. Each kind of object is listed for
// the whole project, so that one call serves all Services; only members cannot be.
type octavia struct {
	sessions  *sessions
	balancers *listing[balancer]
	listeners *listing[listeners.Listener]
	pools     *listing[pools.Pool]
	monitors  *listing[monitors.Monitor]
	versions  *listing[apiversions.APIVersion]

	turns shared.Turns[string]
	// trees has the latest *tree of each load balancer, by ID.
	trees sync.Map
}

func newOctavia(s *sessions) *octavia {
	return &octavia{
		sessions: s,
		balancers: newListing(s, func(s *session) pagination.Pager {
			return octavialbs.List(s.octavia, octavialbs.ListOpts{ProjectID: s.project})
		}, octavialbs.ExtractLoadBalancers),
		listeners: newListing(s, func(s *session) pagination.Pager {
			return listeners.List(s.octavia, listeners.ListOpts{ProjectID: s.project})
		}, listeners.ExtractListeners),
		pools: newListing(s, func(s *session) pagination.Pager { return pools.List(s.octavia, pools.ListOpts{ProjectID: s.project}) }, pools.ExtractPools),
		monitors: newListing(s, func(s *session) pagination.Pager {
			return monitors.List(s.octavia, monitors.ListOpts{ProjectID: s.project})
		}, monitors.ExtractMonitors),
		versions: newListing(s, func(s *session) pagination.Pager { return apiversions.List(s.octavia) }, apiversions.ExtractAPIVersions),
	}
}

func (o *octavia) client(ctx context.Context) (*gophercloud.ServiceClient, error) {
	session, err := o.sessions.get(ctx)
	if err != nil {
		return nil, err
	}
	if session.octavia == nil {
		return nil, fmt.Errorf("the catalog has no load-balancer service for %s", session.login.where())
	}
	return session.octavia, nil
}

// minor returns the API's minor version. A failure is an error, never "old": that would drop source ranges.
func (o *octavia) minor(ctx context.Context) (int, error) {
	versions, err := o.versions.get(ctx, time.Now().Add(-24*time.Hour))
	newest := 0
	for _, version := range versions {
		var minor int
		if _, err := fmt.Sscanf(version.ID, "v2.%d", &minor); err == nil {
			newest = max(newest, minor)
		}
	}
	if err == nil && newest < minorTags {
		err = fmt.Errorf("the Octavia API is 2.%d, and 2.%d is needed to mark load balancers", newest, minorTags)
	}
	return newest, err
}

// all returns the project's load balancers, less those that are deleted.
func (o *octavia) all(ctx context.Context, since time.Time) ([]*balancer, error) {
	if _, err := o.client(ctx); err != nil {
		return nil, err
	}
	listed, err := o.balancers.get(ctx, since)
	return where(listed, func(lb *balancer) bool { return lb.ProvisioningStatus != statusDeleted }), err
}

// byID returns nil for a load balancer that is gone. A listing alone does not prove that.
func (o *octavia) byID(ctx context.Context, id string, since time.Time) (*balancer, error) {
	all, err := o.all(ctx, since)
	if i := slices.IndexFunc(all, func(lb *balancer) bool { return lb.ID == id }); err == nil && i >= 0 {
		return all[i], nil
	}
	client, clientErr := o.client(ctx)
	if err := errors.Join(err, clientErr); err != nil {
		return nil, err
	}
	lb, err := octavialbs.Get(ctx, client, id).Extract()
	if err = classify(err); notFound(err) || err == nil && lb.ProvisioningStatus == statusDeleted {
		o.trees.Delete(id)
		return nil, nil
	}
	return lb, err
}

func pending(provisioningStatus string) bool {
	return strings.HasPrefix(provisioningStatus, "PENDING_")
}

// await returns once the load balancer is not pending, or is gone. Every
// waiter looks at the same listing, so one poll serves all of them.
func (o *octavia) await(ctx context.Context, id string) error {
	start := time.Now()
	for lookedAt := start; time.Since(start) < stuckAfter; lookedAt = time.Now() {
		// The gap between polls doubles, and ends early if another waiter has polled.
		due := lookedAt.Add(min(max(lookedAt.Sub(start), firstPoll), longestPoll))
		if err := wait.PollUntilContextCancel(ctx, glanceEvery, false, func(context.Context) (bool, error) {
			_, polled := o.balancers.read.Fresh(lookedAt)
			return polled || time.Now().After(due), nil
		}); err != nil {
			return err
		}
		switch lb, err := o.byID(ctx, id, lookedAt); {
		case err != nil || lb == nil:
			return err
		case lb.ProvisioningStatus == statusError:
			return fmt.Errorf("load balancer %s went into ERROR", id)
		case !pending(lb.ProvisioningStatus):
			return nil
		}
	}
	return fmt.Errorf("load balancer %s is still pending after %s", id, stuckAfter)
}

// write makes one change and waits until it is done. Any change locks the
// whole load balancer, so ours take turns, and another's is waited out.
func (o *octavia) write(ctx context.Context, id string, change func(*gophercloud.ServiceClient) error) error {
	release, err := o.turns.Take(ctx, id)
	if err != nil {
		return err
	}
	defer release()
	client, err := o.client(ctx)
	if err != nil {
		return err
	}
	for range conflictTries {
		if err = classify(change(client)); err == nil {
			return o.await(ctx, id)
		}
		if !status(err, http.StatusConflict) || !strings.Contains(err.Error(), "immutable") {
			return err
		}
		if err := o.await(ctx, id); err != nil {
			return err
		}
	}
	return err
}

// tree is all that hangs on one load balancer.
type tree struct {
	listeners []*listeners.Listener
	pools     []*pools.Pool
	// members and monitors are by pool ID.
	members  map[string][]pools.Member
	monitors map[string]*monitors.Monitor

	stamp, stampSeenAt, readAt time.Time
}

func (t *tree) addresses() []string {
	addresses := sets.New[string]()
	for _, members := range t.members {
		for _, member := range members {
			addresses.Insert(member.Address)
		}
	}
	return sets.List(addresses)
}

// final reports whether every change under this stamp is in the tree.
func (t *tree) final() bool {
	const clockSkew = 5 * time.Minute
	return t.readAt.Sub(t.stampSeenAt) > stampGrain || t.readAt.Sub(t.stamp) > clockSkew
}

// tree reads a load balancer's children. A write to any of them changes the load
// balancer's own updated_at, so while that stands still they are not read again.
func (o *octavia) tree(ctx context.Context, lb *balancer, since time.Time) (*tree, error) {
	_, listedAt := o.balancers.read.Latest()
	t := &tree{members: map[string][]pools.Member{}, monitors: map[string]*monitors.Monitor{}, stamp: lb.UpdatedAt, stampSeenAt: time.Now(), readAt: listedAt}
	if held, ok := o.trees.Load(lb.ID); ok && !lb.UpdatedAt.IsZero() && held.(*tree).stamp.Equal(lb.UpdatedAt) {
		known := held.(*tree)
		if known.final() || !known.readAt.Before(since) {
			return known, nil
		}
		t.stampSeenAt = known.stampSeenAt
	}
	allListeners, listenersErr := o.listeners.get(ctx, listedAt)
	allPools, poolsErr := o.pools.get(ctx, listedAt)
	client, clientErr := o.client(ctx)
	if err := errors.Join(listenersErr, poolsErr, clientErr); err != nil {
		return nil, err
	}
	t.listeners = where(allListeners, func(l *listeners.Listener) bool {
		return slices.Contains(l.Loadbalancers, listeners.LoadBalancerID{ID: lb.ID})
	})
	t.pools = where(allPools, func(p *pools.Pool) bool { return slices.Contains(p.Loadbalancers, pools.LoadBalancerID{ID: lb.ID}) })
	if len(t.listeners) != len(lb.Listeners) || len(t.pools) != len(lb.Pools) {
		return nil, cloudapi.Unavailable(fmt.Errorf("load balancer %s changed while it was read", lb.ID))
	}
	for _, pool := range t.pools {
		var err error
		if t.members[pool.ID], err = listAll(ctx, pools.ListMembers(client, pool.ID, nil), pools.ExtractMembers); err != nil {
			return nil, err
		}
		if pool.MonitorID != "" {
			all, err := o.monitors.get(ctx, listedAt)
			if err != nil {
				return nil, err
			}
			t.monitors[pool.ID] = first(where(all, func(m *monitors.Monitor) bool { return m.ID == pool.MonitorID }))
		}
	}
	o.trees.Store(lb.ID, t)
	return t, nil
}
