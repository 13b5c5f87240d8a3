package routes

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Flags on the command line override these.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "3000")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// prefixes draws from a space so small that ranges often nest, coincide and straddle the cluster's.
var prefixes = rapid.Custom(func(t *rapid.T) netip.Prefix {
	second, third := byte(rapid.IntRange(243, 245).Draw(t, "second")), byte(rapid.SampledFrom([]int{0, 1, 2, 128, 255}).Draw(t, "third"))
	bits := rapid.SampledFrom([]int{0, 8, 14, 15, 16, 17, 23, 24, 24, 24, 24, 25, 32}).Draw(t, "bits")
	if rapid.IntRange(0, 4).Draw(t, "family") == 0 {
		return netip.PrefixFrom(netip.AddrFrom16([16]byte{0xfd, second, third}), bits).Masked()
	}
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, second, third, 0}), bits).Masked()
})

var gateways = rapid.Custom(func(t *rapid.T) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 0, 0, byte(rapid.IntRange(2, 5).Draw(t, "host"))})
})

func drawWorld(t *rapid.T) world {
	routes := rapid.Custom(func(t *rapid.T) Route { return Route{prefixes.Draw(t, "destination"), gateways.Draw(t, "gateway")} })
	w := world{
		cidrs: rapid.SliceOfNDistinct(prefixes.Filter(func(p netip.Prefix) bool { return p.Bits() > 0 && p.Bits() < 24 }), 1, 2,
			func(p netip.Prefix) bool { return p.Addr().Is4() }).Draw(t, "cidrs"),
		table: &Table{
			Routes:   rapid.SliceOfNDistinct(routes, 0, 12, rapid.ID).Draw(t, "routes"),
			Limit:    rapid.IntRange(0, 14).Draw(t, "limit"),
			Disjoint: rapid.Bool().Draw(t, "disjoint"),
			IPv6:     true,
		},
		blind:   rapid.IntRange(0, 9).Draw(t, "blind") == 0,
		history: history{contested: sets.New(rapid.SliceOfN(routes, 0, 3).Draw(t, "contested")...), refused: sets.New[Route]()},
	}
	for i, route := range rapid.SliceOfN(routes, 0, 8).Draw(t, "claims") {
		if len(w.table.Routes) > 0 && rapid.Bool().Draw(t, "claims an existing range") {
			route.Destination = rapid.SampledFrom(w.table.Routes).Draw(t, "which").Destination
		}
		state := rapid.SampledFrom([]claimState{routable, routable, routable, serverGone, undecided, foreign}).Draw(t, "state")
		w.claims = append(w.claims, claim{node: fmt.Sprint("node-", i), Route: route, state: state, cause: errors.New("some cause")})
	}
	return w
}

// inside restates the first rule by its first and last address, independently of ClusterCIDRs.Contains.
func inside(cidrs ClusterCIDRs, destination netip.Prefix) bool {
	bytes := destination.Addr().AsSlice()
	for bit := destination.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Contains(destination.Addr()) && cidr.Contains(last) })
}

// afterPlan returns the table as it is once the plan is applied, with the foreseen refusals coming true.
func afterPlan(w world, plan *Plan) world {
	table := sets.New(w.table.Routes...)
	for _, d := range plan.Decisions {
		if route, ok := d.removes(); ok {
			table.Delete(route)
		}
		if route, ok := d.adds(); ok && d.Obstacle == nil {
			table.Insert(route)
		} else if ok {
			w.refused.Insert(route)
		}
	}
	next := *w.table
	next.Routes, w.table = table.UnsortedList(), &next
	return w
}

func TestNothingOutsideTheClusterCIDRsIsEverRemoved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		after := afterPlan(w, decide(w))
		for _, route := range w.table.Routes {
			if !inside(w.cidrs, route.Destination) && !slices.Contains(after.table.Routes, route) {
				t.Fatalf("%s was removed under %s", route, w.cidrs)
			}
		}
	})
}

func TestInsideTheRangeARouteStaysOnlyForAReason(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		after := afterPlan(w, decide(w))
		for _, route := range w.table.Routes {
			var needed, inDoubt, rivalled bool
			for _, c := range w.claims {
				if c.Destination == route.Destination {
					needed = needed || c.state == routable && c.Route == route
					inDoubt = inDoubt || c.state == undecided || c.state == foreign
					rivalled = rivalled || c.state == routable && c.Route != route && slices.Contains(w.table.Routes, c.Route)
				}
			}
			stays := slices.Contains(after.table.Routes, route)
			protected := !inside(w.cidrs, route.Destination) || w.blind || w.contested.Has(route)
			if mayStay := protected || needed || inDoubt; stays && !mayStay {
				t.Fatalf("%s stays although no Node needs it", route)
			}
			if mustStay := protected || (needed || inDoubt) && !rivalled; !stays && mustStay {
				t.Fatalf("%s goes", route)
			}
		}
	})
}

func TestTheSecondPlanIsEmptyAndEveryNodeIsRoutedOrToldWhy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		// A limit that the table exceeds is disbelieved, and believed again once it shrinks.
		w.limit = max(w.table.Limit, len(w.table.Routes), 1)
		w = afterPlan(w, decide(w))
		second := decide(w)
		if !second.Empty() {
			t.Fatalf("the second plan has %+v", second.Decisions)
		}
		for _, c := range w.claims {
			told := slices.ContainsFunc(second.Decisions, func(d Decision) bool { return d.Node == c.node && d.Verdict == Blocked })
			if c.state == routable && !slices.Contains(w.table.Routes, c.Route) && !told {
				t.Fatalf("%s has no route and no reason", c.node)
			}
		}
	})
}

func TestParseClusterCIDRs(t *testing.T) {
	for flag, want := range map[string]string{
		"10.244.0.0/16":                    "10.244.0.0/16",
		"10.244.3.1/16 , FD00:244::/56,\r": "10.244.0.0/16,fd00:244::/56",
	} {
		if got, err := ParseClusterCIDRs(flag); err != nil || got.String() != want {
			t.Errorf("ParseClusterCIDRs(%q) = %v, %v; want %s", flag, got, err, want)
		}
	}
	for _, flag := range []string{"", " , ", "10.244.0.0", "10.244.0.0/33", "0.0.0.0/0", "10.1.0.0/16,10.2.0.0/16", "10.1.0.0/16 fd00::/56"} {
		if _, err := ParseClusterCIDRs(flag); err == nil || !strings.Contains(err.Error(), "--cluster-cidr") {
			t.Errorf("ParseClusterCIDRs(%q) = %v, want an error that names the flag", flag, err)
		}
	}
}
