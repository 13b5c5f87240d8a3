package instances

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/internal/kube"
)

var errReappeared = errors.New("the server was missing, but is there again")

// ConfirmGone returns nil only if the server that [Directory.Find] last missed is proven gone.
//
// To another project's credentials every server looks deleted. So the proof is
// a miss, then a sight of another of the cluster's servers, then a second miss:
// a change of credentials at any point between them spoils one of the three.
func (d *Directory) ConfirmGone(ctx context.Context, node *v1.Node) error {
	k, err := d.keyOf(node)
	if err != nil {
		return err
	}
	r := d.record(k)
	matches, missedAt := r.matches.Latest()
	if len(matches) > 0 || missedAt.IsZero() {
		return errReappeared
	}
	_, err = r.proof.Get(ctx, missedAt, func(ctx context.Context) (bool, error) {
		if err := d.checkSight(ctx, missedAt); err != nil {
			return false, err
		}
		began := time.Now()
		matches, err := d.fetch(ctx, k)
		if err == nil && len(matches) > 0 {
			r.matches.Put(matches, began)
			return false, errReappeared
		}
		return err == nil, err
	})
	return err
}

// CheckSight returns [ErrBlind] if Nodes should have servers in this cloud and the
// credentials find none of them. It accepts whatever was seen before.
func (d *Directory) CheckSight(ctx context.Context) error {
	nodes := d.identifiedNodes()
	if len(nodes) == 0 {
		return d.checkSightByName(ctx)
	}
	if d.witness(nodes, time.Time{}) != nil {
		return nil
	}
	return d.checkSight(ctx, time.Now())
}

// checkSightByName is for a new cluster, whose Nodes have no provider IDs yet.
func (d *Directory) checkSightByName(ctx context.Context) (err error) {
	for _, found := range d.FindAll(ctx, d.nodes(), time.Now().Add(-joinRetryGap)) {
		switch {
		case found.Err == nil, errors.Is(found.Err, errAmbiguous):
			return nil
		case errors.Is(found.Err, ErrNotFound):
			err = cmp.Or(err, ErrBlind)
		case !errors.Is(found.Err, ErrNotOurs):
			err = found.Err
		}
	}
	return err
}

func (d *Directory) checkSight(ctx context.Context, since time.Time) error {
	_, err := d.sight.Get(ctx, since, func(ctx context.Context) (bool, error) {
		nodes, began := d.identifiedNodes(), time.Now()
		if witness := d.witness(nodes, time.Time{}); witness != nil {
			err := d.readOne(ctx, key{id: d.ServerID(witness)}, began).Err
			if !errors.Is(err, ErrNotFound) {
				return err == nil, err
			}
		}
		if err := d.list(ctx, Query{}, began); err != nil {
			return false, err
		}
		if d.witness(nodes, began) == nil {
			return false, ErrBlind
		}
		return true, nil
	})
	return err
}

func (d *Directory) identifiedNodes() []*v1.Node {
	return slices.DeleteFunc(slices.Clone(d.nodes()), func(node *v1.Node) bool { return d.ServerID(node) == "" })
}

// witness picks a Node whose server was seen at or after since. A Ready one is
// the most likely to be there still.
func (d *Directory) witness(nodes []*v1.Node, since time.Time) *v1.Node {
	var witness *v1.Node
	for _, node := range nodes {
		if server, at := d.latest(node); server != nil && !at.Before(since) {
			if witness = node; kube.Ready(node) {
				break
			}
		}
	}
	return witness
}
