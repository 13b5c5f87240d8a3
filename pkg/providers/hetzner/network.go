package hetzner

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

const routeLimit = 100

// network is HCLOUD_NETWORK and its route table.
type network struct {
	client   *hcloud.Client
	writes   *writer
	nameOrID string
	resolved shared.Read[int64]
}

// id returns the network's ID, or 0 if none is configured.
func (n *network) id(ctx context.Context) (int64, error) {
	if n.nameOrID == "" {
		return 0, nil
	}
	return n.resolved.Get(ctx, time.Time{}, func(ctx context.Context) (int64, error) {
		found, err := n.lookUp(ctx)
		if err != nil {
			return 0, err
		}
		return found.ID, nil
	})
}

func (n *network) lookUp(ctx context.Context) (*hcloud.Network, error) {
	found, _, err := n.client.Network.Get(ctx, n.nameOrID)
	if err == nil && found == nil {
		return nil, fmt.Errorf("%s=%q: the token's project has no network of this name or ID", envNetwork, n.nameOrID)
	}
	return found, classify(err)
}

func (n *network) read(ctx context.Context) (*hcloud.Network, error) {
	id, err := n.id(ctx)
	if err != nil {
		return nil, err
	}
	found, _, err := n.client.Network.GetByID(ctx, id)
	if err != nil || found != nil {
		return found, classify(err)
	}
	// It may have been made again under the same name.
	if found, err = n.lookUp(ctx); err == nil {
		n.resolved.Put(found.ID, time.Now())
	}
	return found, err
}

func (n *network) Table(ctx context.Context) (*routes.Table, error) {
	found, err := n.read(ctx)
	if err != nil {
		return nil, err
	}
	table := &routes.Table{
		Name:     fmt.Sprintf("network %q", found.Name),
		Attached: sets.New[string](),
		Range:    toPrefix(found.IPRange),
		Limit:    routeLimit,
		Disjoint: true,
	}
	for _, route := range found.Routes {
		table.Routes = append(table.Routes, routes.Route{Destination: toPrefix(route.Destination), Gateway: toAddr(route.Gateway)})
	}
	for _, subnet := range found.Subnets {
		table.Subnets = append(table.Subnets, toPrefix(subnet.IPRange))
	}
	for _, server := range found.Servers {
		table.Attached.Insert(formatID(server.ID))
	}
	return table, nil
}

func (n *network) Add(ctx context.Context, batch []routes.Route, done routes.Report) {
	// Once the table is full, the rest of the batch is not worth a call each.
	var full atomic.Pointer[routes.TableFullError]
	n.each(ctx, batch, func(ctx context.Context, network *hcloud.Network, route hcloud.NetworkRoute) (*hcloud.Action, *hcloud.Response, error) {
		if refusal := full.Load(); refusal != nil {
			return nil, nil, refusal.Err
		}
		action, response, err := n.client.Network.AddRoute(ctx, network, hcloud.NetworkAddRouteOpts{Route: route})
		if hcloud.IsError(err, hcloud.ErrorCodeResourceLimitExceeded) {
			full.Store(&routes.TableFullError{Err: err})
		}
		return action, response, err
	}, func(route routes.Route, err error) {
		if hcloud.IsError(err, hcloud.ErrorCodeResourceLimitExceeded) {
			err = &routes.TableFullError{Err: err}
		}
		done(route, err)
	})
}

func (n *network) Remove(ctx context.Context, batch []routes.Route, done routes.Report) {
	n.each(ctx, batch, func(ctx context.Context, network *hcloud.Network, route hcloud.NetworkRoute) (*hcloud.Action, *hcloud.Response, error) {
		return n.client.Network.DeleteRoute(ctx, network, hcloud.NetworkDeleteRouteOpts{Route: route})
	}, func(route routes.Route, err error) { done(route, ignoring(err, hcloud.ErrorCodeNotFound)) })
}

type routeWrite func(context.Context, *hcloud.Network, hcloud.NetworkRoute) (*hcloud.Action, *hcloud.Response, error)

// each spreads a batch over actions, started in the batch's order.
func (n *network) each(ctx context.Context, batch []routes.Route, write routeWrite, done routes.Report) {
	id, err := n.id(ctx)
	var running sync.WaitGroup
	for _, route := range batch {
		if err != nil {
			done(route, err)
			continue
		}
		finish := n.writes.start(ctx, resource{"network", id}, func(ctx context.Context) (*hcloud.Action, *hcloud.Response, error) {
			return write(ctx, &hcloud.Network{ID: id}, hcloud.NetworkRoute{Destination: toIPNet(route.Destination), Gateway: route.Gateway.AsSlice()})
		})
		running.Go(func() { done(route, finish()) })
	}
	running.Wait()
}

// ignoring drops the errors that mean a write has nothing left to do.
func ignoring(err error, codes ...hcloud.ErrorCode) error {
	if hcloud.IsError(err, codes...) {
		return nil
	}
	return err
}

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

func toPrefix(block *net.IPNet) netip.Prefix {
	if block == nil {
		return netip.Prefix{}
	}
	bits, _ := block.Mask.Size()
	return netip.PrefixFrom(toAddr(block.IP), bits).Masked()
}

func toIPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
