package routes

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
)

// world is everything that a plan depends on.
type world struct {
	cidrs  ClusterCIDRs
	table  *Table
	claims []claim
	// blind means that the table may be another project's.
	blind bool
	history
}

// history is what earlier writes have taught.
type history struct {
	// contested routes came back after each deletion.
	contested sets.Set[Route]
	// refused routes were tried and turned down. The clouds' limits are poorly
	// documented and configurable, so an obstacle counts only once it has been met.
	refused sets.Set[Route]
	// limit is the size at which the cloud called the table full.
	limit int
}

// decide is the pure function from the world to the plan.
func decide(w world) *Plan {
	p := &planner{
		world:  w,
		Plan:   &Plan{Table: w.table, claims: w.claims, limit: cmp.Or(w.limit, w.table.Limit)},
		exists: sets.New(w.table.Routes...),
	}
	if w.limit == 0 && len(w.table.Routes) > w.table.Limit {
		p.limit = 0
	}
	p.chooseOwners()
	for _, route := range w.table.Routes {
		p.Decisions = append(p.Decisions, p.withholdDeletion(p.judge(route)))
	}
	p.addMissing()
	p.noteRanges()
	slices.SortStableFunc(p.Decisions, func(a, b Decision) int { return a.Destination.Compare(b.Destination) })
	return p.Plan
}

type planner struct {
	world
	*Plan
	exists sets.Set[Route]
	owners map[netip.Prefix]claim
}

// chooseOwners gives each range to one Node. Two have the same one when it was
// handed out again while the old Node lingered; the one that is routed keeps it.
func (p *planner) chooseOwners() {
	rank := func(c claim) int {
		switch {
		case c.state == serverGone:
			return 0
		case c.state != routable:
			return 2
		case p.exists.Has(c.Route):
			return 3
		}
		return 1
	}
	p.owners = map[netip.Prefix]claim{}
	for _, c := range p.world.claims {
		if owner, taken := p.owners[c.Destination]; !taken || rank(c) > rank(owner) {
			p.owners[c.Destination] = c
		}
	}
}

// judge compares an existing route with what the Nodes need.
func (p *planner) judge(route Route) Decision {
	owner, claimed := p.owners[route.Destination]
	d := Decision{Route: route, Node: owner.node}
	switch {
	case !claimed:
		d.Verdict, d.Reason = Delete, "no Node has this range"
	case owner.state == serverGone:
		d.Verdict, d.Reason = Delete, "the Node's server is deleted"
	case owner.state != routable:
		d.Verdict, d.Reason = Keep, "left as it is: "+owner.cause.Error()
	case owner.Gateway != route.Gateway:
		d.Verdict, d.Reason = Delete, fmt.Sprintf("the Node's address is %s", owner.Gateway)
	case p.table.Incomplete.Has(route):
		d.Verdict, d.Reason = Create, "the server's port does not admit the range"
	default:
		d.Verdict, d.Reason, d.routed = Keep, "the Node's pod range", true
	}
	return d
}

// withholdDeletion is the deletion policy. Every deletion in a plan has passed through it.
func (p *planner) withholdDeletion(d Decision) Decision {
	if d.Verdict != Delete {
		return d
	}
	switch {
	case !p.cidrs.Contains(d.Destination):
		d.Verdict, d.Reason = NotOurs, "not wholly inside --cluster-cidr"
	case p.blind:
		d.Verdict, d.Reason, d.withheld = Keep, "left as it is: the credentials see none of this cluster's servers", true
		p.find("", cloudapi.Warnf("DeletionWithheld",
			"Route %s in %s is left, because none of this cluster's servers is found. Check that the credentials are for the right project.",
			d.Route, p.table.Name))
	case p.contested.Has(d.Route):
		d.Verdict, d.Reason, d.withheld = Keep, "left as it is: it came back after each deletion", true
		p.find(d.Node, cloudapi.Warnf("RouteContested",
			"Route %s in %s came back after each deletion, so it is now left. Another cluster or tool writes inside --cluster-cidr=%s: "+
				"give each its own range.", d.Route, p.table.Name, p.cidrs))
	}
	return d
}

func (p *planner) addMissing() {
	for _, c := range p.world.claims {
		owner := p.owners[c.Destination]
		var obstacle *cloudapi.Warning
		switch {
		case c.state == undecided && errors.As(c.cause, &obstacle) && p.existing(c.Destination, Keep) < 0:
			p.block(c, obstacle)
		case c.state != routable || p.exists.Has(c.Route):
		case owner.node != c.node:
			p.block(c, cloudapi.Warnf("RouteOverlap",
				"Pod range %s overlaps that of Node %s. Delete whichever Node is stale.", c.Destination, owner.node))
		default:
			p.add(c)
		}
	}
}

func (p *planner) add(c claim) {
	if i := p.existing(c.Destination, NotOurs, Keep); i >= 0 {
		// A second gateway for one destination is refused, or splits the traffic.
		p.block(c, cloudapi.Warnf("RouteOverlap",
			"Pod range %s overlaps route %s in %s, which Causeway does not delete (%s). Delete it by hand.",
			c.Destination, p.Decisions[i].Route, p.table.Name, p.Decisions[i].Reason))
		return
	}
	d := Decision{Route: c.Route, Node: c.node, Verdict: Create, Reason: "the Node has no route", Obstacle: p.obstacleTo(c.Destination)}
	if d.Obstacle != nil && p.refused.Has(c.Route) {
		p.block(c, d.Obstacle)
		return
	}
	if i := p.existing(c.Destination, Delete); i >= 0 {
		d.Verdict, d.Replaces = Replace, p.Decisions[i].Gateway
		d.Reason = fmt.Sprintf("it goes through %s, not the Node's address", d.Replaces)
		p.Decisions[i] = d
		return
	}
	p.Decisions = append(p.Decisions, d)
}

// existing returns the index of a route to destination that has one of the verdicts, or -1.
func (p *planner) existing(destination netip.Prefix, verdicts ...Verdict) int {
	return slices.IndexFunc(p.Decisions, func(d Decision) bool {
		return d.Destination == destination && slices.Contains(verdicts, d.Verdict)
	})
}

// obstacleTo foresees the cloud's refusal of a new route.
func (p *planner) obstacleTo(destination netip.Prefix) *cloudapi.Warning {
	overlap := func(what string, with any) *cloudapi.Warning {
		return cloudapi.Warnf("RouteOverlap", "Pod range %s overlaps %s %s in %s, and the cloud allows no overlap. Narrow or remove that %s, or move the pod range.",
			destination, what, with, p.table.Name, what)
	}
	if i := slices.IndexFunc(p.table.Subnets, destination.Overlaps); i >= 0 && p.table.Disjoint {
		return overlap("subnet", p.table.Subnets[i])
	}
	used := 0
	for _, d := range p.Decisions {
		if d.Verdict == Delete || d.Verdict == Blocked || d.Obstacle != nil {
			continue
		}
		if p.table.Disjoint && d.Destination.Bits() > 0 && d.Destination.Overlaps(destination) {
			return overlap("route", d.Route)
		}
		used++
	}
	if limit := p.limit; limit > 0 && used >= limit {
		return tableFull(p.table, limit, destination)
	}
	return nil
}

func tableFull(table *Table, limit int, destination netip.Prefix) *cloudapi.Warning {
	return cloudapi.Warnf("RouteTableFull",
		"The route table of %s is full (limit %d), so pod range %s has no route. Remove unused routes or Nodes, have the limit raised, or use an overlay network.",
		table.Name, limit, destination)
}

func (p *planner) block(c claim, obstacle *cloudapi.Warning) {
	p.Decisions = append(p.Decisions, Decision{Route: c.Route, Node: c.node, Verdict: Blocked, Reason: obstacle.Message, Obstacle: obstacle})
	p.find(c.node, obstacle)
}

func (p *planner) noteRanges() {
	unroutable := slices.ContainsFunc(p.cidrs, func(cidr netip.Prefix) bool { return cidr.Addr().Is6() && !p.table.IPv6 })
	for _, c := range p.world.claims {
		unroutable = unroutable || c.state == unsupported
		if c.state == routable && !p.cidrs.Contains(c.Destination) {
			p.find(c.node, cloudapi.Warnf("ClusterCIDRMisconfigured",
				"Pod range %s is outside --cluster-cidr=%s. It gets a route, but that route will never be deleted. "+
					"Set --cluster-cidr to the range that the Nodes are given theirs from.", c.Destination, p.cidrs))
		}
	}
	if unroutable {
		p.find("", cloudapi.Warnf(reasonIPv6NotRouted,
			"The cloud routes no IPv6 in %s, so carrying the IPv6 pod ranges (--cluster-cidr=%s) is the CNI's job: use an overlay for them. IPv4 is routed as usual.",
			p.table.Name, p.cidrs))
	}
}

const reasonIPv6NotRouted = "IPv6NotRouted"

func (p *planner) find(node string, warning *cloudapi.Warning) {
	p.Findings = append(p.Findings, Finding{node, warning})
}
