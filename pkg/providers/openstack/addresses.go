package openstack

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	novaservers "github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	nodehelpers "k8s.io/cloud-provider/node/helpers"

	"github.com/causeway-ccm/causeway/pkg/instances"
)

type portIndex struct {
	byID     map[string]*port
	byDevice map[string][]*port
}

func indexPorts(all []port) portIndex {
	index := portIndex{byID: map[string]*port{}, byDevice: map[string][]*port{}}
	for i := range all {
		p := &all[i]
		index.byID[p.ID], index.byDevice[p.DeviceID] = p, append(index.byDevice[p.DeviceID], p)
	}
	return index
}

type novaAddress struct {
	addr     netip.Addr
	floating bool
}

// novaAddresses returns the server's addresses by the name of their network.
func novaAddresses(server *novaservers.Server) map[string][]novaAddress {
	byNetwork := map[string][]novaAddress{}
	for name, raw := range server.Addresses {
		entries, _ := raw.([]any)
		for _, entry := range entries {
			fields, _ := entry.(map[string]any)
			text, _ := fields["addr"].(string)
			byNetwork[name] = append(byNetwork[name], novaAddress{parseAddr(text), fields["OS-EXT-IPS:type"] == "floating"})
		}
	}
	return byNetwork
}

func portsAgree(server *novaservers.Server, attached []*port) bool {
	ofNova, ofPorts := sets.New[netip.Addr](), sets.New[netip.Addr]()
	for _, addresses := range novaAddresses(server) {
		for _, address := range addresses {
			if !address.floating {
				ofNova.Insert(address.addr)
			}
		}
	}
	for _, p := range attached {
		if server.Status == statusActive && p.Status != statusActive {
			return false
		}
		ofPorts.Insert(p.addresses()...)
	}
	return ofNova.Equal(ofPorts)
}

// addAddresses keeps OCCM's order, since the first InternalIP is the one that a cluster uses.
func (s *servers) addAddresses(ctx context.Context, out *instances.Server, server *novaservers.Server, index portIndex) error {
	networking := s.cfg.Networking
	note := func(kind v1.NodeAddressType, addr netip.Addr, reported bool) {
		if !addr.IsValid() {
			return
		}
		out.Owned = append(out.Owned, instances.Range{Prefix: netip.PrefixFrom(addr, addr.BitLen()), Type: kind})
		if reported && (addr.Is4() || !networking.IPv6Disabled) {
			nodehelpers.AddToNodeAddresses(&out.Addresses, v1.NodeAddress{Type: kind, Address: addr.String()})
		}
	}
	byNetwork := novaAddresses(server)
	for _, p := range index.byDevice[server.ID] {
		out.Private = append(out.Private, p.addresses()...)
		for _, addr := range p.addresses() {
			note(v1.NodeInternalIP, addr, p.Status == statusActive)
		}
		if err := s.addSubports(ctx, byNetwork, p, index); err != nil {
			return err
		}
	}
	note(v1.NodeExternalIP, parseAddr(server.AccessIPv4), true)
	note(v1.NodeExternalIP, parseAddr(server.AccessIPv6), true)
	if hostname := server.Metadata["hostname"]; hostname != "" {
		out.Addresses = append(out.Addresses, v1.NodeAddress{Type: v1.NodeHostName, Address: hostname})
	}

	for _, name := range slices.Sorted(maps.Keys(byNetwork)) {
		public := slices.Contains(networking.PublicNetworks, name)
		internal := !public && (len(networking.InternalNetworks) == 0 || slices.Contains(networking.InternalNetworks, name))
		for _, address := range byNetwork[name] {
			if !address.floating && !internal {
				out.Addresses = slices.DeleteFunc(out.Addresses, func(a v1.NodeAddress) bool { return a.Address == address.addr.String() })
			}
			if address.floating || public {
				note(v1.NodeExternalIP, address.addr, true)
			} else {
				note(v1.NodeInternalIP, address.addr, internal)
			}
			if !address.floating && !slices.Contains(out.Private, address.addr) {
				out.Private = append(out.Private, address.addr)
			}
		}
	}
	sortAddresses(out.Addresses, s.cfg.sortOrder)
	return nil
}

// addSubports adds the addresses of a trunk, which Nova does not know.
func (s *servers) addSubports(ctx context.Context, byNetwork map[string][]novaAddress, parent *port, index portIndex) error {
	for _, subport := range parent.SubPorts {
		child := index.byID[subport.PortID]
		if child == nil {
			continue
		}
		found, err := s.neutron.networks.find(ctx, func(n *network) bool { return n.ID == child.NetworkID })
		if err != nil {
			return err
		}
		if found == nil {
			continue
		}
		for _, addr := range child.addresses() {
			byNetwork[found.Name] = append(byNetwork[found.Name], novaAddress{addr: addr})
		}
	}
	return nil
}

// sortAddresses puts earlier ranges first, each in ascending order, and leaves the rest as they are.
func sortAddresses(addresses []v1.NodeAddress, order []netip.Prefix) {
	rank := func(address v1.NodeAddress) (int, netip.Addr) {
		addr := parseAddr(address.Address)
		if i := slices.IndexFunc(order, func(prefix netip.Prefix) bool { return prefix.Contains(addr) }); i >= 0 {
			return i, addr
		}
		return len(order), netip.Addr{}
	}
	slices.SortStableFunc(addresses, func(a, b v1.NodeAddress) int {
		rankA, addrA := rank(a)
		rankB, addrB := rank(b)
		return cmp.Or(rankA-rankB, addrA.Compare(addrB))
	})
}
