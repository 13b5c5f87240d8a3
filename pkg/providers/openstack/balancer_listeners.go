package openstack

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

const headerForwardedFor = "X-Forwarded-For"

// transport returns the protocol that a listener's port is taken in.
func transport(listenerProtocol string) v1.Protocol {
	if protocol := v1.Protocol(listenerProtocol); protocol == v1.ProtocolUDP || protocol == v1.ProtocolSCTP {
		return protocol
	}
	return v1.ProtocolTCP
}

// listenerProtocol applies the settings for HTTP and TLS to TCP ports only.
func (d *diff) listenerProtocol(port servicePort) listeners.Protocol {
	switch {
	case port.Protocol == v1.ProtocolTCP && d.opts.tlsContainerRef != "":
		return listeners.ProtocolTerminatedHTTPS
	case port.Protocol == v1.ProtocolTCP && d.opts.forwardedFor:
		return listeners.ProtocolHTTP
	}
	return listeners.Protocol(port.Protocol)
}

func (d *diff) listenerRequest(port servicePort) listeners.CreateOpts {
	limits := d.opts.limits
	request := listeners.CreateOpts{
		Name: d.childName("listener", port.index), Protocol: d.listenerProtocol(port), ProtocolPort: int(port.Port),
		ConnLimit: &limits.connections, Tags: withTags(d.opts.listenerTags, d.name),
	}
	if !d.isOVN() {
		request.TimeoutClientData, request.TimeoutMemberData = &limits.clientData, &limits.memberData
		request.TimeoutMemberConnect, request.TimeoutTCPInspect = &limits.memberConnect, &limits.tcpInspect
	}
	if port.Protocol == v1.ProtocolTCP {
		request.DefaultTlsContainerRef = d.opts.tlsContainerRef
	}
	if port.Protocol == v1.ProtocolTCP && d.opts.forwardedFor {
		request.InsertHeaders = map[string]string{headerForwardedFor: "true"}
	}
	for _, allowed := range d.allowed {
		if d.hasAllowedCIDRs() {
			request.AllowedCIDRs = append(request.AllowedCIDRs, allowed.String())
		}
	}
	return request
}

func (d *diff) listeners() error {
	wanted := map[*listeners.Listener]bool{}
	for _, port := range d.ports {
		i := slices.IndexFunc(d.tree.listeners, func(l *listeners.Listener) bool {
			return l.ProtocolPort == int(port.Port) && transport(l.Protocol) == port.Protocol
		})
		if i < 0 {
			d.Do(loadbalancers.Add, fmt.Sprintf("add listener %d/%s", port.Port, port.Protocol), d.withNewPool(port, d.listenOn(port)))
			continue
		}
		listener := d.tree.listeners[i]
		if !d.ownsListener(listener) {
			return cloudapi.Warnf("LoadBalancerPortTaken", "Port %d/%s of load balancer %s belongs to listener %q, which is not this Service's. Use another port.",
				port.Port, port.Protocol, d.lb.ID, listener.Name)
		}
		if wanted[listener] = true; listener.Protocol != string(d.listenerProtocol(port)) {
			d.replaceListener(port, listener)
			continue
		}
		d.updateListener(port, listener)
		d.pool(port, listener)
	}
	d.removeChildren(func(listener *listeners.Listener) bool { return wanted[listener] })
	return nil
}

func (d *diff) listenOn(port servicePort) func(ctx context.Context, poolID string) error {
	request := d.listenerRequest(port)
	return func(ctx context.Context, poolID string) error {
		request.LoadbalancerID, request.DefaultPoolID = d.lb.ID, poolID
		return d.write(ctx, func(ctx context.Context, client *gophercloud.ServiceClient) error {
			return listeners.Create(ctx, client, request).Err
		})
	}
}

// replaceListener changes a listener's protocol. A port takes one listener, so the old must
// go first; the new is therefore tried out, switched off, on a spare port before that.
func (d *diff) replaceListener(port servicePort, old *listeners.Listener) {
	trial := d.listenerRequest(port)
	trial.LoadbalancerID, trial.AdminStateUp, trial.ProtocolPort = d.lb.ID, new(false), 65535
	for slices.ContainsFunc(d.tree.listeners, func(l *listeners.Listener) bool { return l.ProtocolPort == trial.ProtocolPort }) {
		trial.ProtocolPort--
	}
	listen := d.listenOn(port)
	build := d.withNewPool(port, func(ctx context.Context, poolID string) error {
		if err := d.deleteListener(old.ID)(ctx); err != nil {
			return err
		}
		return listen(ctx, poolID)
	})
	d.Do(loadbalancers.Roll, fmt.Sprintf("change listener %d to %s", port.Port, trial.Protocol), func(ctx context.Context) error {
		var tried *listeners.Listener
		if err := d.write(ctx, func(ctx context.Context, client *gophercloud.ServiceClient) (err error) {
			tried, err = listeners.Create(ctx, client, trial).Extract()
			return err
		}); err != nil {
			return err
		}
		if err := d.deleteListener(tried.ID)(ctx); err != nil {
			return err
		}
		return build(ctx)
	})
}

func (d *diff) updateListener(port servicePort, current *listeners.Listener) {
	wanted := d.listenerRequest(port)
	var update listeners.UpdateOpts
	differing := func(wanted *int, current int) *int {
		if wanted == nil || *wanted == current {
			return nil
		}
		return wanted
	}
	update.ConnLimit = differing(wanted.ConnLimit, current.ConnLimit)
	update.TimeoutClientData = differing(wanted.TimeoutClientData, current.TimeoutClientData)
	update.TimeoutMemberData = differing(wanted.TimeoutMemberData, current.TimeoutMemberData)
	update.TimeoutMemberConnect = differing(wanted.TimeoutMemberConnect, current.TimeoutMemberConnect)
	update.TimeoutTCPInspect = differing(wanted.TimeoutTCPInspect, current.TimeoutTCPInspect)
	if wanted.DefaultTlsContainerRef != current.DefaultTlsContainerRef {
		update.DefaultTlsContainerRef = &wanted.DefaultTlsContainerRef
	}
	if wanted.InsertHeaders[headerForwardedFor] != current.InsertHeaders[headerForwardedFor] {
		headers := map[string]string{}
		maps.Copy(headers, current.InsertHeaders)
		delete(headers, headerForwardedFor)
		maps.Copy(headers, wanted.InsertHeaders)
		update.InsertHeaders = &headers
	}
	allowed := sets.New(current.AllowedCIDRs...)
	if len(allowed) == 0 {
		allowed.Insert(d.everyone().String())
	}
	if d.hasAllowedCIDRs() && !allowed.Equal(sets.New(wanted.AllowedCIDRs...)) {
		update.AllowedCIDRs = &wanted.AllowedCIDRs
	}
	// With a user's tag on it, a listener stays the Service's only if it has that one too.
	if !sets.New(current.Tags...).HasAll(d.opts.listenerTags...) {
		update.Tags = new(withTags(current.Tags, wanted.Tags...))
	}
	if update != (listeners.UpdateOpts{}) {
		d.change(loadbalancers.Add, fmt.Sprintf("update listener %d/%s", port.Port, port.Protocol), func(ctx context.Context, client *gophercloud.ServiceClient) error {
			return listeners.Update(ctx, client, current.ID, update).Err
		})
	}
}

func (d *diff) deleteListener(id string) func(context.Context) error {
	return func(ctx context.Context) error {
		return d.write(ctx, func(ctx context.Context, client *gophercloud.ServiceClient) error {
			return unlessGone(listeners.Delete(ctx, client, id).Err)
		})
	}
}

// removeChildren removes the Service's listeners that are not kept, and its pools that no kept listener uses.
// A pool goes before its listener, by which it is known as the Service's.
func (d *diff) removeChildren(kept func(*listeners.Listener) bool) {
	deletePool := func(ctx context.Context, pool *pools.Pool) error {
		return d.write(ctx, func(ctx context.Context, client *gophercloud.ServiceClient) error {
			return unlessGone(pools.Delete(ctx, client, pool.ID).Err)
		})
	}
	for _, listener := range d.tree.listeners {
		if kept(listener) || !d.ownsListener(listener) {
			continue
		}
		d.Do(loadbalancers.Remove, fmt.Sprintf("remove listener %d/%s", listener.ProtocolPort, transport(listener.Protocol)), func(ctx context.Context) error {
			if pool := d.poolOf(listener); pool != nil && d.ownsPool(pool) && !slices.ContainsFunc(d.usersOf(pool), kept) {
				if err := deletePool(ctx, pool); err != nil {
					return err
				}
			}
			return d.deleteListener(listener.ID)(ctx)
		})
	}
	for _, pool := range d.tree.pools {
		// These go first: a step that keeps failing would otherwise leave one more behind each time.
		if len(d.usersOf(pool)) == 0 && d.ownsPool(pool) {
			d.Do(loadbalancers.Prepare, "remove unused pool "+pool.Name, func(ctx context.Context) error { return deletePool(ctx, pool) })
		}
	}
}
