package instances

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/internal/shared"
)

const (
	// listingGap lets the Nodes of a burst gather behind one listing.
	listingGap = 250 * time.Millisecond
	// recordLifetime is how long a server that nobody asks about is remembered.
	recordLifetime = 2 * time.Hour
	parallelReads  = 10
)

// Directory finds the server of a Node for every controller, in as few calls as it can.
type Directory struct {
	cloud Cloud
	nodes func() []*v1.Node

	listings map[Query]*shared.Read[int] // Their costs; the servers go to records.
	sight    shared.Read[bool]
	waiting  atomic.Int64

	mu      sync.Mutex
	records map[key]*record
}

// key names a server by ID, or by name for a Node that has no provider ID yet.
type key struct{ id, name string }

type record struct {
	matches shared.Read[[]*Server]
	proof   shared.Read[bool]
	askedAt time.Time
}

// Found is the answer for one Node: its server, or why there is none.
type Found struct {
	Server *Server
	Err    error
}

// NewDirectory returns an empty Directory. nodes lists the cluster's Nodes.
func NewDirectory(cloud Cloud, nodes func() []*v1.Node) *Directory {
	return &Directory{
		cloud:    cloud,
		nodes:    nodes,
		listings: map[Query]*shared.Read[int]{{}: {}, {Stopped: true}: {}},
		records:  map[key]*record{},
	}
}

// ServerID returns the ID in the Node's provider ID, or "" if it has none of this cloud.
func (d *Directory) ServerID(node *v1.Node) string {
	k, _ := d.keyOf(node)
	return k.id
}

// Find is [Directory.FindAll] for one Node.
func (d *Directory) Find(ctx context.Context, node *v1.Node, since time.Time) (*Server, error) {
	found := d.FindAll(ctx, []*v1.Node{node}, since)[0]
	return found.Server, found.Err
}

// FindAll returns each Node's server as it was at or after since.
// The zero time accepts whatever was read before.
func (d *Directory) FindAll(ctx context.Context, nodes []*v1.Node, since time.Time) []Found {
	found := make([]Found, len(nodes))
	stale := map[int]key{}
	for i, node := range nodes {
		k, err := d.keyOf(node)
		if err != nil {
			found[i].Err = err
		} else if matches, ok := d.record(k).matches.Fresh(since); ok {
			found[i] = only(k, matches)
		} else {
			stale[i] = k
		}
	}
	if len(stale) == 0 {
		return found
	}

	d.waiting.Add(int64(len(stale)))
	defer d.waiting.Add(-int64(len(stale)))
	listErr := d.listIfCheaper(ctx, stale, since)
	// Every slot must be filled even if ctx ends, or it would read as a success.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), parallelReads, len(nodes), func(i int) {
		if k, ok := stale[i]; ok && listErr != nil {
			found[i].Err = listErr
		} else if ok {
			found[i] = d.readOne(ctx, k, since)
		}
	})
	return found
}

func (d *Directory) keyOf(node *v1.Node) (key, error) {
	if node.Spec.ProviderID != "" {
		id, err := d.cloud.ServerID(node.Spec.ProviderID)
		if err != nil {
			return key{}, fmt.Errorf("provider ID %q: %w", node.Spec.ProviderID, err)
		}
		return key{id: id}, nil
	}
	if !kube.Uninitialized(node) {
		return key{}, fmt.Errorf("no provider ID: %w", ErrNotOurs)
	}
	return key{name: node.Name}, nil
}

func (d *Directory) record(k key) *record {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.records[k]
	if r == nil {
		r = &record{}
		d.records[k] = r
	}
	r.askedAt = time.Now()
	return r
}

// latest returns what was last read about the Node's server, and when.
func (d *Directory) latest(node *v1.Node) (*Server, time.Time) {
	k, err := d.keyOf(node)
	if err != nil {
		return nil, time.Time{}
	}
	matches, at := d.record(k).matches.Latest()
	return only(k, matches).Server, at
}

func (d *Directory) forgetUnused() {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.records, func(_ key, r *record) bool { return time.Since(r.askedAt) > recordLifetime })
}

// listIfCheaper lists servers if that costs no more than reading, one by one,
// all that callers are now waiting for.
func (d *Directory) listIfCheaper(ctx context.Context, stale map[int]key, since time.Time) error {
	query := Query{Stopped: true}
	for _, k := range stale {
		matches, _ := d.record(k).matches.Latest()
		query.Stopped = query.Stopped && len(matches) == 1 && matches[0].Stopped
	}
	if cost, _ := d.listings[query].Latest(); int64(cost) > d.waiting.Load() {
		return nil
	}
	return d.list(ctx, query, since)
}

func (d *Directory) list(ctx context.Context, query Query, since time.Time) error {
	listing := d.listings[query]
	if _, ok := listing.Fresh(since); ok {
		return nil
	}
	_, last := listing.Latest()
	if err := shared.Sleep(ctx, time.Until(last.Add(listingGap))); err != nil {
		return err
	}
	_, err := listing.Get(ctx, since, func(ctx context.Context) (int, error) {
		began := time.Now()
		result, err := d.cloud.Servers(ctx, query)
		if err != nil {
			return 0, fmt.Errorf("listing servers: %w", err)
		}
		d.remember(result.Servers, began, query == Query{})
		return result.Cost, nil
	})
	return err
}

// remember stores what a listing showed. What it did not show is left as it is.
func (d *Directory) remember(servers []*Server, began time.Time, wholeProject bool) {
	byName := map[string][]*Server{}
	// A page boundary that shifts shows a server twice, which is not two of one name.
	seen := map[string]bool{}
	for _, server := range servers {
		if !seen[server.ID] {
			seen[server.ID] = true
			d.record(key{id: server.ID}).matches.Put([]*Server{server}, began)
			byName[server.Name] = append(byName[server.Name], server)
		}
	}
	if wholeProject {
		for name, matches := range byName {
			d.record(key{name: name}).matches.Put(matches, began)
		}
	}
}

func (d *Directory) readOne(ctx context.Context, k key, since time.Time) Found {
	matches, err := d.record(k).matches.Get(ctx, since, func(ctx context.Context) ([]*Server, error) {
		return d.fetch(ctx, k)
	})
	if err != nil {
		return Found{Err: err}
	}
	return only(k, matches)
}

func (d *Directory) fetch(ctx context.Context, k key) ([]*Server, error) {
	if k.id == "" {
		began := time.Now()
		listing, err := d.cloud.Servers(ctx, Query{Name: k.name})
		if err != nil {
			return nil, fmt.Errorf("looking for server %q: %w", k.name, err)
		}
		d.remember(listing.Servers, began, false)
		return listing.Servers, nil
	}
	server, err := d.cloud.Server(ctx, k.id)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading server %s: %w", k.id, err)
	}
	return []*Server{server}, nil
}

var errAmbiguous = errors.New("several servers have this name")

func only(k key, matches []*Server) Found {
	switch len(matches) {
	case 0:
		return Found{Err: fmt.Errorf("%w: %s", ErrNotFound, k.id+k.name)}
	case 1:
		return Found{Server: matches[0]}
	default:
		return Found{Err: fmt.Errorf("%w: %s", errAmbiguous, k.name)}
	}
}
