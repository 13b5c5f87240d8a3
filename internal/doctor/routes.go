package doctor

import (
	"context"
	"errors"

	"github.com/causeway-ccm/causeway/internal/inspect"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// fewRoutes is the headroom below which the next scale-up may fail.
const fewRoutes = 5

func checkRoutes(ctx context.Context, report *Report, cluster *inspect.Cluster) {
	c := check{report, "routes"}
	plan, cidrs, err := cluster.PlanRoutes(ctx)
	if errors.Is(err, inspect.ErrRoutesOff) {
		c.passed("Routes are off, so the CNI must carry pod traffic between Nodes.")
		return
	} else if err != nil {
		c.say(Fault, "", "They cannot be planned. Correct this: %v", err)
		return
	}
	checkRanges(c, plan.Table, cidrs)
	onNode := func(name string) string {
		if name == "" {
			return ""
		}
		return "Node " + name
	}
	for _, finding := range plan.Findings {
		c.relay(onNode(finding.Node), finding.Warning)
	}
	for _, d := range plan.Decisions {
		if d.Obstacle != nil && d.Verdict != routes.Blocked {
			c.relay(onNode(d.Node), d.Obstacle)
		}
		if d.Verdict == routes.Delete || d.Verdict == routes.Replace {
			c.say(Warning, "route "+d.Destination.String(), "The controller would %s it: %s. If it is needed as it is, narrow --cluster-cidr first.", d.Verdict, d.Reason)
		}
	}
	if headroom, known := plan.Headroom(); known && headroom < fewRoutes {
		c.say(Warning, "", "At the default limit, %s has room for %d more routes. Remove unused ones, have the limit raised, or use an overlay.", plan.Table.Name, headroom)
	}
	c.passed("--cluster-cidr=%s fits the Nodes and %s; ccmctl routes shows the plan.", cidrs, plan.Table.Name)
	checkFilters(ctx, check{report, "security-groups"}, cluster, cidrs)
}

func checkRanges(c check, table *routes.Table, cidrs routes.ClusterCIDRs) {
	for _, cidr := range cidrs {
		if table.Range.IsValid() && cidr.Addr().Is4() && !(routes.ClusterCIDRs{table.Range}).Contains(cidr) {
			c.say(Fault, "", "--cluster-cidr=%s is outside %s (%s), so servers do not send pod traffic there. Widen the network's range, or move the pod range.", cidr, table.Name, table.Range)
		}
		for _, subnet := range table.Subnets {
			if subnet.Overlaps(cidr) {
				c.say(Fault, "", "--cluster-cidr=%s overlaps subnet %s of %s. Set it to the pod range alone, which must lie outside every subnet.", cidr, subnet, table.Name)
			}
		}
	}
}

func checkFilters(ctx context.Context, c check, cluster *inspect.Cluster, cidrs routes.ClusterCIDRs) {
	if cluster.Provider.CheckFilters == nil {
		return
	}
	var servers []*instances.Server
	for _, found := range cluster.Found {
		if found.Server != nil {
			servers = append(servers, found.Server)
		}
	}
	blocked, doubtful, err := cluster.Provider.CheckFilters(ctx, servers, cidrs)
	if err != nil {
		c.say(Warning, "", "They could not be read. Check by hand that they admit %s: %v", cidrs, err)
	}
	c.relay("", blocked...)
	for _, warning := range doubtful {
		c.say(Warning, "", "%s", warning.Message)
	}
	c.passed("They admit pod traffic.")
}
