package openstack

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
)

const (
	// namePrefix begins the name of every load balancer that a controller made, and the tag of each Service that uses one.
	namePrefix = "kube_service_"
	// tagCluster is spelt as proposed for OCCM.
	tagCluster = "kube_cluster_id_"
	// tagService has no slash, which Neutron's tags do not allow.
	tagService = "causeway_service_uid_"
	// tagDefaults marks a load balancer that gets Causeway's defaults where they differ from
	// OCCM's: one that Causeway made, or an adopted one at a time when they changed nothing.
	tagDefaults = "causeway_defaults"
)

func cut255(name string) string { return name[:min(len(name), 255)] }

func (b *balancers) nameOf(service *v1.Service) string {
	return cut255(namePrefix + b.clusterName + "_" + service.Namespace + "_" + service.Name)
}

func markOf(tags []string) (mark loadbalancers.Mark) {
	for _, tag := range tags {
		if cluster, ok := strings.CutPrefix(tag, tagCluster); ok {
			mark.Cluster = cluster
		} else if uid, ok := strings.CutPrefix(tag, tagService); ok {
			mark.ServiceUID = uid
		}
	}
	return mark
}

func unmarked(tags []string) []string {
	return slices.DeleteFunc(append([]string{}, tags...), func(tag string) bool { return markOf([]string{tag}) != loadbalancers.Mark{} })
}

func marked(tags []string, mark loadbalancers.Mark) []string {
	return append(unmarked(tags), tagCluster+mark.Cluster, tagService+mark.ServiceUID)
}

// withTags adds the tags that are missing.
func withTags(tags []string, more ...string) []string {
	tags = append([]string{}, tags...)
	for _, tag := range more {
		if !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	return tags
}

// askedID returns the load balancer that the Service's annotation names, and whether
// Causeway wrote that for this very Service. What it wrote for another came with a
// copy of the manifest, and asks for nothing.
func askedID(service *v1.Service) (id string, recorded bool) {
	id = values.Trim(service.Annotations[annotationID])
	uid, ownedID, _ := strings.Cut(service.Annotations[loadbalancers.AnnotationOwned], "/")
	if id != "" && id == ownedID && uid != string(service.UID) {
		return "", false
	}
	return id, id != "" && id == ownedID
}

// find sets the Service's load balancer, if it has one, and whether it is the owner or a guest.
func (d *diff) find(ctx context.Context) error {
	all, err := d.octavia.all(ctx, d.since)
	if err != nil {
		return err
	}
	id, recorded := askedID(d.in.Service)
	if i := slices.IndexFunc(all, func(lb *balancer) bool { return d.in.Owns(markOf(lb.Tags)) }); i >= 0 {
		if id != "" && !recorded && id != all[i].ID {
			d.Warnf("LoadBalancerIDIgnored", "%s=%s is replaced: this Service already owns load balancer %s. To move it, create the Service anew with that annotation.", annotationID, id, all[i].ID)
		}
		d.lb, d.owner = all[i], true
		return nil
	}
	if id != "" {
		if d.lb, err = d.octavia.byID(ctx, id, d.since); err != nil {
			return err
		}
		if d.lb != nil {
			return d.claimByID(ctx)
		}
		if !recorded {
			d.missingID = id
		}
	}
	return d.findByName(ctx, all)
}

// findByName needs evidence, because clusters with the default name give their load balancers the same names.
func (d *diff) findByName(ctx context.Context, all []*balancer) error {
	for _, lb := range all {
		if lb.Name != d.name && lb.Name != cloudprovider.DefaultLoadBalancerName(d.in.Service) || lb.ProvisioningStatus == statusPendingDelete {
			continue
		}
		ours, _, err := d.evidence(ctx, lb)
		if err != nil {
			return err
		}
		if d.in.MayAdopt(summarize(lb), !ours && lb.Name == d.name, "") == nil {
			d.lb, d.owner = lb, true
			return nil
		}
	}
	return nil
}

func (d *diff) claimByID(ctx context.Context) error {
	lb, service := d.lb, d.in.Service
	ours, others, err := d.evidence(ctx, lb)
	if err != nil {
		return err
	}
	wayOut := "Remove the annotation " + annotationID + " to get a load balancer of its own."
	// The name has another cluster part after --cluster-name was changed.
	renamed := ours && strings.HasPrefix(lb.Name, namePrefix) && strings.HasSuffix(lb.Name, "_"+service.Namespace+"_"+service.Name)
	if d.owner = lb.Name == d.name || lb.Name == cloudprovider.DefaultLoadBalancerName(service) || renamed; d.owner {
		return d.in.MayAdopt(summarize(lb), others && !ours, wayOut)
	}
	if slices.Contains(lb.Tags, d.name) {
		return nil
	}
	if cluster := markOf(lb.Tags).Cluster; cluster != "" && !d.in.IsThisCluster(cluster) {
		return d.in.MayAdopt(summarize(lb), true, wayOut)
	}
	if users := len(d.otherUsers()); users >= d.cfg.LoadBalancer.MaxShared {
		return cloudapi.Warnf("LoadBalancerShareLimit", "Load balancer %s already serves %d Services, and max-shared-lb=%d. Raise that in cloud.conf. %s",
			lb.ID, users, d.cfg.LoadBalancer.MaxShared, wayOut)
	}
	return nil
}

// evidence says whether an unmarked load balancer serves this Service, and whether it serves anything.
func (d *diff) evidence(ctx context.Context, lb *balancer) (ours, anything bool, err error) {
	if markOf(lb.Tags).Cluster != "" {
		return d.in.IsThisCluster(markOf(lb.Tags).Cluster), true, nil
	}
	t, err := d.octavia.tree(ctx, lb, d.since)
	if err != nil {
		return false, false, err
	}
	// A private address may be the same in another cluster's network, so the node port must match too.
	for _, members := range t.members {
		anything = anything || len(members) > 0
		ours = ours || slices.ContainsFunc(members, d.isOurMember)
	}
	attached, err := d.floatingIPOn(ctx, lb)
	return ours || attached != nil && d.in.ShowsAddress(attached.FloatingIP), anything, err
}

func (d *diff) isOurMember(member pools.Member) bool {
	return slices.ContainsFunc(d.in.Service.Spec.Ports, func(port v1.ServicePort) bool { return int(port.NodePort) == member.ProtocolPort }) &&
		slices.ContainsFunc(d.in.Nodes, func(node loadbalancers.Node) bool {
			return slices.ContainsFunc(node.Status.Addresses, func(address v1.NodeAddress) bool { return address.Address == member.Address })
		})
}

// isOwnTag reports whether the tag stands for this Service on its load balancer.
func (d *diff) isOwnTag(tag string) bool { return tag == d.name || d.owner && tag == d.lb.Name }

// otherUsers returns the tags of the other Services on the load balancer.
func (d *diff) otherUsers() []string {
	return slices.DeleteFunc(slices.Clone(d.lb.Tags), func(tag string) bool { return !strings.HasPrefix(tag, namePrefix) || d.isOwnTag(tag) })
}

// ownsListener follows OCCM: a listener is the Service's if tagged so, or untagged on a load balancer that it owns.
func (d *diff) ownsListener(listener *listeners.Listener) bool {
	return slices.ContainsFunc(listener.Tags, d.isOwnTag) || d.owner && len(listener.Tags) == 0
}

// ownsPool is true for the pools of the Service's listeners, and for those that it made and no listener uses.
func (d *diff) ownsPool(pool *pools.Pool) bool {
	users := d.usersOf(pool)
	if len(users) == 0 {
		var index int
		_, err := fmt.Sscanf(pool.Name, "pool_%d_", &index)
		return err == nil && pool.Name == d.childName("pool", index)
	}
	return !slices.ContainsFunc(users, func(l *listeners.Listener) bool { return !d.ownsListener(l) || l.DefaultPoolID != pool.ID })
}

// usersOf returns the listeners that send to the pool, by default or through an L7 policy.
func (d *diff) usersOf(pool *pools.Pool) []*listeners.Listener {
	return slices.DeleteFunc(slices.Clone(d.tree.listeners), func(l *listeners.Listener) bool {
		return l.DefaultPoolID != pool.ID && !slices.Contains(pool.Listeners, pools.ListenerID{ID: l.ID})
	})
}

func (d *diff) childName(kind string, index int) string {
	return cut255(fmt.Sprintf("%s_%d_%s", kind, index, d.name))
}
