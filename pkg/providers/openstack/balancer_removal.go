package openstack

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	octavialbs "github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

// PlanRemoval looks for the load balancer, the floating IPs and the security group
// each by its own mark, so it does not matter which of them vanished first.
func (b *balancers) PlanRemoval(ctx context.Context, in *loadbalancers.Intent, since time.Time) (*loadbalancers.Plan, error) {
	d := b.newDiff(in, since)
	err := d.find(ctx)
	if _, refused := errors.AsType[*cloudapi.Warning](err); refused || d.lb != nil && !d.owner && !slices.Contains(d.lb.Tags, d.name) {
		d.lb, d.owner = nil, false // The Service has no part in it.
	} else if err != nil {
		return nil, err
	}
	d.forgetAnnotations()
	if d.lb != nil {
		d.Balancer = summarize(d.lb)
		if pending(d.lb.ProvisioningStatus) {
			return d.Plan, d.recover()
		}
		if d.tree, err = d.octavia.tree(ctx, d.lb, since); err != nil {
			return nil, err
		}
	}
	if err := d.removeFloatingIPs(ctx); err != nil {
		return nil, err
	}
	if d.lb != nil && d.isLastUser() {
		d.deleteBalancer()
	} else if d.lb != nil {
		d.leaveBalancer()
	}
	own, err := d.ownGroups(ctx)
	return d.Plan, errors.Join(err, d.deleteGroups(ctx, own))
}

// forgetAnnotations removes what a controller wrote: a stale ID would block the Service if it became a LoadBalancer again.
func (d *diff) forgetAnnotations() {
	written := []string{annotationAddress, loadbalancers.AnnotationOwned}
	if _, recorded := askedID(d.in.Service); recorded || d.owner || d.missingID != "" {
		written = append(written, annotationID)
	}
	for _, key := range written {
		if _, present := d.in.Service.Annotations[key]; present {
			d.Annotations[key] = ""
		}
	}
}

// isLastUser reports whether the load balancer goes with this Service: a controller made it, and nobody else has a part in it.
func (d *diff) isLastUser() bool {
	cluster := markOf(d.lb.Tags).Cluster
	return strings.HasPrefix(d.lb.Name, namePrefix) && len(d.otherUsers()) == 0 && (d.owner || cluster == "" || d.in.IsThisCluster(cluster)) &&
		(d.owner || !slices.ContainsFunc(d.tree.listeners, func(l *listeners.Listener) bool { return !d.ownsListener(l) }))
}

// removeFloatingIPs runs before the load balancer goes, since an unmarked one is known only by its port.
func (d *diff) removeFloatingIPs(ctx context.Context) error {
	own, err := d.ownFloatingIPs(ctx)
	if err != nil {
		return err
	}
	stays := d.lb != nil && !d.isLastUser()
	if d.lb != nil && !stays && !d.owner {
		// The last guest clears up what the owner had to leave.
		ip, err := d.floatingIPOn(ctx, d.lb)
		if err != nil {
			return err
		}
		if ip != nil && (d.madeByController(ip) || d.in.IsThisCluster(markOf(ip.Tags).Cluster)) {
			own = append(own, ip)
		}
	}
	for _, ip := range own {
		if !d.keepsFloatingIP() && (!stays || ip.PortID == "") {
			d.deleteFloatingIP(loadbalancers.Prepare, ip)
		} else if taggable, err := d.neutron.supports(ctx, "standard-attr-tag"); err != nil {
			return err
		} else if d.keepsFloatingIP() && taggable {
			d.Do(loadbalancers.Prepare, "hand over floating IP "+ip.FloatingIP, func(ctx context.Context) error {
				return d.tagFloatingIP(ctx, ip, withTags(unmarked(ip.Tags), tagKept))
			})
		}
	}
	return nil
}

func (d *diff) deleteBalancer() {
	cascade := d.cfg.LoadBalancer.CascadeDelete || d.lb.ProvisioningStatus == statusError
	if !cascade {
		d.removeChildren(func(*listeners.Listener) bool { return false })
	}
	d.change(loadbalancers.Finish, fmt.Sprintf("delete load balancer %q", d.lb.Name), func(ctx context.Context, client *gophercloud.ServiceClient) error {
		return unlessGone(octavialbs.Delete(ctx, client, d.lb.ID, octavialbs.DeleteOpts{Cascade: cascade}).Err)
	})
}

// leaveBalancer takes the Service's part out of a load balancer that stays. The cluster's mark stays for the other users.
func (d *diff) leaveBalancer() {
	d.removeChildren(func(*listeners.Listener) bool { return false })
	tags := slices.DeleteFunc(slices.Clone(d.lb.Tags), func(tag string) bool { return d.isOwnTag(tag) || tag == tagService+string(d.in.Service.UID) })
	if len(tags) < len(d.lb.Tags) {
		d.retag(loadbalancers.Finish, "take the Service's tags off it", tags)
	}
}
