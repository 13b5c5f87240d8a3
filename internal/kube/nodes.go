// Package kube answers the questions about Nodes that several controllers ask.
package kube

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	cloudproviderapi "k8s.io/cloud-provider/api"
	nodeutil "k8s.io/component-helpers/node/util"
)

// Nodes lists the cached Nodes.
func Nodes(lister corelisters.NodeLister) []*v1.Node {
	nodes, _ := lister.List(labels.Everything()) // Listing a cache cannot fail.
	return nodes
}

// Condition returns the status of a Node's condition, or "" if it has none.
func Condition(node *v1.Node, kind v1.NodeConditionType) v1.ConditionStatus {
	if _, condition := nodeutil.GetNodeCondition(&node.Status, kind); condition != nil {
		return condition.Status
	}
	return ""
}

// Ready reports whether the Node is Ready.
func Ready(node *v1.Node) bool { return Condition(node, v1.NodeReady) == v1.ConditionTrue }

// Tainted reports whether the Node has a taint with this key.
func Tainted(node *v1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == key })
}

// Uninitialized reports whether the Node still waits for a cloud provider.
func Uninitialized(node *v1.Node) bool {
	return Tainted(node, cloudproviderapi.TaintExternalCloudProvider)
}

// Addresses returns the Node's IP addresses of one type, in order.
func Addresses(node *v1.Node, kind v1.NodeAddressType) []netip.Addr {
	var addrs []netip.Addr
	for _, address := range node.Status.Addresses {
		if addr, err := netip.ParseAddr(address.Address); err == nil && address.Type == kind {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// OnNodeChange calls changed for every Node that is updated, added after the
// first listing (before is nil) or deleted (after is nil).
func OnNodeChange(informer cache.SharedInformer, changed func(before, after *v1.Node)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(obj any, initial bool) {
			if !initial {
				changed(nil, obj.(*v1.Node))
			}
		},
		UpdateFunc: func(before, after any) { changed(before.(*v1.Node), after.(*v1.Node)) },
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			changed(obj.(*v1.Node), nil)
		},
	})
	return err
}
