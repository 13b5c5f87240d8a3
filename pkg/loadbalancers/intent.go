package loadbalancers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
)

const (
	annotationPrefix = "causeway/"
	// annotationAcceptOpen lets a load balancer be created although the cloud cannot enforce its source ranges.
	annotationAcceptOpen = annotationPrefix + "accept-unenforced-source-ranges"
	// AnnotationOwned is written by a provider that records a load balancer's ID on its Service. Its
	// value, "SERVICE-UID/ID", tells that record from an ID that the user gave or copied.
	AnnotationOwned = annotationPrefix + "owned-load-balancer"

	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
)

// Intent is a Service and the cluster around it.
type Intent struct {
	Service *v1.Service
	// Nodes may be targets, before any selector. The Ready ones come first, then by name.
	// In a removal they are all of the cluster's, without servers, as evidence of ownership.
	Nodes []Node
	Owners
}

// Node is a possible target.
type Node struct {
	*v1.Node
	// ServerID is empty for a Node that is not initialised, or not of this cloud.
	ServerID string
	// Server is nil if it is not known. Such a Node stays a target, but should not become one.
	Server *instances.Server
}

// Select returns the Nodes that match.
func (in *Intent) Select(selector labels.Selector) []Node {
	return slices.DeleteFunc(slices.Clone(in.Nodes), func(node Node) bool { return !selector.Matches(labels.Set(node.Labels)) })
}

// ShowsAddress reports whether the Service's status has one of the addresses.
func (in *Intent) ShowsAddress(addresses ...string) bool {
	return slices.ContainsFunc(in.Service.Status.LoadBalancer.Ingress, func(ingress v1.LoadBalancerIngress) bool {
		return ingress.IP != "" && slices.Contains(addresses, ingress.IP)
	})
}

// SourceRanges returns the clients that may connect, or nil for everyone.
func (in *Intent) SourceRanges() ([]netip.Prefix, error) {
	key, text := "spec.loadBalancerSourceRanges", strings.Join(in.Service.Spec.LoadBalancerSourceRanges, ",")
	if text == "" {
		key = v1.AnnotationLoadBalancerSourceRangesKey
		text = in.Service.Annotations[key]
	}
	ranges, err := values.List(values.Prefix)(text)
	if err != nil {
		return nil, InvalidSettings(fmt.Errorf("%s=%q: %w", key, text, err))
	}
	return ranges, nil
}

// CannotRestrict applies the rule for source ranges that the cloud cannot enforce: a
// load balancer that exists keeps running with a warning, and a new one needs consent.
func (in *Intent) CannotRestrict(plan *Plan, ranges []netip.Prefix, why string) error {
	if len(ranges) == 0 || slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Bits() == 0 && r.Addr().Is4() }) {
		return nil
	}
	settings := values.FromMap(in.Service.Annotations)
	accepted := values.Get(settings, annotationAcceptOpen, values.Bool, false)
	if err := settings.Err(); err != nil || accepted {
		return InvalidSettings(err)
	}
	warning := cloudapi.Warnf("LoadBalancerSourceRangesIgnored",
		"loadBalancerSourceRanges=%v cannot be enforced: %s. Remove the ranges, or accept a load balancer that is open to all with the annotation %s=true.",
		ranges, why, annotationAcceptOpen)
	if plan.Balancer == nil {
		return warning
	}
	plan.Warnings = append(plan.Warnings, warning)
	return nil
}

// InvalidSettings turns the problems found in a Service's settings into its refusal. It returns nil for nil.
func InvalidSettings(problems error) error {
	if problems == nil {
		return nil
	}
	return cloudapi.Warnf("InvalidLoadBalancerSetting", "The load balancer is left as it is until this is corrected: %s.",
		strings.ReplaceAll(problems.Error(), "\n", "; "))
}

// UnknownAnnotations warns of each annotation under prefix that is not among the known keys.
func (in *Intent) UnknownAnnotations(prefix string, known []string) []*cloudapi.Warning {
	names := make([]string, len(known))
	for i, key := range known {
		names[i] = strings.TrimPrefix(key, prefix)
	}
	var warnings []*cloudapi.Warning
	for _, key := range slices.Sorted(maps.Keys(in.Service.Annotations)) {
		if name, ours := strings.CutPrefix(key, prefix); ours && !slices.Contains(names, name) {
			warnings = append(warnings, cloudapi.Warnf("UnknownAnnotation", "The annotation %s=%q is unknown and has no effect. Correct or remove it.%s",
				key, in.Service.Annotations[key], values.Suggest(name, names)))
		}
	}
	return warnings
}

// Wants reports whether the Service asks this controller for a load balancer.
func Wants(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil && service.DeletionTimestamp == nil
}

// eligible is the stock service controller's rule. Readiness is left to the health checks.
func eligible(node *v1.Node) bool {
	if text, labelled := node.Labels[v1.LabelNodeExcludeBalancers]; labelled {
		if excluded, err := strconv.ParseBool(text); excluded || err != nil {
			return false
		}
	}
	return node.DeletionTimestamp == nil && !kube.Tainted(node, autoscalerTaint)
}

// candidates returns the eligible Nodes with their servers as they were at or after since.
func candidates(ctx context.Context, all []*v1.Node, servers *instances.Directory, since time.Time) ([]Node, error) {
	var nodes []Node
	var identified []*v1.Node
	for _, node := range all {
		if id := servers.ServerID(node); eligible(node) && id != "" {
			identified = append(identified, node)
		} else if eligible(node) {
			nodes = append(nodes, Node{Node: node})
		}
	}
	for i, found := range servers.FindAll(ctx, identified, since) {
		if errors.Is(found.Err, cloudapi.ErrUnavailable) || errors.Is(found.Err, cloudapi.ErrYielded) {
			return nil, found.Err
		}
		nodes = append(nodes, Node{Node: identified[i], ServerID: servers.ServerID(identified[i]), Server: found.Server})
	}
	notReady := func(node Node) int {
		if kube.Ready(node.Node) {
			return 0
		}
		return 1
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Or(notReady(a)-notReady(b), cmp.Compare(a.Name, b.Name)) })
	return nodes, nil
}
