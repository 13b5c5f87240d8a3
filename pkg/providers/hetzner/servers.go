package hetzner

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
)

const (
	providerIDPrefix = "hcloud://"
	labelProvidedBy  = "instance.hetzner.cloud/provided-by"
	pageSize         = 50
)

// zones are the former datacenters. The API no longer names them, but Nodes and volumes carry them as labels.
var zones = map[string]string{
	"fsn1": "fsn1-dc14", "nbg1": "nbg1-dc3", "hel1": "hel1-dc2",
	"ash": "ash-dc1", "hil": "hil-dc1", "sin": "sin-dc1",
}

type servers struct {
	client  *hcloud.Client
	network *network
	cfg     *config
	// floating maps the IDs of floating IPs to their addresses, which never change.
	floating shared.Read[map[int64]netip.Prefix]
}

// ServerID also refuses hcloud://bm-N, the old form of a Robot server's ID.
func (*servers) ServerID(providerID string) (string, error) {
	text, ours := strings.CutPrefix(providerID, providerIDPrefix)
	id, err := strconv.ParseInt(text, 10, 64)
	if !ours || err != nil || id <= 0 {
		return "", instances.ErrNotOurs
	}
	return formatID(id), nil
}

func (s *servers) Server(ctx context.Context, id string) (*instances.Server, error) {
	number, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		return nil, err
	}
	found, _, err := s.client.Server.GetByID(ctx, number)
	if err != nil {
		return nil, classify(err)
	}
	if found == nil {
		return nil, instances.ErrNotFound
	}
	described, err := s.describeAll(ctx, []*hcloud.Server{found})
	if err != nil {
		return nil, err
	}
	return described[0], nil
}

func (s *servers) Servers(ctx context.Context, query instances.Query) (instances.Listing, error) {
	opts := hcloud.ServerListOpts{ListOpts: hcloud.ListOpts{PerPage: pageSize}, Name: query.Name}
	if query.Stopped {
		opts.Status = []hcloud.ServerStatus{hcloud.ServerStatusOff}
	}
	// Page by page, so that a large project's replies are not all held at once.
	var listing instances.Listing
	for opts.Page = 1; opts.Page != 0; listing.Cost++ {
		page, response, err := s.client.Server.List(ctx, opts)
		if err != nil {
			return instances.Listing{}, classify(err)
		}
		page = slices.DeleteFunc(page, func(server *hcloud.Server) bool { return query.Name != "" && server.Name != query.Name })
		described, err := s.describeAll(ctx, page)
		if err != nil {
			return instances.Listing{}, err
		}
		listing.Servers = append(listing.Servers, described...)
		opts.Page = cmp.Or(response.Meta.Pagination, &hcloud.Pagination{}).NextPage
	}
	return listing, nil
}

func (s *servers) describeAll(ctx context.Context, found []*hcloud.Server) ([]*instances.Server, error) {
	networkID, err := s.network.id(ctx)
	if err != nil {
		return nil, err
	}
	floating, err := s.floatingIPs(ctx, found)
	if err != nil {
		return nil, err
	}
	described := make([]*instances.Server, len(found))
	for i, server := range found {
		described[i] = s.describe(server, networkID, floating)
	}
	return described, nil
}

// floatingIPs makes a call only when a server has a floating IP that was not seen before.
func (s *servers) floatingIPs(ctx context.Context, found []*hcloud.Server) (map[int64]netip.Prefix, error) {
	known, _ := s.floating.Latest()
	unseen := func(ip *hcloud.FloatingIP) bool { return !known[ip.ID].IsValid() }
	if !slices.ContainsFunc(found, func(server *hcloud.Server) bool { return slices.ContainsFunc(server.PublicNet.FloatingIPs, unseen) }) {
		return known, nil
	}
	return s.floating.Get(ctx, time.Now(), func(ctx context.Context) (map[int64]netip.Prefix, error) {
		all, err := s.client.FloatingIP.All(ctx)
		ranges := map[int64]netip.Prefix{}
		for _, ip := range all {
			ranges[ip.ID] = cmp.Or(toPrefix(ip.Network), single(toAddr(ip.IP)))
		}
		return ranges, classify(err)
	})
}

func (s *servers) describe(server *hcloud.Server, networkID int64, floating map[int64]netip.Prefix) *instances.Server {
	out := &instances.Server{
		ID:         formatID(server.ID),
		Name:       server.Name,
		ProviderID: providerIDPrefix + formatID(server.ID),
		Type:       server.ServerType.Name,
		Region:     server.Location.Name,
		Stopped:    server.Status == hcloud.ServerStatusOff,
		Labels:     map[string]string{labelProvidedBy: "cloud"},
		Addresses:  []v1.NodeAddress{{Type: v1.NodeHostName, Address: server.Name}},
	}
	if s.cfg.zoneLabel {
		out.Zone = cmp.Or(zones[out.Region], out.Region)
	}
	own := func(kind v1.NodeAddressType, block netip.Prefix, reported bool, addr netip.Addr) {
		out.Owned = append(out.Owned, instances.Range{Prefix: block, Type: kind})
		if reported {
			out.Addresses = append(out.Addresses, v1.NodeAddress{Type: kind, Address: addr.String()})
		}
	}
	public := server.PublicNet
	if addr := toAddr(public.IPv4.IP); !public.IPv4.IsUnspecified() {
		own(v1.NodeExternalIP, single(addr), s.cfg.addressFamily != familyIPv6, addr)
		out.Public = []netip.Addr{addr}
	}
	if block := toPrefix(public.IPv6.Network); !public.IPv6.IsUnspecified() {
		own(v1.NodeExternalIP, block, s.cfg.addressFamily != familyIPv4, block.Addr().Next())
	}
	for _, ip := range public.FloatingIPs {
		own(v1.NodeExternalIP, floating[ip.ID], false, netip.Addr{})
	}
	for _, private := range server.PrivateNet {
		addr, ours := toAddr(private.IP), private.Network.ID == networkID
		own(v1.NodeInternalIP, single(addr), ours, addr)
		if ours {
			out.Private = append(out.Private, addr)
		}
		for _, alias := range private.Aliases {
			own(v1.NodeInternalIP, single(toAddr(alias)), false, netip.Addr{})
		}
	}
	if networkID != 0 && len(out.Private) == 0 && s.cfg.checkAttached {
		out.Warnings = append(out.Warnings, cloudapi.Warnf("ServerNotAttached",
			"Server %s is not attached to %s=%q, so its Node gets no InternalIP there and no route. Attach it to the network.", server.Name, envNetwork, s.cfg.network))
	}
	return out
}

func single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
