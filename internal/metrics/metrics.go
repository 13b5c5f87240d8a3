// Package metrics declares the metrics that mean the same on every cloud.
//
// The gauges are vectors even without labels: a vector has no series until it
// is set, so a standby replica or a cloud without a budget reports no false zero.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/component-base/metrics/legacyregistry"
)

var declare = promauto.With(legacyregistry.Registerer())

// The metrics; docs/operations.md describes them for users.
var (
	cloudRequests = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "causeway_cloud_requests_total",
		Help: "Calls to the cloud's API that got a reply.",
	}, []string{"method", "code"})
	BudgetRemaining = declare.NewGaugeVec(prometheus.GaugeOpts{
		Name: "causeway_cloud_budget_remaining",
		Help: "Calls left under the cloud's rate limit, as of its last reply.",
	}, nil)
	BudgetLimit = declare.NewGaugeVec(prometheus.GaugeOpts{
		Name: "causeway_cloud_budget_limit",
		Help: "Size of the cloud's rate limit, as of its last reply.",
	}, nil)
	Routes = declare.NewGaugeVec(prometheus.GaugeOpts{
		Name: "causeway_routes",
		Help: "Routes in the latest plan, by verdict.",
	}, []string{"verdict"})
	RouteHeadroom = declare.NewGaugeVec(prometheus.GaugeOpts{
		Name: "causeway_route_headroom",
		Help: "Routes that the table can still take. Absent if the limit is unknown.",
	}, nil)
	DeletionsWithheld = declare.NewCounterVec(prometheus.CounterOpts{
		Name: "causeway_deletions_withheld_total",
		Help: "Times that a safety rule stopped a deletion.",
	}, []string{"kind"})
	reconcileDuration = declare.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "causeway_reconcile_duration_seconds",
		Help:    "Time of one pass over a Node, the route table or a load balancer.",
		Buckets: prometheus.ExponentialBuckets(0.01, 3, 11),
	}, []string{"kind", "result"})
)

// The values of the label "kind".
const (
	KindNode         = "node"
	KindRoutes       = "routes"
	KindLoadBalancer = "loadbalancer"
)

func init() {
	// increase() cannot see the step that creates a series.
	for _, kind := range []string{KindNode, KindRoutes, KindLoadBalancer} {
		DeletionsWithheld.WithLabelValues(kind)
	}
}

// Reconciled records a pass that began at start.
func Reconciled(kind string, start time.Time, err error) {
	result := "success"
	if err != nil {
		result = "error"
	}
	reconcileDuration.WithLabelValues(kind, result).Observe(time.Since(start).Seconds())
}

// CountRequests counts the calls that pass through next.
func CountRequests(next http.RoundTripper) http.RoundTripper {
	return promhttp.InstrumentRoundTripperCounter(cloudRequests, next)
}
