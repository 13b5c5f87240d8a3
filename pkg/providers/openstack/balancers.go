package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	octavialbs "github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

const providerOVN = "ovn"

type balancers struct {
	octavia     *octavia
	neutron     *neutron
	cfg         *config
	clusterName string
}

// diff plans for one Service. It reads through the shared listings, and writes only in steps.
type diff struct {
	*loadbalancers.Plan
	*balancers
	in    *loadbalancers.Intent
	since time.Time
	// name is the load balancer's if the Service made it, and the Service's tag on any.
	name string

	lb    *balancer
	owner bool
	// missingID is a load balancer that the annotation names and that is gone.
	missingID string
	tree      *tree

	// The rest is unset in a removal.
	opts  *options
	minor int
	// ports can have a listener.
	ports []servicePort
	// targets are the members' addresses, with their names.
	targets []target
	// allowed is the clients that may connect.
	allowed        []netip.Prefix
	memberSubnetID string
	// keepsOCCMDefault is set where an adopted load balancer is spared a default of ours.
	keepsOCCMDefault bool
}

// servicePort remembers a port's place in the Service, which goes into names.
type servicePort struct {
	v1.ServicePort
	index int
}

func (b *balancers) newDiff(in *loadbalancers.Intent, since time.Time) *diff {
	return &diff{Plan: &loadbalancers.Plan{Annotations: map[string]string{}}, balancers: b, in: in, since: since, name: b.nameOf(in.Service)}
}

func (b *balancers) Name(service *v1.Service) string {
	id, _ := askedID(service)
	return cmp.Or(id, b.nameOf(service))
}

func (b *balancers) List(ctx context.Context, since time.Time) ([]*loadbalancers.Balancer, error) {
	all, err := b.octavia.all(ctx, since)
	if err != nil {
		return nil, err
	}
	floating, err := b.neutron.floating.get(ctx, since)
	var summaries []*loadbalancers.Balancer
	for _, lb := range all {
		summary := summarize(lb)
		for _, ip := range where(floating, func(ip *floatingips.FloatingIP) bool { return ip.PortID == lb.VipPortID }) {
			summary.Addresses = slices.Insert(summary.Addresses, 0, ip.FloatingIP)
		}
		// Only its members tell whose an unmarked one is.
		if summary.ForService && summary.Mark.Cluster == "" && !pending(lb.ProvisioningStatus) {
			t, err := b.octavia.tree(ctx, lb, since)
			if err != nil {
				return nil, err
			}
			summary.Targets = t.addresses()
		}
		summaries = append(summaries, summary)
	}
	return summaries, err
}

func summarize(lb *balancer) *loadbalancers.Balancer {
	return &loadbalancers.Balancer{ID: lb.ID, Name: lb.Name, Mark: markOf(lb.Tags), ForService: strings.HasPrefix(lb.Name, namePrefix), Addresses: []string{lb.VipAddress}}
}

func (b *balancers) Plan(ctx context.Context, in *loadbalancers.Intent, since time.Time) (*loadbalancers.Plan, error) {
	d := b.newDiff(in, since)
	var err error
	if d.opts, err = readOptions(in.Service, b.cfg); err != nil {
		return nil, loadbalancers.InvalidSettings(err)
	}
	d.Warnings = in.UnknownAnnotations(annotationPrefix, d.opts.known)
	if err := d.find(ctx); err != nil {
		return nil, err
	}
	if d.lb != nil {
		d.Balancer = summarize(d.lb)
		if d.lb.ProvisioningStatus != statusActive {
			return d.Plan, d.recover()
		}
		if d.tree, err = d.octavia.tree(ctx, d.lb, since); err != nil {
			return nil, err
		}
	}
	if err := d.readService(ctx); err != nil {
		return nil, err
	}
	if d.lb == nil {
		// The group comes first, so that members can be reached from the start.
		return d.Plan, errors.Join(d.securityGroup(ctx), d.create(ctx))
	}
	d.reportStuckChildren()
	if err := errors.Join(d.securityGroup(ctx), d.listeners(), d.publish(ctx)); err != nil {
		return nil, err
	}
	d.tags()
	return d.Plan, nil
}

// recover plans for a load balancer that takes no changes.
func (d *diff) recover() error {
	lb := d.lb
	if lb.ProvisioningStatus != statusError {
		if time.Since(cmp.Or(lb.UpdatedAt, lb.CreatedAt)) > stuckAfter {
			d.Warnf("LoadBalancerStuck", "Load balancer %s has been %s for over %s, and takes no changes. Ask the cloud's operator to reset it.", lb.ID, lb.ProvisioningStatus, stuckAfter)
		}
		d.Do(loadbalancers.Prepare, "wait while it is "+lb.ProvisioningStatus, func(ctx context.Context) error { return d.octavia.await(ctx, lb.ID) })
		return nil
	}
	// Both controllers write the ID only once the load balancer has been ACTIVE.
	id, _ := askedID(d.in.Service)
	served := id == lb.ID || id == "" && len(d.in.Service.Status.LoadBalancer.Ingress) > 0
	if served || !d.in.Owns(markOf(lb.Tags)) || len(d.otherUsers()) > 0 {
		return cloudapi.Warnf("LoadBalancerInError", "Load balancer %s is in ERROR and takes no changes. It may still carry traffic, so it is left. "+
			"Ask the cloud's operator for a failover; or delete it, and it is built again on the same address.", lb.ID)
	}
	d.Warnf("LoadBalancerInError", "Load balancer %s went into ERROR before it ever served, so it is built again. If this repeats, ask the cloud's operator why.", lb.ID)
	d.deleteBalancer()
	return nil
}

func (d *diff) reportStuckChildren() {
	report := func(kind, id, status string) {
		if pending(status) || status == statusError {
			d.Warnf("LoadBalancerStuck", "The %s %s is %s although load balancer %s is ACTIVE. Ask the cloud's operator to reset it.", kind, id, status, d.lb.ID)
		}
	}
	targets := sets.New[string]()
	for _, listener := range d.tree.listeners {
		if !d.ownsListener(listener) {
			continue
		}
		d.Balancer.Ports = append(d.Balancer.Ports, fmt.Sprintf("%d/%s", listener.ProtocolPort, transport(listener.Protocol)))
		report("listener", listener.ID, listener.ProvisioningStatus)
		if pool := d.poolOf(listener); pool != nil {
			report("pool", pool.ID, pool.ProvisioningStatus)
			for _, member := range d.tree.members[pool.ID] {
				targets.Insert(member.Address)
				report("member", member.ID, member.ProvisioningStatus)
			}
			if monitor := d.tree.monitors[pool.ID]; monitor != nil {
				report("monitor", monitor.ID, monitor.ProvisioningStatus)
			}
		}
	}
	d.Balancer.Targets = sets.List(targets)
}

// change plans one write to the load balancer or a child of it.
func (d *diff) change(phase loadbalancers.Phase, description string, write func(context.Context, *gophercloud.ServiceClient) error) {
	d.Do(phase, description, func(ctx context.Context) error { return d.write(ctx, write) })
}

func (d *diff) write(ctx context.Context, write func(context.Context, *gophercloud.ServiceClient) error) error {
	return d.octavia.write(ctx, d.lb.ID, func(client *gophercloud.ServiceClient) error { return write(ctx, client) })
}

// tags marks the load balancer, before anything else is changed. A guest only adds its name.
func (d *diff) tags() {
	wanted := withTags(d.lb.Tags, d.opts.balancerTags...)
	if !slices.ContainsFunc(wanted, d.isOwnTag) {
		wanted = append(wanted, d.name)
	}
	if d.owner && !d.keepsOCCMDefault {
		wanted = withTags(wanted, tagDefaults)
	}
	if d.owner {
		wanted = marked(wanted, d.in.Mark())
	}
	if !sets.New(wanted...).Equal(sets.New(d.lb.Tags...)) {
		d.retag(loadbalancers.Prepare, "mark it as this Service's", wanted)
		d.Steps = slices.Concat(d.Steps[len(d.Steps)-1:], d.Steps[:len(d.Steps)-1])
	}
}

func (d *diff) retag(phase loadbalancers.Phase, description string, tags []string) {
	if len(tags) == 0 {
		tags = []string{""} // Octavia takes an empty list as "no change".
	}
	d.change(phase, description, func(ctx context.Context, client *gophercloud.ServiceClient) error {
		return octavialbs.Update(ctx, client, d.lb.ID, octavialbs.UpdateOpts{Tags: &tags}).Err
	})
}

// publish settles the Service's address, and says what the Service should show.
func (d *diff) publish(ctx context.Context) error {
	address, err := d.floatingIP(ctx)
	if address != d.lb.VipAddress {
		d.Balancer.Addresses = slices.Insert(d.Balancer.Addresses, 0, address)
	}
	d.Annotations[annotationID], d.Annotations[annotationAddress], d.Annotations[loadbalancers.AnnotationOwned] = d.lb.ID, address, ""
	if d.owner {
		d.Annotations[loadbalancers.AnnotationOwned] = string(d.in.Service.UID) + "/" + d.lb.ID
	}
	switch cfg := d.cfg.LoadBalancer; {
	case d.opts.hostname != "":
		d.Status = loadbalancers.Hostname(d.opts.hostname)
	case d.opts.proxy != "" && cfg.IngressHostname && !d.opts.ipv6:
		d.Status = loadbalancers.Hostname(address + "." + cfg.IngressHostnameSuffix)
	default:
		d.Status = loadbalancers.Ingress([]string{address}, d.opts.proxy != "")
	}
	return err
}
