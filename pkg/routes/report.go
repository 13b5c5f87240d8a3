package routes

import (
	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/internal/events"
	"github.com/causeway-ccm/causeway/internal/metrics"
)

// report turns a plan into events and metrics.
func (r *Reconciler) report(plan *Plan) {
	for _, finding := range plan.Findings {
		// It is a fact about the cloud that no one can mend, so it is not repeated.
		if finding.Reason != reasonIPv6NotRouted || r.memory.firstIPv6Notice() {
			r.events.Warn(plan.referTo(finding.Node), finding.Warning)
		}
	}
	for _, verdict := range []Verdict{Keep, Create, Replace, Delete, NotOurs, Blocked} {
		metrics.Routes.WithLabelValues(string(verdict)).Set(float64(plan.Count(verdict)))
	}
	for _, d := range plan.Decisions {
		if d.withheld {
			metrics.DeletionsWithheld.WithLabelValues(metrics.KindRoutes).Inc()
		}
	}
	if headroom, known := plan.Headroom(); known {
		metrics.RouteHeadroom.WithLabelValues().Set(float64(headroom))
	} else {
		metrics.RouteHeadroom.Reset()
	}
}

func (p *Plan) referTo(node string) v1.ObjectReference {
	for _, c := range p.claims {
		if c.node == node {
			return events.Node(c.node, c.nodeUID)
		}
	}
	return events.Cluster()
}
