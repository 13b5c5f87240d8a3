package openstack

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

func (d *diff) poolOf(listener *listeners.Listener) *pools.Pool {
	if i := slices.IndexFunc(d.tree.pools, func(pool *pools.Pool) bool { return pool.ID == listener.DefaultPoolID }); i >= 0 {
		return d.tree.pools[i]
	}
	return nil
}

func (d *diff) poolRequest(port servicePort) pools.CreateOpts {
	request := pools.CreateOpts{
		Name: d.childName("pool", port.index), Protocol: pools.Protocol(port.Protocol), Tags: d.opts.poolTags,
		LBMethod: pools.LBMethod(cmp.Or(d.opts.method, "ROUND_ROBIN")),
	}
	if d.isOVN() {
		request.LBMethod = pools.LBMethod(cmp.Or(d.opts.method, "SOURCE_IP_PORT"))
	}
	if port.Protocol == v1.ProtocolTCP && d.opts.proxy != "" {
		request.Protocol = pools.Protocol(d.opts.proxy)
	} else if d.listenerProtocol(port) != listeners.Protocol(port.Protocol) {
		request.Protocol = pools.ProtocolHTTP
	}
	if d.in.Service.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		request.Persistence = &pools.SessionPersistence{Type: "SOURCE_IP"}
	}
	return request
}

// withNewPool builds a whole pool beside what is serving, and only then hands it to use.
func (d *diff) withNewPool(port servicePort, use func(ctx context.Context, poolID string) error) func(context.Context) error {
	request, members, monitor := d.poolRequest(port), d.wantedMembers(port, nil), d.wantedMonitor(port, nil)
	request.LoadbalancerID = d.lb.ID
	return func(ctx context.Context) error {
		var pool *pools.Pool
		err := d.write(ctx, func(ctx context.Context, client *gophercloud.ServiceClient) (err error) {
			pool, err = pools.Create(ctx, client, request).Extract()
			return err
		})
		if err == nil && len(members) > 0 {
			err = d.setMembers(ctx, pool.ID, nil, members)
		}
		if err == nil && monitor != nil {
			err = d.createMonitor(ctx, pool.ID, *monitor)
		}
		if err != nil {
			return err
		}
		return use(ctx, pool.ID)
	}
}

func (d *diff) pool(port servicePort, listener *listeners.Listener) {
	current, wanted := d.poolOf(listener), d.poolRequest(port)
	if current == nil || current.Protocol != string(wanted.Protocol) {
		// The old pool is left without a listener, and the next plan removes it.
		d.Do(loadbalancers.Add, fmt.Sprintf("give listener %d a %s pool", port.Port, wanted.Protocol), d.withNewPool(port, func(ctx context.Context, poolID string) error {
			return d.write(ctx, func(ctx context.Context, client *gophercloud.ServiceClient) error {
				return listeners.Update(ctx, client, listener.ID, listeners.UpdateOpts{DefaultPoolID: &poolID}).Err
			})
		}))
		return
	}
	var update pools.UpdateOpts
	if current.LBMethod != string(wanted.LBMethod) {
		update.LBMethod = wanted.LBMethod
	}
	if tags := withTags(current.Tags, wanted.Tags...); len(tags) > len(current.Tags) {
		update.Tags = &tags
	}
	if persistence := cmp.Or(wanted.Persistence, &pools.SessionPersistence{}); persistence.Type != current.Persistence.Type {
		if d.followsOurDefaults() {
			update.Persistence = persistence
		} else {
			d.keepsOCCMDefault = true
			d.Warnf("SessionAffinityIgnored", "spec.sessionAffinity=%s differs from adopted pool %s, which is left as OCCM left it. Set its session persistence by hand once, or make the Service match it.",
				cmp.Or(d.in.Service.Spec.SessionAffinity, v1.ServiceAffinityNone), current.ID)
		}
	}
	if update != (pools.UpdateOpts{}) {
		d.change(loadbalancers.Add, fmt.Sprintf("update the pool of listener %d", port.Port), func(ctx context.Context, client *gophercloud.ServiceClient) error {
			return pools.Update(ctx, client, current.ID, update).Err
		})
	}
	d.members(port, current)
	d.monitor(port, current)
}

func (d *diff) followsOurDefaults() bool {
	return d.lb == nil || slices.Contains(d.lb.Tags, tagDefaults)
}

// member is what Causeway manages of one. Unlike the SDK's type, it can clear the monitor port.
type member struct {
	name, address, subnetID string
	port, monitorPort       int
}

func (m member) is(other pools.Member) bool {
	return parseAddr(m.address) == parseAddr(other.Address) && m.port == other.ProtocolPort
}

func (m member) matches(other pools.Member) bool {
	return m.is(other) && m.monitorPort == other.MonitorPort
}

func (m member) ToBatchMemberUpdateMap() (map[string]any, error) {
	fields := map[string]any{"name": m.name, "address": m.address, "protocol_port": m.port}
	if m.subnetID != "" {
		fields["subnet_id"] = m.subnetID
	}
	if fields["monitor_port"] = nil; m.monitorPort != 0 {
		fields["monitor_port"] = m.monitorPort
	}
	return fields, nil
}

func createRequests(members []member) (requests []pools.CreateMemberOpts) {
	for _, m := range members {
		request := pools.CreateMemberOpts{Name: m.name, Address: m.address, ProtocolPort: m.port, SubnetID: m.subnetID}
		if m.monitorPort != 0 {
			request.MonitorPort = &m.monitorPort
		}
		requests = append(requests, request)
	}
	return requests
}

// wantedMembers takes the pool as it is, or nil for a new one.
func (d *diff) wantedMembers(port servicePort, pool *pools.Pool) (members []member) {
	if port.NodePort == 0 {
		return nil
	}
	monitorPort := 0
	if monitor := d.wantedMonitor(port, pool); monitor != nil && monitor.Type == monitorHTTP {
		monitorPort = int(d.in.Service.Spec.HealthCheckNodePort)
	}
	for _, t := range d.targets {
		m := member{name: t.name, address: t.addr.String(), subnetID: d.memberSubnetID, port: int(port.NodePort), monitorPort: monitorPort}
		if d.cfg.LoadBalancer.Serial {
			m.name = cut255(fmt.Sprintf("member_%s_%s_%d", t.name, m.address, m.port))
		}
		members = append(members, m)
	}
	return members
}

func (d *diff) members(port servicePort, pool *pools.Pool) {
	current, wanted := d.tree.members[pool.ID], d.wantedMembers(port, pool)
	missing := 0
	for i, m := range wanted {
		if !slices.ContainsFunc(current, m.matches) {
			missing++
		}
		// A member's subnet cannot change.
		if existing := slices.IndexFunc(current, m.is); existing >= 0 {
			wanted[i].subnetID = current[existing].SubnetID
		}
	}
	// An empty batch would empty the pool.
	if len(wanted) > 0 && (missing > 0 || len(current) != len(wanted)) {
		d.Do(loadbalancers.Add, fmt.Sprintf("set the %d members of listener %d", len(wanted), port.Port), func(ctx context.Context) error {
			return d.setMembers(ctx, pool.ID, current, wanted)
		})
	}
}

// setMembers swaps all members in one write, or else adds before it removes.
func (d *diff) setMembers(ctx context.Context, poolID string, current []pools.Member, wanted []member) error {
	if !d.cfg.LoadBalancer.Serial {
		return d.write(ctx, func(ctx context.Context, client *gophercloud.ServiceClient) error {
			return pools.BatchUpdateMembers(ctx, client, poolID, wanted).Err
		})
	}
	var writes []func(context.Context, *gophercloud.ServiceClient) error
	for i, request := range createRequests(wanted) {
		if existing := slices.IndexFunc(current, wanted[i].is); existing < 0 {
			writes = append(writes, func(ctx context.Context, client *gophercloud.ServiceClient) error {
				return pools.CreateMember(ctx, client, poolID, request).Err
			})
		} else if !wanted[i].matches(current[existing]) {
			writes = append(writes, func(ctx context.Context, client *gophercloud.ServiceClient) error {
				return pools.UpdateMember(ctx, client, poolID, current[existing].ID, monitorPortUpdate{request.MonitorPort}).Err
			})
		}
	}
	for _, old := range current {
		if !slices.ContainsFunc(wanted, func(m member) bool { return m.is(old) }) {
			writes = append(writes, func(ctx context.Context, client *gophercloud.ServiceClient) error {
				return unlessGone(pools.DeleteMember(ctx, client, poolID, old.ID).Err)
			})
		}
	}
	for _, write := range writes {
		if err := d.write(ctx, write); err != nil {
			return err
		}
	}
	return nil
}

type monitorPortUpdate struct{ port *int }

func (u monitorPortUpdate) ToMemberUpdateMap() (map[string]any, error) {
	return map[string]any{"member": map[string]any{"monitor_port": u.port}}, nil
}
