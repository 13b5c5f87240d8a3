package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	octavialbs "github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

// create plans one populated POST.
func (d *diff) create(ctx context.Context) error {
	service, cfg := d.in.Service, d.cfg.LoadBalancer
	if err := d.checkMissingID(ctx); err != nil {
		return err
	}
	request := octavialbs.CreateOpts{
		Name:        d.name,
		Description: cut255(fmt.Sprintf("Kubernetes external service %s/%s from cluster %s", service.Namespace, service.Name, d.clusterName)),
		Provider:    cfg.Provider,
		Tags:        marked(withTags(d.opts.balancerTags, d.name, tagDefaults), d.in.Mark()),
		VipPortID:   d.opts.portID,
	}
	if request.VipPortID == "" {
		request.VipSubnetID, request.VipNetworkID = d.opts.SubnetID, d.opts.NetworkID
	}
	if !d.isOVN() {
		request.FlavorID = d.opts.flavorID
	}
	if !d.isOVN() && d.minor >= minorZones {
		request.AvailabilityZone = d.opts.zone
	} else if d.opts.zone != "" {
		d.Warnf("LoadBalancerAvailabilityZonesIgnored", "availability-zone=%s has no effect: it needs the amphora provider and Octavia's API 2.%d. Remove it.", d.opts.zone, minorZones)
	}
	for _, port := range d.ports {
		if !cfg.Serial {
			listener := d.listenerRequest(port)
			listener.DefaultPool = new(d.poolRequest(port))
			listener.DefaultPool.Members = createRequests(d.wantedMembers(port, nil))
			if monitor := d.wantedMonitor(port, nil); monitor != nil {
				listener.DefaultPool.Monitor = monitor
			}
			request.Listeners = append(request.Listeners, listener)
		}
	}

	var attach attachment
	remembered := false
	if d.wantsFloatingIP() {
		var err error
		if attach, err = d.obtainFloatingIP(ctx); err != nil {
			return err
		}
	}
	if previous := parseAddr(service.Annotations[annotationAddress]); attach == nil && d.opts.address.IsValid() {
		request.VipAddress = d.opts.address.String()
	} else if _, recorded := askedID(service); attach == nil && recorded && previous.IsValid() && request.VipPortID == "" {
		request.VipAddress, remembered = previous.String(), true
	}
	d.Do(loadbalancers.Prepare, fmt.Sprintf("create load balancer %q with %d listeners and %d members each", d.name, len(request.Listeners), len(d.targets)),
		func(ctx context.Context) error { return d.post(ctx, request, remembered, attach) })
	return nil
}

func (d *diff) post(ctx context.Context, request octavialbs.CreateOpts, rememberedAddress bool, attach attachment) error {
	client, err := d.octavia.client(ctx)
	if err != nil {
		return err
	}
	lb, err := octavialbs.Create(ctx, client, request).Extract()
	if rememberedAddress && status(err, http.StatusConflict, http.StatusBadRequest) {
		// Something else has the old address by now, and a Service on a new one is better than none.
		request.VipAddress = ""
		lb, err = octavialbs.Create(ctx, client, request).Extract()
	}
	if err != nil {
		return classify(err)
	}
	// The port exists already, so the floating IP need not wait for the amphora.
	if attach != nil && lb.VipPortID != "" {
		err = attach(ctx, lb.VipPortID)
	}
	writtenAt := time.Now()
	if err = errors.Join(err, d.octavia.await(ctx, lb.ID)); err == nil {
		d.WrittenAt = writtenAt
	}
	return err
}

// checkMissingID refuses to replace a load balancer that the user named. One that OCCM
// made for this Service is known by the floating IP that it left behind.
func (d *diff) checkMissingID(ctx context.Context) error {
	if d.missingID == "" {
		return nil
	}
	if left, err := d.ownFloatingIPs(ctx); err != nil || len(left) > 0 {
		return err
	}
	return cloudapi.Warnf("LoadBalancerNotFound", "%s=%s names no load balancer of this project. Correct it, or remove it to get a new one.", annotationID, d.missingID)
}
