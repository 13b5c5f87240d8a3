package instances

import (
	"cmp"
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/internal/events"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/internal/metrics"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// The lifecycle controller asks about every NotReady Node every few seconds.
// A deletion usually shows at once, so the server is read each time at first,
// and then at gaps that double.
const (
	watchCloselyFor = 12 * time.Second
	longestRecheck  = time.Minute
)

// InstanceExists returns false only for a server that is proven gone: the Node is deleted on that answer.
func (i *Instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	since, routine := i.recheck(node)
	if routine {
		ctx = cloudapi.Background(ctx)
	}
	_, err := i.directory.Find(ctx, node, since)
	if errors.Is(err, ErrNotOurs) || errors.Is(err, cloudapi.ErrYielded) {
		return true, nil
	}
	if !errors.Is(err, ErrNotFound) {
		return true, err
	}
	// A name can miss because it is misspelt. That is no reason to delete a Node whose kubelet still reports.
	if node.Spec.ProviderID == "" && kube.Condition(node, v1.NodeReady) != v1.ConditionUnknown {
		return true, nil
	}
	if err = i.confirmGone(ctx, node); err != nil {
		return true, err
	}
	return false, nil
}

func (i *Instances) confirmGone(ctx context.Context, node *v1.Node) error {
	if i.recentlyBlind(node) {
		return ErrBlind
	}
	err := i.directory.ConfirmGone(ctx, node)
	if errors.Is(err, ErrBlind) {
		i.update(node, func(state *nodeState) { state.blindAt = time.Now() })
		metrics.DeletionsWithheld.WithLabelValues(metrics.KindNode).Inc()
		i.events.Warn(events.Node(node.Name, node.UID), cloudapi.Warnf("DeletionWithheld",
			"The server of Node %s is not found, but neither is any other of this cluster, so the Node stays. "+
				"Check that the credentials are for the right project; if the server is really gone, delete the Node.", node.Name))
	}
	return err
}

// recentlyBlind keeps a proof that failed from being tried again before the server is read again.
func (i *Instances) recentlyBlind(node *v1.Node) bool {
	_, readAt := i.directory.latest(node)
	return i.update(node, func(*nodeState) {}).blindAt.After(readAt)
}

// InstanceShutdown reports whether the server is stopped, from the read that InstanceExists just made.
func (i *Instances) InstanceShutdown(_ context.Context, node *v1.Node) (bool, error) {
	server, _ := i.directory.latest(node)
	return server != nil && server.Stopped, nil
}

// recheck says how recent a read of a NotReady Node's server must be, and whether it is mere routine by now.
func (i *Instances) recheck(node *v1.Node) (since time.Time, routine bool) {
	now := time.Now()
	notReadySince := i.update(node, func(state *nodeState) {
		state.notReadySince = cmp.Or(state.notReadySince, now)
	}).notReadySince
	age := now.Sub(notReadySince)
	// A Node that went NotReady during an outage has not had its first read.
	_, readAt := i.directory.latest(node)
	if age < watchCloselyFor || readAt.Before(notReadySince) {
		return now.Add(-min(age/2, time.Second)), false
	}
	return now.Add(-min(age/2, longestRecheck)), true
}
