package openstack

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/external"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/portsecurity"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/trunk_details"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/causeway-ccm/causeway/internal/shared"
)

// conflictTries bounds the rounds of read, merge and write against another writer.
const conflictTries = 6

type port struct {
	ports.Port
	trunk_details.TrunkDetailsExt
	portsecurity.PortSecurityExt
}

type network struct {
	networks.Network
	external.NetworkExternalExt
}

// neutron holds the reads of Neutron that servers, routes and load balancers share.
// The project's ID goes with each, because an administrator's listing spans all projects.
type neutron struct {
	sessions   *sessions
	ports      *listing[port]
	subnets    *listing[subnets.Subnet]
	networks   *listing[network]
	floating   *listing[floatingips.FloatingIP]
	groups     *listing[groups.SecGroup]
	extensions *listing[extensions.Extension]

	portTurns shared.Turns[string]
	// written has the ports as our own latest writes left them, by ID.
	written sync.Map
}

func newNeutron(s *sessions) *neutron {
	return &neutron{
		sessions: s,
		ports: newListing(s, func(s *session) pagination.Pager { return ports.List(s.network, ports.ListOpts{ProjectID: s.project}) },
			into[port](ports.ExtractPortsInto)),
		subnets: newListing(s, func(s *session) pagination.Pager { return subnets.List(s.network, nil) }, subnets.ExtractSubnets),
		networks: newListing(s, func(s *session) pagination.Pager { return networks.List(s.network, nil) },
			into[network](networks.ExtractNetworksInto)),
		floating: newListing(s, func(s *session) pagination.Pager {
			return floatingips.List(s.network, floatingips.ListOpts{ProjectID: s.project})
		}, floatingips.ExtractFloatingIPs),
		groups: newListing(s, func(s *session) pagination.Pager {
			return groups.List(s.network, groups.ListOpts{ProjectID: s.project})
		}, groups.ExtractGroups),
		extensions: newListing(s, func(s *session) pagination.Pager { return extensions.List(s.network) }, extensions.ExtractExtensions),
	}
}

// into adapts the SDK's way of extracting a resource with its extensions.
func into[T any](extractInto func(pagination.Page, any) error) func(pagination.Page) ([]T, error) {
	return func(page pagination.Page) ([]T, error) {
		var all []T
		err := extractInto(page, &all)
		return all, err
	}
}

func (n *neutron) supports(ctx context.Context, alias string) (bool, error) {
	all, err := n.extensions.get(ctx, time.Now().Add(-24*time.Hour))
	return slices.ContainsFunc(all, func(extension extensions.Extension) bool { return extension.Alias == alias }), err
}

// subnetRange returns an invalid prefix for a subnet that the project cannot see.
func (n *neutron) subnetRange(ctx context.Context, id string) (netip.Prefix, error) {
	subnet, err := n.subnets.find(ctx, func(subnet *subnets.Subnet) bool { return subnet.ID == id })
	if subnet == nil {
		return netip.Prefix{}, err
	}
	return parsePrefix(subnet.CIDR), nil
}

// write runs one call that changes something.
func (n *neutron) write(ctx context.Context, call func(*session) error) error {
	session, err := n.sessions.get(ctx)
	if err != nil {
		return err
	}
	return classify(call(session))
}

// editPort changes one of the port's lists without losing anyone's change: Neutron replaces
// a list whole, so our writes to a port take turns, and each names the revision that it builds on.
// edit returns nil if the port needs no change. A port that is gone needs none.
func (n *neutron) editPort(ctx context.Context, listed *port, edit func(*ports.Port) *ports.UpdateOpts) error {
	release, err := n.portTurns.Take(ctx, listed.ID)
	if err != nil {
		return err
	}
	defer release()
	current := &listed.Port
	if ours, ok := n.written.Load(listed.ID); ok && ours.(*ports.Port).RevisionNumber > current.RevisionNumber {
		current = ours.(*ports.Port)
	}
	return unlessGone(n.write(ctx, func(s *session) (err error) {
		// Without revisions, a fresh read is the best that can be done.
		stale := current.RevisionNumber == 0
		for range conflictTries {
			if stale {
				if current, err = ports.Get(ctx, s.network, listed.ID).Extract(); err != nil {
					return err
				}
			}
			change := edit(current)
			if change == nil {
				return nil
			}
			change.RevisionNumber = revision(current.RevisionNumber)
			var updated *ports.Port
			if updated, err = ports.Update(ctx, s.network, listed.ID, change).Extract(); err == nil {
				n.written.Store(listed.ID, updated)
				time.AfterFunc(10*time.Minute, func() { n.written.CompareAndDelete(listed.ID, updated) })
			}
			if stale = status(err, http.StatusPreconditionFailed); !stale {
				break
			}
		}
		return err
	}))
}

func revision(number int) *int {
	if number == 0 {
		return nil
	}
	return &number
}

func (p *port) addresses() []netip.Addr {
	addrs := make([]netip.Addr, len(p.FixedIPs))
	for i, fixed := range p.FixedIPs {
		addrs[i] = parseAddr(fixed.IPAddress)
	}
	return addrs
}

// parseAddr returns an invalid address for text that is none.
func parseAddr(text string) netip.Addr {
	addr, _ := netip.ParseAddr(text)
	return addr
}

// parsePrefix takes a bare address as a range of one, as Neutron does.
func parsePrefix(text string) netip.Prefix {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return prefix.Masked()
	}
	addr := parseAddr(text)
	return netip.PrefixFrom(addr, addr.BitLen())
}
