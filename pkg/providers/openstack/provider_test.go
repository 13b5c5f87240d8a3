package openstack_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim"
	simulator "github.com/causeway-ccm/causeway/e2e/sim/openstack"
	"github.com/causeway-ccm/causeway/e2e/stack"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
	_ "github.com/causeway-ccm/causeway/pkg/providers/openstack"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

type object = stack.Object

// subject adds lines to the [LoadBalancer] section of the project's cloud.conf.
func subject(t *testing.T, project *stack.Project, conf string) *providertest.Subject {
	return providertest.NewSubject(t, project, func(access *providertest.Access) { *access = project.AccessWith(conf) })
}

// start gives the real cloud under make test-openstack.
func start(t *testing.T, conf string) (*providertest.Subject, *stack.Project) {
	if !stack.Real() {
		t.Parallel()
	}
	project := stack.Start(t)
	return subject(t, project, conf), project
}

func simulate(t *testing.T, opts simulator.Options, conf string) (*providertest.Subject, *stack.Project) {
	t.Parallel()
	project := stack.Simulated(t, opts)
	return subject(t, project, conf), project
}

func TestContract(t *testing.T) {
	if !stack.Real() {
		t.Parallel()
	}
	providertest.Run(t, func(t providertest.T) providertest.Fixture { return stack.Start(t) })
}

// configured is a project whose controllers all get the same extra lines.
type configured struct {
	*stack.Project
	conf string
}

func (c configured) Access() providertest.Access { return c.AccessWith(c.conf) }

func TestContractOnOtherKindsOfCloud(t *testing.T) {
	t.Parallel()
	for name, conf := range map[string]string{
		"ovn":    "lb-provider=ovn\nmanage-security-groups=true\ncreate-monitor=true",
		"serial": "provider-requires-serial-api-calls=true\ncascade-delete=false",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			providertest.Run(t, func(t providertest.T) providertest.Fixture {
				return configured{stack.Simulated(t, simulator.Options{NoAtomicRoutes: true}), conf}
			})
		})
	}
}

func TestProviderIDs(t *testing.T) {
	project := stack.Simulated(t, simulator.Options{})
	made := project.CreateServers("a")[0]
	s := providertest.NewSubject(t, project, func(access *providertest.Access) { access.Env["OS_CCM_REGIONAL"] = "true" })
	server, err := s.Provider.Instances.Server(t.Context(), made.ID)
	s.Must(err)
	s.Equal("regional ID", server.ProviderID, "openstack://RegionOne/"+made.ID)
	for prefix, ours := range map[string]bool{"openstack:///": true, "openstack://RegionOne/": true, "/": true, "RegionOne/": true, "": false, "openstack://RegionTwo/": false, "aws:///": false} {
		id, _ := s.Provider.Instances.ServerID(prefix + made.ID)
		s.Equal(prefix+"UUID is ours", id == made.ID, ours)
	}
}

func TestServersAreDescribedAsByOCCM(t *testing.T) {
	project := stack.Simulated(t, simulator.Options{})
	made := project.CreateServers("a")[0]
	port, cloud := project.PortOf(made), project.Sim
	flavor := cloud.Add("flavors", object{"name": "4 vCPU, 8 GB"})
	cloud.Add("floatingips", object{"port_id": port.ID(), "floating_ip_address": "198.18.0.9"})
	child := cloud.Add("ports", object{"project_id": simulator.Project, "network_id": cloud.Add("networks", object{"name": "vlan"}), "fixed_ips": []any{object{"ip_address": "172.16.0.5"}}})
	cloud.Edit("ports", func(p object) {
		if p.ID() == port.ID() {
			p["trunk_details"] = object{"sub_ports": []object{{"port_id": child}}}
		}
	})
	cloud.Edit("servers", func(server object) {
		server["accessIPv4"], server["metadata"] = "203.0.113.1", object{"hostname": "a.example.com"}
		server["flavor"], server["OS-EXT-AZ:availability_zone"] = object{"original_name": "4 vCPU, 8 GB"}, "_Zone A/1:"
	})
	const v4, v6, access, host, floating, vlan = "InternalIP 10.0.0.2", "InternalIP fd00:10::2", "ExternalIP 203.0.113.1", "Hostname a.example.com", "ExternalIP 198.18.0.9", "InternalIP 172.16.0.5"
	for conf, want := range map[string][]string{
		"":                                       {v4, v6, access, host, floating, vlan},
		"ipv6-support-disabled":                  {v4, access, host, floating, vlan},
		"internal-network-name=vlan":             {access, host, floating, vlan},
		"public-network-name=" + project.Name:    {access, host, "ExternalIP fd00:10::2", "ExternalIP 10.0.0.2", floating, vlan},
		"address-sort-order=172.16.0.0/12, ::/0": {vlan, v6, v4, access, host, floating},
	} {
		s := subject(t, project, "[Networking]\n"+conf)
		server, err := s.Provider.Instances.Server(t.Context(), made.ID)
		s.Must(err)
		var got []string
		for _, address := range server.Addresses {
			got = append(got, fmt.Sprint(address.Type, " ", address.Address))
		}
		s.Equal("with "+conf, []any{got, server.Type, server.Zone, server.Region}, []any{want, flavor, "Zone-A-1", "RegionOne"})
	}
}

func TestOnlyNovasOwn404IsAMissAndAListProvesNothing(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "")
	made := s.Join("a", "b")[0]
	project.Inject(sim.Fault{Match: "/servers/" + made.ID, Times: 1, Status: http.StatusNotFound, Body: "<html>"})
	if _, err := s.Provider.Instances.Server(t.Context(), made.ID); !errors.Is(err, cloudapi.ErrUnavailable) {
		t.Errorf("a bare 404 gives %v, want ErrUnavailable", err)
	}
	project.Sim.Edit("servers", func(server object) { server["unlisted"] = true })
	exists, err := instances.New(s.Servers, nil).InstanceExists(t.Context(), s.Nodes()[0])
	s.Must(err)
	s.Equal("an unlisted server exists", exists, true)
}

func TestTwoServersOfOneNameInitialiseNothing(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "")
	project.CreateServers("twin", "twin")
	node := rig.NewNode("twin")
	s.Warned(instances.Diagnose(node, s.Servers.FindAll(t.Context(), []*v1.Node{node}, time.Now())[0]), "InstanceLookupFailed", "twin")
}

func TestEachRouteHasItsAddressPairAndOtherPairsStay(t *testing.T) {
	s, project := start(t, "")
	servers := s.Join(rig.Names("node", 6)...)
	project.SetPairs(servers[0], "10.0.0.100")
	var want []routes.Route
	for i, node := range s.Nodes() {
		node.Spec.PodCIDRs = append(node.Spec.PodCIDRs, fmt.Sprintf("fd00:244:0:%d::/64", i+1))
		want = append(want, providertest.Route(node.Spec.PodCIDRs[0], servers[i].Address), providertest.Route(node.Spec.PodCIDRs[1], project.AddressOf(servers[i], project.SubnetV6ID)))
	}
	check := func() {
		t.Helper()
		s.SettleRoutes()
		s.Equal("routes", project.Routes(), providertest.Sorted(want...))
		for i, node := range s.Nodes()[1:] {
			s.Equal("pairs of "+node.Name, project.Pairs(servers[i+1]), node.Spec.PodCIDRs)
		}
	}
	check()
	s.Equal("writes: one for the router and one a port", len(project.Calls().Writes()), 7)
	project.SetPairs(servers[1], s.Nodes()[1].Spec.PodCIDRs[0])
	check()

	s.SetNodes(s.Nodes()[1:]...)
	s.SettleRoutes()
	s.Equal("pairs of a server without a Node", project.Pairs(servers[0]), []string{"10.0.0.100"})
}

func TestWritesToOnePortOrRouterLoseNothing(t *testing.T) {
	for _, atomic := range []bool{true, false} {
		t.Run(fmt.Sprint("atomic=", atomic), func(t *testing.T) {
			s, project := simulate(t, simulator.Options{NoAtomicRoutes: !atomic}, "")
			server := s.Join("a")[0]
			// Two controllers that each hold a read which the other's writes will outdate.
			var writers sync.WaitGroup
			for i, writer := range []*providertest.Subject{s, subject(t, project, "")} {
				_, err := writer.Provider.Routes.Table(t.Context())
				s.Must(err)
				for j := range 2 {
					writers.Go(func() {
						writer.Provider.Routes.Add(t.Context(), []routes.Route{providertest.Route(rig.PodCIDR(2*i+j), server.Address)}, func(_ routes.Route, err error) {
							if err != nil {
								t.Error(err)
							}
						})
					})
				}
			}
			writers.Wait()
			s.Equal("routes and pairs", []int{len(project.Routes()), len(project.Pairs(server))}, []int{4, 4})
		})
	}
}

func TestAStalePortIsReadAgainBeforeItIsWritten(t *testing.T) {
	s, project := start(t, "")
	server := s.Join("a")[0]
	plan, err := s.Routes().Plan(t.Context())
	s.Must(err)
	project.SetPairs(server, "10.0.0.100")
	s.Must(s.Routes().Apply(t.Context(), plan, func(routes.Route, error) {}))
	s.Equal("pairs", project.Pairs(server), []string{"10.0.0.100", "10.244.0.0/24"})
}

func TestAPortWithoutPortSecurityNeedsNoPair(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "")
	server := s.Join("a")[0]
	project.Sim.Edit("ports", func(port object) { port["port_security_enabled"] = false })
	s.SettleRoutes()
	s.Equal("routes and pairs", []int{len(project.Routes()), len(project.Pairs(server))}, []int{1, 0})
}

func TestTheRouteLimitIsLearntAndNamed(t *testing.T) {
	for _, limit := range []int{30, 12} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			s, project := simulate(t, simulator.Options{RouteLimit: limit}, "")
			s.Join(rig.Names("node", 33)...)
			reconciler := s.Routes()
			plan, err := reconciler.Plan(t.Context())
			s.Must(err)
			if _, full := errors.AsType[*routes.TableFullError](reconciler.Apply(t.Context(), plan, func(routes.Route, error) {})); !full {
				t.Error("the full table went unnoticed")
			}
			plan, err = reconciler.Plan(t.Context())
			s.Must(err)
			s.Equal("routes, blocked and empty", []any{len(project.Routes()), plan.Count(routes.Blocked), plan.Empty()}, []any{limit, 33 - limit, true})
			s.Warned([]*cloudapi.Warning{plan.Findings[0].Warning}, "RouteTableFull", fmt.Sprint("limit ", limit))
		})
	}
}

func TestOneBadRouteDoesNotSinkItsBatch(t *testing.T) {
	s, project := start(t, "")
	good := providertest.Route("10.244.0.0/24", project.SpareAddress())
	var failed []routes.Route
	s.Provider.Routes.Add(t.Context(), []routes.Route{providertest.Route("10.244.1.0/24", netip.MustParseAddr("192.168.9.9")), good}, func(route routes.Route, err error) {
		if err != nil {
			failed = append(failed, route)
		}
	})
	s.Equal("routes, and whether the good one failed", []any{project.Routes(), len(failed), slices.Contains(failed, good)}, []any{[]routes.Route{good}, 1, false})
}
