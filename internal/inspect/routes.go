package inspect

import (
	"context"
	"errors"
	"net/netip"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/providers"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// ErrRoutesOff says that the controller manages no routes.
var ErrRoutesOff = errors.New("routes are off: they need --configure-cloud-routes, the route controller, and HCLOUD_NETWORK or router-id")

// Routes is the output of ccmctl routes.
type Routes struct {
	Table        string         `json:"table"`
	ClusterCIDRs []netip.Prefix `json:"clusterCIDRs"`
	Routes       []Route        `json:"routes"`
	// Headroom is null if the table's limit is unknown.
	Headroom *int                `json:"headroom"`
	Warnings []*cloudapi.Warning `json:"warnings"`
}

// Route is the verdict on one route.
type Route struct {
	Destination netip.Prefix   `json:"destination"`
	Gateway     netip.Addr     `json:"gateway,omitzero"`
	Node        string         `json:"node,omitempty"`
	Verdict     routes.Verdict `json:"verdict"`
	Reason      string         `json:"reason"`
}

// PlanRoutes returns the controller's plan, and the ranges that it was made for.
func (c *Cluster) PlanRoutes(ctx context.Context) (*routes.Plan, routes.ClusterCIDRs, error) {
	if c.Provider.Routes == nil || !c.ConfigureRoutes || !providers.RouteControllerEnabled(c.Controllers) {
		return nil, nil, ErrRoutesOff
	}
	cidrs, err := routes.ParseClusterCIDRs(c.ClusterCIDR)
	if err != nil {
		return nil, nil, err
	}
	plan, err := routes.NewReconciler(c.Provider.Routes, cidrs, c.Servers, c.Nodes, nil).Plan(ctx)
	return plan, cidrs, err
}

// Routes reports the plan for the route table.
func (c *Cluster) Routes(ctx context.Context) (*Routes, error) {
	plan, cidrs, err := c.PlanRoutes(ctx)
	if err != nil {
		return nil, err
	}
	report := &Routes{Table: plan.Table.Name, ClusterCIDRs: cidrs, Routes: []Route{}, Warnings: []*cloudapi.Warning{}}
	for _, d := range plan.Decisions {
		report.Routes = append(report.Routes, Route{d.Destination, d.Gateway, d.Node, d.Verdict, d.Reason})
		if d.Obstacle != nil && d.Verdict != routes.Blocked {
			report.Warnings = append(report.Warnings, d.Obstacle)
		}
	}
	for _, finding := range plan.Findings {
		report.Warnings = append(report.Warnings, finding.Warning)
	}
	if headroom, known := plan.Headroom(); known {
		report.Headroom = &headroom
	}
	return report, nil
}
