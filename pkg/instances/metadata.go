package instances

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/causeway-ccm/causeway/internal/events"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/internal/metrics"
	"github.com/causeway-ccm/causeway/internal/shared"
	"github.com/causeway-ccm/causeway/internal/values"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

const (
	// joinPatience is how long one try at a new Node waits out an outage.
	joinPatience = 10 * time.Minute
	// joinRetryGap absorbs the node controller's first retries, which are milliseconds apart.
	joinRetryGap = time.Second
	// Addresses of settled Nodes are read again just under the node controller's
	// default period, or less often where that would take more than a call a minute.
	refreshAge     = 4 * time.Minute
	refreshPerCall = time.Minute
)

// Instances answers the stock node and node-lifecycle controllers.
type Instances struct {
	directory *Directory
	events    *events.Recorder

	mu     sync.Mutex
	states map[types.UID]nodeState
}

type nodeState struct {
	notReadySince time.Time
	firstJoinTry  time.Time
	blindAt       time.Time
}

var _ cloudprovider.InstancesV2 = (*Instances)(nil)

// New returns the InstancesV2 of a Directory. Pass it the Nodes' changes through [Instances.NodeChanged].
func New(directory *Directory, recorder *events.Recorder) *Instances {
	return &Instances{directory: directory, events: recorder, states: map[types.UID]nodeState{}}
}

// NodeChanged forgets a Node's troubles once it recovers or is deleted (after is nil).
func (i *Instances) NodeChanged(before, after *v1.Node) {
	if before != nil && (after == nil || before.UID != after.UID || kube.Ready(after) && !kube.Ready(before)) {
		i.mu.Lock()
		defer i.mu.Unlock()
		delete(i.states, before.UID)
	}
}

func (i *Instances) update(node *v1.Node, change func(*nodeState)) nodeState {
	i.mu.Lock()
	defer i.mu.Unlock()
	state := i.states[node.UID]
	change(&state)
	i.states[node.UID] = state
	return state
}

// InstanceMetadata describes the Node's server.
func (i *Instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	find := i.findSettled
	if kube.Uninitialized(node) {
		find = i.findJoining
	}
	server, err := find(ctx, node)
	if !kube.Uninitialized(node) && (errors.Is(err, ErrNotOurs) || errors.Is(err, cloudapi.ErrYielded)) {
		// No addresses means "leave the Node's as they are".
		return &cloudprovider.InstanceMetadata{}, nil
	}
	for _, warning := range Diagnose(node, Found{server, err}) {
		i.events.Warn(events.Node(node.Name, node.UID), warning)
	}
	if err != nil {
		return nil, err
	}
	addresses, _ := addressesFor(node, server)
	return &cloudprovider.InstanceMetadata{
		ProviderID:       server.ProviderID,
		InstanceType:     server.Type,
		NodeAddresses:    addresses,
		Zone:             server.Zone,
		Region:           server.Region,
		AdditionalLabels: server.Labels,
	}, nil
}

// findJoining accepts no read from before the Node appeared. A provider ID cannot be
// corrected later, and an older answer could name a deleted server that had the same name.
func (i *Instances) findJoining(ctx context.Context, node *v1.Node) (server *Server, err error) {
	start := time.Now()
	since := i.update(node, func(state *nodeState) {
		state.firstJoinTry = cmp.Or(state.firstJoinTry, start)
	}).firstJoinTry
	if recent := start.Add(-joinRetryGap); recent.After(since) {
		since = recent
	}
	err = shared.Outlast(ctx, joinPatience, func() error {
		server, err = i.directory.Find(ctx, node, since)
		return err
	})
	metrics.Reconciled(metrics.KindNode, start, err)
	return server, err
}

func (i *Instances) findSettled(ctx context.Context, node *v1.Node) (*Server, error) {
	d := i.directory
	if _, err := d.keyOf(node); err != nil {
		return nil, err
	}
	ctx = cloudapi.Background(ctx)
	calls, _ := d.listings[Query{}].Latest()
	since := time.Now().Add(-max(refreshAge, time.Duration(calls)*refreshPerCall))
	if _, at := d.latest(node); at.Before(since) {
		// The node controller is about to ask for all the others too.
		d.FindAll(ctx, d.identifiedNodes(), since)
		d.forgetUnused()
	}
	return d.Find(ctx, node, since)
}

// Diagnose says what is wrong between a Node and the server found for it.
func Diagnose(node *v1.Node, found Found) []*cloudapi.Warning {
	switch {
	case errors.Is(found.Err, ErrNotOurs) && kube.Uninitialized(node):
		return []*cloudapi.Warning{cloudapi.Warnf("UnknownProviderIDPrefix",
			"spec.providerID=%q names no server of this cloud, so Causeway does not initialise the Node. "+
				"Correct the kubelet's --provider-id, or run it without --cloud-provider=external.", node.Spec.ProviderID)}
	case errors.Is(found.Err, ErrNotFound) && node.Spec.ProviderID == "":
		return []*cloudapi.Warning{cloudapi.Warnf("ServerNotFound",
			"No server is named %q. Give the Node its server's name, or start the kubelet with --provider-id.", node.Name)}
	case errors.Is(found.Err, ErrNotFound):
		return []*cloudapi.Warning{cloudapi.Warnf("ServerNotFound",
			"No server has spec.providerID=%q. Delete the Node if its server is gone; else check the credentials' project.", node.Spec.ProviderID)}
	case errors.Is(found.Err, errAmbiguous):
		return []*cloudapi.Warning{cloudapi.Warnf("InstanceLookupFailed",
			"Several servers are named %q. Rename the others, or start the kubelet with --provider-id.", node.Name)}
	case found.Err != nil:
		return nil
	}
	warnings := slices.Clone(found.Server.Warnings)
	_, unowned := addressesFor(node, found.Server)
	for _, addr := range unowned {
		warnings = append(warnings, cloudapi.Warnf("MisconfiguredInternalIP",
			"--node-ip=%s is no address of server %s. Assign it to the server, or give the kubelet one that it has.", addr, found.Server.Name))
	}
	return warnings
}

// addressesFor adds the kubelet's --node-ip to the usual addresses if the server
// owns it, because the node controller accepts only what is reported.
func addressesFor(node *v1.Node, server *Server) (addresses []v1.NodeAddress, unowned []netip.Addr) {
	addresses = slices.Clone(server.Addresses)
	// The node controller itself refuses an annotation that cannot be parsed.
	nodeIPs, _ := values.List(values.Addr)(node.Annotations[cloudproviderapi.AnnotationAlphaProvidedIPAddr])
	for _, addr := range nodeIPs {
		if slices.ContainsFunc(addresses, func(a v1.NodeAddress) bool { return a.Address == addr.String() }) {
			continue
		}
		owner := slices.IndexFunc(server.Owned, func(r Range) bool { return r.Prefix.Contains(addr) })
		if owner < 0 {
			unowned = append(unowned, addr)
			continue
		}
		addresses = append(addresses, v1.NodeAddress{Type: server.Owned[owner].Type, Address: addr.String()})
	}
	return addresses, unowned
}
