package providertest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// Run checks a registered provider against the core's interfaces. start returns an empty project.
func Run(t *testing.T, start func(T) Fixture) {
	for name, check := range map[string]func(*Subject){
		"servers are described":                         describesServers,
		"names are matched exactly":                     matchesNamesExactly,
		"only this cloud's provider IDs are accepted":   refusesForeignIDs,
		"a deleted server is proven gone":               provesAbsence,
		"routes converge and spare the user's":          routesConverge,
		"route writes are reported once each":           reportsRouteWrites,
		"a load balancer follows its Service":           balancerFollowsService,
		"a damaged load balancer is repaired":           repairsBalancer,
		"no Node never empties a load balancer":         keepsLastTargets,
		"two clusters never share a load balancer":      keepsClustersApart,
		"a load balancer without a Service is orphaned": findsOrphans,
	} {
		t.Run(name, func(t *testing.T) { check(NewSubject(t, start(t))) })
	}
}

func describesServers(s *Subject) {
	s.Must(s.Provider.Check(s.Context()))
	made := s.Cloud.CreateServers("a", "b")
	s.Cloud.StopServer(made[1])
	id, err := s.Provider.Instances.ServerID(made[0].ProviderID)
	s.Must(err)
	server, err := s.Provider.Instances.Server(s.Context(), id)
	s.Must(err)
	s.Equal("identity", []any{server.ID, server.Name, server.ProviderID, server.Stopped}, []any{made[0].ID, "a", made[0].ProviderID, false})
	internal := v1.NodeAddress{Type: v1.NodeInternalIP, Address: made[0].Address.String()}
	if server.Type == "" || server.Region == "" || !slices.Contains(server.Addresses, internal) || !slices.Contains(server.Private, made[0].Address) {
		s.Errorf("the type, region or private address is missing: %+v", server)
	}
	s.Equal("stopped servers", s.listNames(instances.Query{Stopped: true}), []string{"b"})

	listing, err := s.Provider.Instances.Servers(s.Context(), instances.Query{})
	s.Must(err)
	s.Equal("the server as listed", listing.Servers[slices.IndexFunc(listing.Servers, func(l *instances.Server) bool { return l.ID == id })], server)
}

func (s *Subject) listNames(query instances.Query) (names []string) {
	listing, err := s.Provider.Instances.Servers(s.Context(), query)
	s.Must(err)
	for _, server := range listing.Servers {
		names = append(names, server.Name)
	}
	return names
}

func matchesNamesExactly(s *Subject) {
	s.Cloud.CreateServers("node.1", "node.10", "node-1")
	s.Equal("servers named node.1", s.listNames(instances.Query{Name: "node.1"}), []string{"node.1"})
	s.Equal("servers named node", s.listNames(instances.Query{Name: "node"}), []string{})
}

func refusesForeignIDs(s *Subject) {
	for _, id := range []string{"", "aws:///eu-west-1a/i-0abc", "hrobot://321", "hcloud://bm-321", "k3s://edge", "openstack://elsewhere/0d7b", "42"} {
		if _, err := s.Provider.Instances.ServerID(id); !errors.Is(err, instances.ErrNotOurs) {
			s.Errorf("ServerID(%q) = %v, want ErrNotOurs", id, err)
		}
	}
}

func provesAbsence(s *Subject) {
	servers := s.Join("a", "b")
	gone := func(ctx context.Context, node *v1.Node) error {
		if _, err := s.Servers.Find(ctx, node, time.Now()); !errors.Is(err, instances.ErrNotFound) {
			s.Fatalf("finding a deleted server: %v, want ErrNotFound", err)
		}
		return s.Servers.ConfirmGone(ctx, node)
	}
	s.Cloud.DeleteServer(servers[0])
	s.Must(gone(s.Context(), s.Nodes()[0]))
	s.Cloud.DeleteServer(servers[1])
	if err := gone(s.Context(), s.Nodes()[1]); !errors.Is(err, instances.ErrBlind) {
		s.Errorf("with no server of the cluster in sight: %v, want ErrBlind", err)
	}
}

func routesConverge(s *Subject) {
	servers := s.Join("a", "b", "c")
	users := Route("10.99.0.0/16", s.Cloud.SpareAddress())
	for _, route := range []routes.Route{users, Route("10.244.1.0/24", servers[0].Address), Route("10.244.77.0/24", s.Cloud.SpareAddress())} {
		s.Cloud.AddRoute(route)
	}
	want := []routes.Route{users, Route("10.244.0.0/24", servers[0].Address), Route("10.244.1.0/24", servers[1].Address), Route("10.244.2.0/24", servers[2].Address)}
	s.SettleRoutes()
	s.Equal("routes", s.Cloud.Routes(), want)

	s.Cloud.DeleteServer(servers[2])
	s.SettleRoutes()
	s.Equal("routes after a server was deleted", s.Cloud.Routes(), want[:3])
}

func reportsRouteWrites(s *Subject) {
	server := s.Cloud.CreateServers("a")[0]
	batch := []routes.Route{Route("10.244.0.0/24", server.Address), Route("10.244.1.0/24", server.Address)}
	write := func(do func(context.Context, []routes.Route, routes.Report)) {
		reported := make(chan routes.Route, 2*len(batch))
		do(s.Context(), batch, func(route routes.Route, err error) {
			if reported <- route; err != nil {
				s.Errorf("writing %s: %v", route, err)
			}
		})
		s.Equal("reports", len(reported), len(batch))
	}
	write(s.Provider.Routes.Add)
	s.Equal("routes", s.Cloud.Routes(), batch)
	write(s.Provider.Routes.Remove)
	write(s.Provider.Routes.Remove)
	s.Equal("routes", s.Cloud.Routes(), []routes.Route{})
}

// onlyBalancer checks that the project has one load balancer, and returns it.
func (s *Subject) onlyBalancer() LoadBalancer {
	s.Helper()
	all := s.Cloud.LoadBalancers()
	if len(all) != 1 {
		s.Fatalf("the project has %d load balancers, want 1: %+v", len(all), all)
	}
	return all[0]
}

func balancerFollowsService(s *Subject) {
	s.Join("a", "b", "c")
	nodes := s.Nodes()
	s.SetNodes(nodes[:2]...)
	service := s.NewService("web", nil, 80, 443)
	plan := s.Ensure(service)
	lb := s.onlyBalancer()
	s.Equal("address", plan.Status.Ingress[0].IP, lb.Address)
	s.Equal("load balancer", lb, LoadBalancer{lb.ID, lb.Address, map[int32]int32{80: 30080, 443: 30443}, []string{"a", "b"}})

	s.SetNodes(nodes[1:]...)
	service.Spec.Ports = Ports(80, 22)
	service.Spec.Ports[0].NodePort = 31000
	s.Ensure(service)
	s.Equal("load balancer", s.onlyBalancer(), LoadBalancer{lb.ID, lb.Address, map[int32]int32{80: 31000, 22: 30022}, []string{"b", "c"}})

	s.Remove(service)
	s.Equal("leftovers", s.Cloud.Leftovers(), []string{})
	s.Equal("annotations", service.Annotations, map[string]string{})
	s.Remove(service)
}

func repairsBalancer(s *Subject) {
	s.Join("a", "b")
	service := s.NewService("web", nil, 80, 443)
	s.Ensure(service)
	whole := s.onlyBalancer()
	s.Cloud.Damage(whole)
	s.Ensure(service)
	s.Equal("load balancer", s.onlyBalancer(), whole)
	s.Remove(service)
	s.Equal("leftovers", s.Cloud.Leftovers(), []string{})
}

func keepsLastTargets(s *Subject) {
	s.Join("a")
	service := s.NewService("web", nil, 80)
	s.Ensure(service)
	s.Nodes()[0].Labels[v1.LabelNodeExcludeBalancers] = ""
	s.Warned(s.Ensure(service).Warnings, "NoLoadBalancerTargets")
	s.Equal("targets", s.onlyBalancer().Targets, []string{"a"})
}

func keepsClustersApart(s *Subject) {
	s.Join("a")
	ours := s.NewService("web", nil, 80)
	s.Ensure(ours)
	before := s.onlyBalancer()

	other := NewSubject(s.T, s.Cloud)
	other.ClusterID = "other-cluster"
	other.Join("b")
	theirs := other.NewService("web", nil, 443)
	if address := other.Ensure(theirs).Status.Ingress[0].IP; address == before.Address {
		s.Errorf("both clusters have the address %s", address)
	}
	s.Ensure(ours)
	other.Remove(theirs)
	s.Equal("load balancer", s.onlyBalancer(), before)
}

func findsOrphans(s *Subject) {
	s.Join("a")
	service := s.NewService("web", nil, 80)
	s.Ensure(service)
	orphans := func() (ids []string) {
		found, err := s.Balancers().Orphans(s.Context(), time.Now())
		s.Must(err)
		for _, orphan := range found {
			ids = append(ids, orphan.ID)
		}
		return ids
	}
	s.Equal("orphans while the Service lives", orphans(), []string{})
	s.Forget(service)
	s.Equal("orphans", orphans(), []string{s.onlyBalancer().ID})
	s.ClusterID = "other-cluster"
	s.Equal("another cluster's orphans", orphans(), []string{})
}
