package openstack

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"

	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

const (
	floatingDescription = "Floating IP for Kubernetes external service "
	// tagKept marks a floating IP that outlived its Service on request. It is the user's from then on.
	tagKept = "causeway_kept"
)

type floatingIP = floatingips.FloatingIP

// attachment puts a floating IP on a load balancer's port.
type attachment func(ctx context.Context, portID string) error

func (d *diff) wantsFloatingIP() bool { return !d.opts.internal && !d.opts.ipv6 }

func (d *diff) floatingIPOn(ctx context.Context, lb *balancer) (*floatingIP, error) {
	all, err := d.neutron.floating.get(ctx, d.since)
	return first(where(all, func(ip *floatingIP) bool { return ip.PortID != "" && ip.PortID == lb.VipPortID })), err
}

func (d *diff) describedAs() string {
	return floatingDescription + d.in.Service.Namespace + "/" + d.in.Service.Name + " from cluster "
}

// madeByController reports whether an unmarked floating IP is one that OCCM made and nobody has asked to keep.
// One that the Service asks for by address is the user's, whatever its description says.
func (d *diff) madeByController(ip *floatingIP) bool {
	return markOf(ip.Tags) == loadbalancers.Mark{} && strings.HasPrefix(ip.Description, floatingDescription) &&
		!slices.Contains(ip.Tags, tagKept) && ip.FloatingIP != values.Trim(d.in.Service.Spec.LoadBalancerIP)
}

// ownFloatingIPs returns those made for this Service. The description of an unmarked one is the
// same in every cluster, so it must also be on the Service's load balancer or be its last address.
func (d *diff) ownFloatingIPs(ctx context.Context) ([]*floatingIP, error) {
	all, err := d.neutron.floating.get(ctx, d.since)
	return where(all, func(ip *floatingIP) bool {
		onOurs := d.lb != nil && d.owner && ip.PortID == d.lb.VipPortID
		if ip.PortID != "" && !onOurs {
			return false // The user has put it to another use.
		}
		mark := markOf(ip.Tags)
		leftByNamesake := onOurs && d.in.IsThisCluster(mark.Cluster) && d.in.Holder(mark) == nil
		return d.in.Owns(mark) || leftByNamesake ||
			d.madeByController(ip) && strings.HasPrefix(ip.Description, d.describedAs()) && (onOurs || d.in.ShowsAddress(ip.FloatingIP))
	}), err
}

// floatingIP plans for the floating IP of a load balancer that exists, and returns the Service's address.
func (d *diff) floatingIP(ctx context.Context) (string, error) {
	vip := d.lb.VipAddress
	attached, err := d.floatingIPOn(ctx, d.lb)
	if err != nil {
		return vip, err
	}
	own, err := d.ownFloatingIPs(ctx)
	if err != nil {
		return vip, err
	}
	switch {
	case !d.owner && d.opts.internal && attached != nil:
		return vip, cloudapi.Warnf("LoadBalancerNotInternal", "%s=true cannot be honoured: load balancer %s has the floating IP %s. Share an internal one instead.", annotationInternal, d.lb.ID, attached.FloatingIP)
	case !d.owner && d.wantsFloatingIP() && attached == nil:
		return vip, cloudapi.Warnf("LoadBalancerNotPublic", "Load balancer %s has no floating IP, and a Service that shares one may not add it. Attach one by hand, or set %s=true.", d.lb.ID, annotationInternal)
	case !d.wantsFloatingIP():
		d.dropFloatingIPs(own, attached)
		d.checkAddress(vip)
		return vip, nil
	case attached == nil:
		return vip, d.attachFloatingIP(ctx)
	}
	d.checkAddress(attached.FloatingIP)
	if slices.Contains(own, attached) && markOf(attached.Tags) != d.in.Mark() {
		if taggable, err := d.neutron.supports(ctx, "standard-attr-tag"); err != nil || !taggable {
			return attached.FloatingIP, err
		}
		d.Do(loadbalancers.Prepare, "mark floating IP "+attached.FloatingIP, func(ctx context.Context) error {
			return d.tagFloatingIP(ctx, attached, marked(attached.Tags, d.in.Mark()))
		})
	}
	return attached.FloatingIP, nil
}

func (d *diff) checkAddress(address string) {
	if asked := d.opts.address; asked.IsValid() && asked != parseAddr(address) {
		d.Warnf("LoadBalancerIPIgnored", "spec.loadBalancerIP=%s is not applied, because clients use %s. To move, detach the floating IP or delete the load balancer by hand.", asked, address)
	}
}

func (d *diff) attachFloatingIP(ctx context.Context) error {
	if len(d.otherUsers()) > 0 && d.in.ShowsAddress(d.lb.VipAddress) {
		d.Warnf("LoadBalancerNotPublic", "Load balancer %s gets no floating IP while internal Services share it. Move those first, or set %s=true.", d.lb.ID, annotationInternal)
		return nil
	}
	attach, err := d.obtainFloatingIP(ctx)
	if attach != nil {
		d.Do(loadbalancers.Add, "attach a floating IP", func(ctx context.Context) error { return attach(ctx, d.lb.VipPortID) })
	}
	return err
}

// obtainFloatingIP prefers the address asked for, then the one that the Service had. It returns nil if the cloud has none to give.
func (d *diff) obtainFloatingIP(ctx context.Context) (attachment, error) {
	all, err := d.neutron.floating.get(ctx, d.since)
	if err != nil {
		return nil, err
	}
	candidates, err := d.ownFloatingIPs(ctx)
	if err != nil {
		return nil, err
	}
	if d.opts.address.IsValid() {
		candidates = where(all, func(ip *floatingIP) bool { return parseAddr(ip.FloatingIP) == d.opts.address })
	} else if len(candidates) == 0 {
		candidates = where(all, func(ip *floatingIP) bool {
			return ip.PortID == "" && d.in.ShowsAddress(ip.FloatingIP) && markOf(ip.Tags) == loadbalancers.Mark{}
		})
	}
	ip := first(candidates)
	if ip == nil {
		return d.newFloatingIP(ctx)
	}
	if mark := markOf(ip.Tags); ip.PortID != "" || !d.in.Owns(mark) && d.in.Holder(mark) != nil {
		return nil, cloudapi.Warnf("FloatingIPInUse", "spec.loadBalancerIP=%s is in use elsewhere. Free it, or choose another.", ip.FloatingIP)
	}
	return func(ctx context.Context, portID string) error { return d.moveFloatingIP(ctx, ip, portID) }, nil
}

func (d *diff) newFloatingIP(ctx context.Context) (attachment, error) {
	networkID, subnetIDs, err := d.floatingSource(ctx)
	if err != nil {
		return nil, err
	}
	if networkID == "" {
		d.Warnf("LoadBalancerForcedInternal", "No external network with IPv4 is found, so the Service shows its private address. Set %sfloating-network-id, or %s=true.", annotationPrefix, annotationInternal)
		return nil, nil
	}
	request := floatingips.CreateOpts{FloatingNetworkID: networkID, Description: cut255(d.describedAs() + d.clusterName)}
	if d.opts.address.IsValid() {
		request.FloatingIP = d.opts.address.String()
	}
	return func(ctx context.Context, portID string) (err error) {
		var ip *floatingIP
		// Created on its port, it can be found even if the controller dies before it is marked.
		request.PortID = portID
		for _, request.SubnetID = range subnetIDs {
			if err = d.neutron.write(ctx, func(s *session) (err error) {
				ip, err = floatingips.Create(ctx, s.network, request).Extract()
				return err
			}); !status(err, http.StatusConflict, http.StatusBadRequest) {
				break
			}
		}
		if status(err, http.StatusForbidden) && request.FloatingIP != "" {
			return cloudapi.Warnf("FloatingIPNotAllowed", "spec.loadBalancerIP=%s is no floating IP of this project, and the credentials may not choose a new one's address. Use one that the project has.", request.FloatingIP)
		}
		if err != nil {
			return fmt.Errorf("creating a floating IP: %w", err)
		}
		return d.tagFloatingIP(ctx, ip, marked(nil, d.in.Mark()))
	}, nil
}

func (d *diff) tagFloatingIP(ctx context.Context, ip *floatingIP, tags []string) error {
	if taggable, err := d.neutron.supports(ctx, "standard-attr-tag"); err != nil || !taggable {
		return err
	}
	return d.neutron.write(ctx, func(s *session) error {
		return attributestags.ReplaceAll(ctx, s.network, "floatingips", ip.ID, attributestags.ReplaceAllOpts{Tags: tags}).Err
	})
}

// moveFloatingIP detaches it if portID is empty. The revision keeps it from being taken from whoever got it meanwhile.
func (d *diff) moveFloatingIP(ctx context.Context, ip *floatingIP, portID string) error {
	return d.neutron.write(ctx, func(s *session) error {
		return floatingips.Update(ctx, s.network, ip.ID, floatingips.UpdateOpts{PortID: &portID, RevisionNumber: revision(ip.RevisionNumber)}).Err
	})
}

// keepsFloatingIP takes a value that cannot be read as a yes: an address once released is lost.
func (d *diff) keepsFloatingIP() bool {
	source := values.FromMap(d.in.Service.Annotations)
	return values.Get(source, annotationKeepIP, values.Bool, false) || source.Err() != nil
}

// dropFloatingIPs makes a load balancer internal.
func (d *diff) dropFloatingIPs(own []*floatingIP, attached *floatingIP) {
	if attached != nil && len(d.otherUsers()) > 0 {
		d.Warnf("LoadBalancerNotInternal", "%s=true is not applied: other Services use the floating IP %s of this load balancer. Move those first.", annotationInternal, attached.FloatingIP)
		return
	}
	if d.keepsFloatingIP() {
		own = nil
	}
	for _, ip := range own {
		d.deleteFloatingIP(loadbalancers.Prepare, ip)
	}
	if attached != nil && !slices.Contains(own, attached) {
		d.Do(loadbalancers.Prepare, "detach floating IP "+attached.FloatingIP, func(ctx context.Context) error { return d.moveFloatingIP(ctx, attached, "") })
	}
}

func (d *diff) deleteFloatingIP(phase loadbalancers.Phase, ip *floatingIP) {
	d.Do(phase, "delete floating IP "+ip.FloatingIP, func(ctx context.Context) error {
		return unlessGone(d.neutron.write(ctx, func(s *session) error { return floatingips.Delete(ctx, s.network, ip.ID).Err }))
	})
}
