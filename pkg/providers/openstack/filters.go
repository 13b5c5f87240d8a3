package openstack

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// checkFilters looks at the security groups of each server. Routed packets keep their pod's
// address, so a rule for the Nodes' own addresses does not let them through.
func (n *neutron) checkFilters(ctx context.Context, servers []*instances.Server, cidrs routes.ClusterCIDRs) (blocked, doubtful []*cloudapi.Warning, err error) {
	since := time.Now().Add(-time.Minute)
	allPorts, err := n.ports.get(ctx, since)
	if err != nil {
		return nil, nil, err
	}
	allGroups, err := n.groups.get(ctx, since)
	if err != nil {
		return nil, nil, err
	}
	index := indexPorts(allPorts)
	for _, server := range servers {
		attached := index.byDevice[server.ID]
		if len(attached) == 0 || slices.ContainsFunc(attached, func(p *port) bool { return !p.PortSecurityEnabled }) {
			continue
		}
		var applied []rules.SecGroupRule
		for _, group := range allGroups {
			if slices.ContainsFunc(attached, func(p *port) bool { return slices.Contains(p.SecurityGroups, group.ID) }) {
				applied = append(applied, group.Rules...)
			}
		}
		for _, cidr := range cidrs {
			for _, direction := range []string{"ingress", "egress"} {
				const advice = "Add a rule: openstack security group rule create --%[2]s --protocol any --remote-ip %[3]s GROUP"
				switch {
				case opensAll(applied, direction, cidr, false):
				case opensAll(applied, direction, cidr, true):
					doubtful = append(doubtful, cloudapi.Warnf("SecurityGroupMayBlockPods",
						"Server %[1]s admits %[2]s of pod traffic (%[3]s) only through a remote group, which not every Neutron backend extends to address pairs. "+advice, server.Name, direction, cidr))
				default:
					blocked = append(blocked, cloudapi.Warnf("SecurityGroupBlocksPods", "No security group of server %[1]s admits %[2]s of pod traffic (%[3]s). "+advice, server.Name, direction, cidr))
				}
			}
		}
	}
	return blocked, doubtful, nil
}

// opensAll reports whether the rules admit every TCP and UDP port for the whole range.
func opensAll(applied []rules.SecGroupRule, direction string, cidr netip.Prefix, trustGroups bool) bool {
	opens := func(protocols ...string) bool {
		return slices.ContainsFunc(applied, func(rule rules.SecGroupRule) bool {
			remote := rule.RemoteIPPrefix == "" || routes.ClusterCIDRs{parsePrefix(rule.RemoteIPPrefix)}.Contains(cidr)
			return rule.Direction == direction && (rule.EtherType == string(rules.EtherType6)) == cidr.Addr().Is6() &&
				(rule.Protocol == "" || slices.Contains(protocols, rule.Protocol)) && rule.PortRangeMin <= 1 && (rule.PortRangeMax == 0 || rule.PortRangeMax == 65535) &&
				remote && (trustGroups || rule.RemoteGroupID+rule.RemoteAddressGroupID == "")
		})
	}
	return opens("tcp", "6") && opens("udp", "17")
}
