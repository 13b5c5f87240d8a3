package routes

import (
	"context"
	"net/netip"
	"testing"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/causeway-ccm/causeway/pkg/instances"
)

type recordingCloud struct {
	table   Table
	removed []Route
}

func (c *recordingCloud) Table(context.Context) (*Table, error) { return &c.table, nil }
func (*recordingCloud) Add(context.Context, []Route, Report)    {}
func (c *recordingCloud) Remove(_ context.Context, routes []Route, _ Report) {
	c.removed = append(c.removed, routes...)
}

// Each guard is tried alone, as if the one before it had failed.
func TestEveryGuardRefusesASupernet(t *testing.T) {
	supernet := Route{netip.MustParsePrefix("10.244.0.0/14"), netip.MustParseAddr("10.0.0.2")}
	cloud := &recordingCloud{table: Table{Routes: []Route{supernet}}}
	noNodes := func() []*v1.Node { return nil }
	r := NewReconciler(cloud, ClusterCIDRs{netip.MustParsePrefix("10.244.0.0/16")}, instances.NewDirectory(nil, noNodes), noNodes, nil)

	stock := r.Stock()
	if listed, err := stock.ListRoutes(t.Context(), ""); err != nil || len(listed) > 0 {
		t.Errorf("ListRoutes = %v, %v; want nothing", listed, err)
	}
	if stock.DeleteRoute(t.Context(), "", &cloudprovider.Route{Name: supernet.String(), DestinationCIDR: "10.244.0.0/14", Blackhole: true}) == nil {
		t.Error("DeleteRoute accepted it")
	}
	if r.Apply(t.Context(), &Plan{Table: &cloud.table, Decisions: []Decision{{Route: supernet, Verdict: Delete}}}, nil) == nil {
		t.Error("Apply accepted it")
	}
	if len(cloud.removed) > 0 {
		t.Errorf("removed %v", cloud.removed)
	}
}
