package loadbalancers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
)

// Orphans returns this cluster's load balancers that no Service uses. One that the
// peer made has no cluster's mark, and counts if it sends to one of the Nodes.
func (r *Reconciler) Orphans(ctx context.Context, since time.Time) ([]*Balancer, error) {
	owners, err := r.owners(ctx)
	if err != nil {
		return nil, err
	}
	all, err := r.cloud.List(ctx, since)
	if err != nil {
		return nil, fmt.Errorf("listing load balancers: %w", err)
	}
	askedFor, nodes := sets.New[string](), sets.New[string]()
	for _, service := range owners.Services() {
		if Wants(service) || servicehelpers.HasLBFinalizer(service) {
			askedFor.Insert(r.cloud.Name(service))
		}
	}
	for _, node := range r.nodes() {
		nodes.Insert(r.servers.ServerID(node))
		for _, address := range node.Status.Addresses {
			nodes.Insert(address.Address)
		}
	}
	return slices.DeleteFunc(all, func(b *Balancer) bool {
		ours := owners.IsThisCluster(b.Mark.Cluster) || b.Mark.Cluster == "" && b.ForService && nodes.HasAny(b.Targets...)
		return !ours || owners.Holder(b.Mark) != nil || askedFor.HasAny(b.ID, b.Name)
	}), nil
}
