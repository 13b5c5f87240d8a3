package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

// groupName has the Service's UID in it, which is all the mark that it needs.
func (d *diff) groupName() string {
	service := d.in.Service
	return cut255(fmt.Sprintf("lb-sg-%s-%s-%s", service.UID, service.Namespace, service.Name))
}

// ownGroups returns the Service's security groups: one, unless a create was repeated.
func (d *diff) ownGroups(ctx context.Context) ([]*groups.SecGroup, error) {
	find := func(since time.Time) ([]*groups.SecGroup, error) {
		all, err := d.neutron.groups.get(ctx, since)
		return where(all, func(group *groups.SecGroup) bool { return group.Name == d.groupName() }), err
	}
	// With the option off nobody makes new ones, so a Service that had none at start-up never will.
	if !d.cfg.LoadBalancer.ManageSecurityGroups {
		if found, err := find(time.Time{}); len(found) == 0 {
			return nil, err
		}
	}
	return find(d.since)
}

// securityGroup opens the members' ports before they become members, and closes them after.
func (d *diff) securityGroup(ctx context.Context) error {
	own, err := d.ownGroups(ctx)
	if err != nil || !d.cfg.LoadBalancer.ManageSecurityGroups {
		return errors.Join(err, d.deleteGroups(ctx, own))
	}
	if len(own) == 0 {
		service := d.in.Service
		request := groups.CreateOpts{
			Name:        d.groupName(),
			Description: cut255(fmt.Sprintf("Security Group for %s/%s Service LoadBalancer in cluster %s", service.Namespace, service.Name, d.clusterName)),
		}
		d.Do(loadbalancers.Prepare, "create its security group", func(ctx context.Context) error {
			return d.neutron.write(ctx, func(s *session) error { return groups.Create(ctx, s.network, request).Err })
		})
		return nil
	}
	if d.lb == nil && d.memberSubnetID == "" {
		return nil // The load balancer will show the subnet.
	}
	return errors.Join(d.rules(ctx, own[0]), d.groupMembers(ctx, own[0]), d.deleteGroups(ctx, own[1:]))
}

func (d *diff) wantedRules(group *groups.SecGroup, memberSubnet netip.Prefix) (wanted []rules.CreateOpts) {
	allow := func(protocol string, port int32, from netip.Prefix) {
		rule := rules.CreateOpts{
			SecGroupID: group.ID, Direction: rules.DirIngress, EtherType: rules.EtherType4, RemoteIPPrefix: from.String(),
			Protocol: rules.RuleProtocol(strings.ToLower(protocol)), PortRangeMin: int(port), PortRangeMax: int(port),
		}
		if from.Addr().Is6() {
			rule.EtherType = rules.EtherType6
		}
		if port != 0 && !slices.Contains(wanted, rule) {
			wanted = append(wanted, rule)
		}
	}
	allow("tcp", d.in.Service.Spec.HealthCheckNodePort, memberSubnet)
	for _, port := range d.ports {
		// An amphora connects from the subnet. With ovn the clients' own addresses arrive, and only its monitor is in the subnet.
		if !d.isOVN() {
			allow(string(port.Protocol), port.NodePort, memberSubnet)
			continue
		}
		for _, client := range d.allowed {
			allow(string(port.Protocol), port.NodePort, client)
		}
		if !slices.Contains(d.allowed, d.everyone()) && d.followsOurDefaults() && d.wantedMonitor(port, nil) != nil {
			allow(string(port.Protocol), port.NodePort, memberSubnet)
		}
	}
	return wanted
}

func (d *diff) rules(ctx context.Context, group *groups.SecGroup) error {
	subnet, err := d.neutron.subnetRange(ctx, d.memberSubnetID)
	if err != nil {
		return err
	}
	if !subnet.IsValid() {
		return loadbalancers.InvalidSettings(fmt.Errorf("member-subnet-id=%s: use a subnet that the project can see", d.memberSubnetID))
	}
	missing := d.wantedRules(group, subnet)
	for _, rule := range group.Rules {
		i := slices.Index(missing, rules.CreateOpts{
			SecGroupID: group.ID, Direction: rules.RuleDirection(rule.Direction), EtherType: rules.RuleEtherType(rule.EtherType), RemoteIPPrefix: rule.RemoteIPPrefix,
			Protocol: rules.RuleProtocol(strings.ToLower(rule.Protocol)), PortRangeMin: rule.PortRangeMin, PortRangeMax: rule.PortRangeMax,
		})
		if i >= 0 {
			missing = slices.Delete(missing, i, i+1)
			continue
		}
		// A new group allows all egress. That goes before any port has the group, or it would widen the port's own rules.
		phase := loadbalancers.Finish
		if rule.Direction == string(rules.DirEgress) {
			phase = loadbalancers.Prepare
		}
		d.Do(phase, "remove security group rule "+rule.ID, func(ctx context.Context) error {
			return unlessGone(d.neutron.write(ctx, func(s *session) error { return rules.Delete(ctx, s.network, rule.ID).Err }))
		})
	}
	if len(missing) > 0 {
		d.Do(loadbalancers.Prepare, fmt.Sprintf("add %d security group rules", len(missing)), func(ctx context.Context) error {
			return d.neutron.write(ctx, func(s *session) error { return rules.CreateBulk(ctx, s.network, missing).Err })
		})
	}
	return nil
}

func (d *diff) groupMembers(ctx context.Context, group *groups.SecGroup) error {
	all, err := d.neutron.ports.get(ctx, d.since)
	if err != nil || d.NoTargets {
		return err
	}
	index, wanted := indexPorts(all), map[*port]bool{}
	for _, t := range d.targets {
		p := index.portOf(t)
		if p == nil {
			continue
		}
		if wanted[p] = true; p.PortSecurityEnabled && !slices.Contains(p.SecurityGroups, group.ID) {
			d.Do(loadbalancers.Prepare, "open the port of "+t.name, d.setGroup(p, group.ID, true))
		} else if !p.PortSecurityEnabled && d.isOVN() && !slices.Contains(d.allowed, d.everyone()) {
			if err := d.in.CannotRestrict(d.Plan, d.allowed, "the port of Node "+t.name+" has port security off"); err != nil {
				return err
			}
		}
	}
	for _, p := range where(all, func(p *port) bool { return !wanted[p] && slices.Contains(p.SecurityGroups, group.ID) }) {
		d.Do(loadbalancers.Finish, "close port "+p.ID, d.setGroup(p, group.ID, false))
	}
	return nil
}

func (d *diff) setGroup(p *port, groupID string, member bool) func(context.Context) error {
	return func(ctx context.Context) error {
		return d.neutron.editPort(ctx, p, func(current *ports.Port) *ports.UpdateOpts {
			if slices.Contains(current.SecurityGroups, groupID) == member {
				return nil
			}
			ids := slices.DeleteFunc(append([]string{}, current.SecurityGroups...), func(id string) bool { return id == groupID })
			if member {
				ids = append(ids, groupID)
			}
			return &ports.UpdateOpts{SecurityGroups: &ids}
		})
	}
}

func (d *diff) deleteGroups(ctx context.Context, doomed []*groups.SecGroup) error {
	for _, group := range doomed {
		all, err := d.neutron.ports.get(ctx, d.since)
		if err != nil {
			return err
		}
		for _, p := range where(all, func(p *port) bool { return slices.Contains(p.SecurityGroups, group.ID) }) {
			d.Do(loadbalancers.Finish, "close port "+p.ID, d.setGroup(p, group.ID, false))
		}
		d.Do(loadbalancers.Finish, "delete its security group", func(ctx context.Context) error {
			return unlessGone(d.neutron.write(ctx, func(s *session) error { return groups.Delete(ctx, s.network, group.ID).Err }))
		})
	}
	return nil
}
