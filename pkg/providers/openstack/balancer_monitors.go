package openstack

import (
	"context"
	"fmt"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	v1 "k8s.io/api/core/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

const monitorHTTP = "HTTP"

// wantedMonitor takes the pool as it is, or nil for a new one. It returns nil for no monitor.
// Under the Local policy a Node without a pod drops connections, so there a monitor is the default.
func (d *diff) wantedMonitor(port servicePort, pool *pools.Pool) *monitors.CreateOpts {
	local := servicehelpers.NeedsHealthCheck(d.in.Service)
	wanted := local && (d.followsOurDefaults() || pool == nil || pool.MonitorID != "")
	if d.opts.monitor != nil {
		wanted = *d.opts.monitor
	} else if local && !wanted {
		d.keepsOCCMDefault = true
	}
	if local && !wanted {
		d.Warnf("LocalPolicyWithoutMonitor", "spec.externalTrafficPolicy=Local has no health monitor, so connections fail on Nodes without a pod. Set %s=true.", annotationMonitor)
	}
	if !wanted {
		return nil
	}
	timing := d.opts.timing
	monitor := &monitors.CreateOpts{
		Name: d.childName("monitor", port.index), Type: string(port.Protocol),
		Delay: timing.delay, Timeout: timing.timeout, MaxRetries: timing.retries, MaxRetriesDown: timing.retriesDown,
	}
	switch {
	case local && !d.isOVN() && (port.Protocol != v1.ProtocolUDP || d.minor >= minorHTTPOnUDP):
		monitor.Type, monitor.HTTPMethod, monitor.URLPath, monitor.ExpectedCodes = monitorHTTP, "GET", "/healthz", "200"
	case port.Protocol == v1.ProtocolUDP:
		monitor.Type = "UDP-CONNECT"
	case port.Protocol == v1.ProtocolSCTP && d.isOVN():
		d.Warnf("LoadBalancerMonitorUnsupported", "Port %d/SCTP gets no health monitor, since the ovn provider has none for SCTP. Use amphora, or set %s=false.", port.Port, annotationMonitor)
		return nil
	}
	return monitor
}

// monitor removes one of the wrong type before the members change, and adds its successor
// after: a monitor that probed the wrong port in between would take every member down.
func (d *diff) monitor(port servicePort, pool *pools.Pool) {
	current, wanted := d.tree.monitors[pool.ID], d.wantedMonitor(port, pool)
	mistyped := current != nil && (wanted == nil || wanted.Type != current.Type)
	if mistyped {
		d.change(loadbalancers.Prepare, fmt.Sprintf("remove the %s monitor of listener %d", current.Type, port.Port), func(ctx context.Context, client *gophercloud.ServiceClient) error {
			return unlessGone(monitors.Delete(ctx, client, current.ID).Err)
		})
	}
	switch {
	case wanted == nil:
	case current == nil || mistyped:
		d.Do(loadbalancers.Roll, fmt.Sprintf("add a %s monitor to listener %d", wanted.Type, port.Port), func(ctx context.Context) error {
			return d.createMonitor(ctx, pool.ID, *wanted)
		})
	case d.opts.timing != timing{current.Delay, current.Timeout, current.MaxRetries, current.MaxRetriesDown}:
		d.change(loadbalancers.Add, fmt.Sprintf("update the monitor of listener %d", port.Port), func(ctx context.Context, client *gophercloud.ServiceClient) error {
			return monitors.Update(ctx, client, current.ID, monitors.UpdateOpts{
				Delay: wanted.Delay, Timeout: wanted.Timeout, MaxRetries: wanted.MaxRetries, MaxRetriesDown: wanted.MaxRetriesDown,
			}).Err
		})
	}
}

func (d *diff) createMonitor(ctx context.Context, poolID string, request monitors.CreateOpts) error {
	request.PoolID = poolID
	return d.write(ctx, func(ctx context.Context, client *gophercloud.ServiceClient) error {
		return monitors.Create(ctx, client, request).Err
	})
}
