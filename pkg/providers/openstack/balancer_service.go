package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

type target struct {
	name string
	addr netip.Addr
	// serverID is empty for a Node of another cloud.
	serverID string
}

func (d *diff) isOVN() bool {
	if d.lb != nil {
		return d.lb.Provider == providerOVN
	}
	return d.cfg.LoadBalancer.Provider == providerOVN
}

// readService works out what the Service asks for, and says what this cloud cannot give.
func (d *diff) readService(ctx context.Context) (err error) {
	if d.minor, err = d.octavia.minor(ctx); err != nil {
		return err
	}
	spec := d.in.Service.Spec
	if d.lb != nil {
		d.opts.ipv6 = parseAddr(d.lb.VipAddress).Is6()
	}
	for i, port := range spec.Ports {
		d.ports = append(d.ports, servicePort{port, i})
		if port.NodePort == 0 {
			d.Warnf("NodePortMissing", "Port %d has no node port, so its pool has no members. Set spec.allocateLoadBalancerNodePorts=true, or give it a nodePort.", port.Port)
		}
	}
	if len(spec.IPFamilies) > 1 {
		d.Warnf("LoadBalancerSingleStack", "spec.ipFamilies=%v is served only in the first family. Create a second Service for the other.", spec.IPFamilies)
	}
	if d.isOVN() && (d.opts.proxy != "" || d.opts.forwardedFor || d.opts.tlsContainerRef != "") {
		return loadbalancers.InvalidSettings(fmt.Errorf("the ovn provider has no proxy-protocol, x-forwarded-for or default-tls-container-ref: remove the annotation under %s, or use amphora", annotationPrefix))
	}
	d.chooseTargets()
	if err := d.chooseMemberSubnet(ctx); err != nil {
		return err
	}
	return d.readSourceRanges()
}

func (d *diff) inFamily(addr netip.Addr) bool { return addr.Is6() == d.opts.ipv6 }

// chooseTargets falls back on the present members if no Node qualifies, so that a new port or pool gets them too.
func (d *diff) chooseTargets() {
	add := func(t target) {
		if !slices.ContainsFunc(d.targets, func(other target) bool { return other.addr == t.addr }) {
			d.targets = append(d.targets, t)
		}
	}
	for _, node := range d.in.Select(d.opts.selector) {
		addrs := slices.Concat(kube.Addresses(node.Node, v1.NodeInternalIP), kube.Addresses(node.Node, v1.NodeExternalIP))
		if i := slices.IndexFunc(addrs, d.inFamily); i >= 0 {
			add(target{node.Name, addrs[i], node.ServerID})
		}
	}
	if d.NoTargets = len(d.targets) == 0; !d.NoTargets || d.tree == nil {
		return
	}
	for _, pool := range d.tree.pools {
		for _, member := range d.tree.members[pool.ID] {
			if d.ownsPool(pool) {
				add(target{name: member.Name, addr: parseAddr(member.Address)})
			}
		}
	}
}

// chooseMemberSubnet passes over a configured subnet of the other family, so that one cloud.conf serves both.
func (d *diff) chooseMemberSubnet(ctx context.Context) (err error) {
	if d.memberSubnetID, err = d.ifInFamily(ctx, d.opts.MemberSubnetID); err != nil {
		return err
	}
	if d.lb != nil {
		d.memberSubnetID = cmp.Or(d.memberSubnetID, d.lb.VipSubnetID)
		return nil
	}
	if d.opts.SubnetID, err = d.ifInFamily(ctx, d.opts.SubnetID); err != nil {
		return err
	}
	if cmp.Or(d.opts.SubnetID, d.opts.NetworkID, d.opts.portID) == "" {
		d.opts.SubnetID, err = d.subnetOfTargets(ctx)
	}
	d.memberSubnetID = cmp.Or(d.memberSubnetID, d.opts.SubnetID)
	return err
}

func (d *diff) ifInFamily(ctx context.Context, subnetID string) (string, error) {
	if subnetID == "" {
		return "", nil
	}
	subnet, err := d.neutron.subnetRange(ctx, subnetID)
	if subnet.IsValid() && !d.inFamily(subnet.Addr()) {
		return "", nil
	}
	return subnetID, err
}

func (d *diff) subnetOfTargets(ctx context.Context) (string, error) {
	all, err := d.neutron.ports.get(ctx, time.Now().Add(-portsAge))
	if err != nil {
		return "", err
	}
	index := indexPorts(all)
	for _, t := range d.targets {
		if p := index.portOf(t); p != nil {
			return p.FixedIPs[slices.Index(p.addresses(), t.addr)].SubnetID, nil
		}
	}
	return "", cloudapi.Warnf("LoadBalancerSubnetUnknown", "No Node shows which subnet the load balancer belongs in. Set %ssubnet-id, or subnet-id under [LoadBalancer].", annotationPrefix)
}

func (index portIndex) portOf(t target) *port {
	if i := slices.IndexFunc(index.byDevice[t.serverID], func(p *port) bool { return slices.Contains(p.addresses(), t.addr) }); i >= 0 && t.serverID != "" {
		return index.byDevice[t.serverID][i]
	}
	return nil
}

func (d *diff) everyone() netip.Prefix {
	if d.opts.ipv6 {
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}

func (d *diff) hasAllowedCIDRs() bool { return !d.isOVN() && d.minor >= minorAllowedCIDRs }

func (d *diff) readSourceRanges() error {
	ranges, err := d.in.SourceRanges()
	if err != nil {
		return err
	}
	// Octavia refuses a range of the other family, which no client could come from anyway.
	d.allowed = slices.DeleteFunc(slices.Clone(ranges), func(r netip.Prefix) bool { return !d.inFamily(r.Addr()) })
	slices.SortFunc(d.allowed, netip.Prefix.Compare)
	d.allowed = slices.Compact(d.allowed)
	switch {
	case len(ranges) == 0:
		d.allowed = []netip.Prefix{d.everyone()}
	case len(d.allowed) == 0:
		return loadbalancers.InvalidSettings(fmt.Errorf("loadBalancerSourceRanges=%v: give a range in the family of the load balancer's address", ranges))
	case slices.Contains(d.allowed, d.everyone()), d.hasAllowedCIDRs(), d.isOVN() && d.cfg.LoadBalancer.ManageSecurityGroups:
	case d.isOVN():
		return d.in.CannotRestrict(d.Plan, d.allowed, "the ovn provider filters clients only with manage-security-groups=true in cloud.conf")
	default:
		return d.in.CannotRestrict(d.Plan, d.allowed, fmt.Sprintf("that needs Octavia's API 2.%d", minorAllowedCIDRs))
	}
	return nil
}
