package instances

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// These tests run on synctest's clock, so hours of pacing take no time and the counts are exact.

type memoryCloud struct {
	mu      sync.Mutex
	servers map[string]*Server
	calls   int
	// blind decides for each call whether the credentials are another project's.
	blind func(call int) bool
}

func (*memoryCloud) ServerID(providerID string) (string, error) {
	return strings.TrimPrefix(providerID, "test://"), nil
}

func (c *memoryCloud) visible() map[string]*Server {
	if c.calls++; c.blind != nil && c.blind(c.calls) {
		return nil
	}
	return c.servers
}

func (c *memoryCloud) Server(_ context.Context, id string) (*Server, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if server := c.visible()[id]; server != nil {
		return server, nil
	}
	return nil, ErrNotFound
}

func (c *memoryCloud) Servers(_ context.Context, query Query) (listing Listing, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, server := range c.visible() {
		if server.Stopped || !query.Stopped {
			listing.Servers = append(listing.Servers, server)
		}
	}
	listing.Cost = max(1, (len(listing.Servers)+49)/50)
	c.calls += listing.Cost - 1
	return listing, nil
}

func newCluster(nodeCount, strangers int) (*memoryCloud, []*v1.Node, *Instances) {
	cloud := &memoryCloud{servers: map[string]*Server{}}
	var nodes []*v1.Node
	for i := range nodeCount + strangers {
		id := fmt.Sprint(i)
		cloud.servers[id] = &Server{ID: id, Name: id, Stopped: i < 3}
		if i < nodeCount {
			nodes = append(nodes, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: id, UID: types.UID(id)}, Spec: v1.NodeSpec{ProviderID: "test://" + id}})
		}
	}
	return cloud, nodes, New(NewDirectory(cloud, func() []*v1.Node { return nodes }), nil)
}

func TestIdleCallsDoNotGrowWithTheProject(t *testing.T) {
	for _, strangers := range []int{0, 1000} {
		synctest.Test(t, func(t *testing.T) {
			cloud, nodes, instances := newCluster(60, strangers)
			// What the stock controllers ask, at their default periods.
			anHour := func() {
				for tick := range 720 {
					for i, node := range nodes {
						if tick%60 == 0 {
							if _, err := instances.InstanceMetadata(t.Context(), node); err != nil {
								t.Fatal(err)
							}
						}
						if i >= 3 {
							continue
						}
						if exists, err := instances.InstanceExists(t.Context(), node); !exists || err != nil {
							t.Fatal(exists, err)
						}
					}
					time.Sleep(5 * time.Second)
				}
			}
			anHour()
			cloud.calls = 0
			if anHour(); cloud.calls > 130 {
				t.Errorf("with %d other servers: %d calls an hour, want at most 130", strangers, cloud.calls)
			}
		})
	}
}

func TestADeletionIsNoticedAtOnceOrWithinAMinuteOrSo(t *testing.T) {
	for deletedAfter, within := range map[time.Duration]time.Duration{0: 0, 5 * time.Second: 0, 10 * time.Second: 0, time.Hour: 65 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			cloud, nodes, instances := newCluster(5, 0)
			for start := time.Now(); time.Since(start) <= deletedAfter+within+time.Second; time.Sleep(5 * time.Second) {
				if time.Since(start) >= deletedAfter {
					delete(cloud.servers, "0")
				}
				if exists, _ := instances.InstanceExists(t.Context(), nodes[0]); !exists {
					return
				}
			}
			t.Errorf("deleted %s after going NotReady, and not noticed within %s", deletedAfter, within)
		})
	}
}

func TestNoSingleChangeOfCredentialsProvesALiveServerGone(t *testing.T) {
	for at := range 8 {
		for _, startsBlind := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				cloud, nodes, instances := newCluster(5, 0)
				cloud.blind = func(call int) bool { return call <= at == startsBlind }
				for range 30 {
					if exists, err := instances.InstanceExists(t.Context(), nodes[4]); !exists {
						t.Fatalf("gone (%v), when starting blind=%t and switching after call %d", err, startsBlind, at)
					} else if err != nil && !errors.Is(err, ErrBlind) && !errors.Is(err, errReappeared) {
						t.Fatal(err)
					}
					time.Sleep(5 * time.Second)
				}
			})
		}
	}
}
