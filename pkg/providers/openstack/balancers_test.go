package openstack_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim"
	simulator "github.com/causeway-ccm/causeway/e2e/sim/openstack"
	"github.com/causeway-ccm/causeway/e2e/stack"
)

const (
	prefix   = "loadbalancer.openstack.org/"
	internal = "service.beta.kubernetes.io/openstack-internal-load-balancer"
)

func annotations(pairs ...string) map[string]string {
	all := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		all[prefix+pairs[i]] = pairs[i+1]
	}
	return all
}

func idOf(service *v1.Service) string      { return service.Annotations[prefix+"load-balancer-id"] }
func addressOf(service *v1.Service) string { return service.Status.LoadBalancer.Ingress[0].IP }

// show prints the fields of each object.
func show(objects []object, fields ...string) (lines []string) {
	for _, o := range objects {
		var values []any
		for _, field := range fields {
			values = append(values, o[field])
		}
		lines = append(lines, fmt.Sprintf("%v", values))
	}
	slices.Sort(lines)
	return lines
}

// outline says how each listener reaches its members.
func outline(project *stack.Project, service *v1.Service) (lines []string) {
	for _, l := range project.Listeners(idOf(service)) {
		lines = append(lines, fmt.Sprintf("%v/%v %v %v monitor=%s %v", l.Object["protocol_port"], l.Object["protocol"], l.Pool["protocol"], l.Pool["lb_algorithm"],
			l.Monitor.Text("type"), show(l.Members, "protocol_port", "monitor_port")))
	}
	return lines
}

func local(service *v1.Service) *v1.Service {
	service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 32000
	return service
}

func TestNamesAndProtocolsAreOCCMs(t *testing.T) {
	s, project := start(t, "create-monitor=true")
	s.Join("a")
	service := s.NewService("web", nil, 53, 53, 99)
	service.Spec.Ports[1].Protocol, service.Spec.Ports[2].Protocol = v1.ProtocolUDP, v1.ProtocolSCTP
	s.Equal("warnings", len(s.Ensure(service).Warnings), 0)
	s.Equal("listeners", outline(project, service), []string{
		"53/TCP TCP ROUND_ROBIN monitor=TCP [[30053 <nil>]]", "53/UDP UDP ROUND_ROBIN monitor=UDP-CONNECT [[30053 <nil>]]", "99/SCTP SCTP ROUND_ROBIN monitor=SCTP [[30099 <nil>]]",
	})
	name, lb, second := "kube_service_"+project.Name+"_default_web", project.Balancers()[0], project.Listeners(idOf(service))[1]
	s.Equal("names", []any{lb["name"], second.Object["name"], second.Object["tags"], second.Pool["name"], second.Monitor["name"], second.Members[0]["name"]},
		[]any{name, "listener_1_" + name, []any{name}, "pool_1_" + name, "monitor_1_" + name, "a"})
	s.Equal("tags", slices.Contains(lb.Items("tags"), any(name)) && slices.Contains(lb.Items("tags"), "kube_cluster_id_this-cluster"), true)
	s.Equal("descriptions", project.Leftovers(), []string{
		"Kubernetes external service default/web from cluster " + project.Name, "Floating IP for Kubernetes external service default/web from cluster " + project.Name,
	})
	s.Equal("annotations", []string{idOf(service), service.Annotations[prefix+"load-balancer-address"]}, []string{lb.ID(), addressOf(service)})
	s.Equal("writes to Octavia", len(project.Calls().Writes().Matching("/lbaas/")), 1)
}

func TestSettingsChangeInPlaceWithoutEmptyingAPool(t *testing.T) {
	s, project := start(t, "")
	s.Join("a")
	service := s.NewService("web", nil, 80)
	s.Ensure(service)
	address := addressOf(service)
	if project.Sim != nil {
		project.Sim.ForbidEmptyPools()
	}
	change := func(want string, pairs ...string) stack.Listener {
		t.Helper()
		maps.Copy(service.Annotations, annotations(pairs...))
		s.Ensure(service)
		s.Equal(fmt.Sprint("after ", pairs), outline(project, service), []string{want})
		s.Equal("pools", len(project.Balancers()[0].Items("pools")), 1)
		return project.Listeners(idOf(service))[0]
	}

	local(service).Spec.LoadBalancerSourceRanges = []string{" 192.0.2.0/24", "2001:db8::/32"}
	service.Spec.SessionAffinity = v1.ServiceAffinityClientIP
	l := change("80/TCP TCP LEAST_CONNECTIONS monitor=HTTP [[30080 32000]]", "lb-method", "least_connections", "timeout-client-data", "9000", "connection-limit", "500", "listener-tags", "team, web")
	s.Equal("settings", []any{show([]object{l.Object}, "allowed_cidrs", "timeout_client_data", "connection_limit"), l.Pool.Child("session_persistence")["type"], l.Monitor["url_path"], len(l.Items("tags"))},
		[]any{[]string{"[[192.0.2.0/24] 9000 500]"}, "SOURCE_IP", "/healthz", 3})

	change("80/TCP PROXYV2 LEAST_CONNECTIONS monitor=HTTP [[30080 32000]]", "proxy-protocol", "V2")
	s.Equal("ipMode", *service.Status.LoadBalancer.Ingress[0].IPMode, v1.LoadBalancerIPModeProxy)

	service.Spec.ExternalTrafficPolicy, service.Spec.LoadBalancerSourceRanges, service.Spec.SessionAffinity = v1.ServiceExternalTrafficPolicyCluster, nil, v1.ServiceAffinityNone
	l = change("80/TCP PROXYV2 LEAST_CONNECTIONS monitor=TCP [[30080 <nil>]]", "enable-health-monitor", "True", "health-monitor-delay", "7")
	s.Equal("settings", []any{l.Object["allowed_cidrs"], l.Monitor["delay"], l.Pool["session_persistence"]}, []any{[]any{"0.0.0.0/0"}, 7.0, nil})

	l = change("80/HTTP HTTP LEAST_CONNECTIONS monitor= [[30080 <nil>]]", "proxy-protocol", "false", "x-forwarded-for", "true", "enable-health-monitor", "false")
	s.Equal("headers and address", []any{l.Child("insert_headers")["X-Forwarded-For"], addressOf(service)}, []any{"true", address})
}

func TestAListenerStaysIfItsSuccessorWouldBeRefused(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "")
	s.Join("a")
	service := s.NewService("web", nil, 443)
	s.Ensure(service)
	before := outline(project, service)
	service.Annotations[prefix+"default-tls-container-ref"] = "missing"
	if _, err := s.Balancers().Ensure(t.Context(), service); err == nil {
		t.Error("the refusal went unnoticed")
	}
	s.Equal("listeners", outline(project, service), before)
	service.Annotations[prefix+"default-tls-container-ref"] = "https://barbican.example.com/v1/secrets/1"
	s.Ensure(service)
	s.Equal("listeners", outline(project, service), []string{"443/TERMINATED_HTTPS HTTP ROUND_ROBIN monitor= [[30443 <nil>]]"})
}

func TestBadValuesAreRefusedAndRefusingAMonitorWarns(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "")
	s.Join("a")
	s.Refused(s.NewService("bad", annotations("proxy-protocol", "v3", "class", "gold", "load-balancer-tags", "kube_cluster_id_x"), 80),
		"InvalidLoadBalancerSetting", `proxy-protocol="v3"`, `class="gold"`, "kube_cluster_id_x")
	service := local(s.NewService("web", annotations("enable-health-monitor", "false", "keep-floating-ip", "true"), 80))
	warnings := s.Ensure(service).Warnings
	s.Equal("warnings, each said once", len(warnings), 2)
	s.Warned(warnings, "LocalPolicyWithoutMonitor")
	s.Warned(warnings, "UnknownAnnotation", `Did you mean "keep-floatingip"?`)
	s.Equal("listeners", outline(project, service), []string{"80/TCP TCP ROUND_ROBIN monitor= [[30080 <nil>]]"})
}

func TestTheFloatingIPsLife(t *testing.T) {
	s, project := start(t, "")
	s.Join("a")
	service := s.NewService("web", nil, 80)
	s.Ensure(service)
	address, first := addressOf(service), idOf(service)

	project.DeleteBalancer(first)
	s.Ensure(service)
	s.Equal("address and whether it is new, after a deletion by hand", []any{addressOf(service), idOf(service) != first}, []any{address, true})

	service.Annotations[prefix+"keep-floatingip"] = "true"
	s.Remove(service)
	s.Equal("leftovers", len(project.Leftovers()), 1)

	// A kept address is the user's, even in a Service of the same name that does not ask to keep it.
	service = s.NewService("web", nil, 80)
	service.Spec.LoadBalancerIP = address
	s.Ensure(service)
	s.Equal("address", addressOf(service), address)
	rival := s.NewService("rival", nil, 80)
	rival.Spec.LoadBalancerIP = address
	s.Refused(rival, "FloatingIPInUse", address)
	s.Remove(service)
	s.Equal("floating IPs", show(project.Described("floatingips"), "floating_ip_address", "port_id"), []string{"[" + address + " <nil>]"})
}

func TestInternalAndIPv6Services(t *testing.T) {
	s, project := start(t, "")
	server := s.Join("a")[0]
	service := s.NewService("web", nil, 80)
	s.Ensure(service)
	service.Annotations[internal] = "true"
	s.Ensure(service)
	vip := project.Balancers()[0].Text("vip_address")
	s.Equal("address and floating IPs", []any{addressOf(service), len(project.Described("floatingips"))}, []any{vip, 0})
	project.DeleteBalancer(idOf(service))
	s.Ensure(service)
	s.Equal("address after a deletion by hand", addressOf(service), vip)

	v6 := project.AddressOf(server, project.SubnetV6ID).String()
	s.Nodes()[0].Status.Addresses = append(s.Nodes()[0].Status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: v6})
	service = s.NewService("six", nil, 80)
	service.Spec.IPFamilies, service.Spec.LoadBalancerIP = []v1.IPFamily{v1.IPv6Protocol}, "fd00:10::abcd"
	s.Ensure(service)
	s.Equal("address and member", []any{addressOf(service), project.Listeners(idOf(service))[0].Members[0]["address"]}, []any{"fd00:10::abcd", v6})
}

func TestWhereFloatingIPsComeFrom(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "floating-network-id=\nsubnet-id=\n[LoadBalancerClass \"gold\"]\nfloating-subnet=gold-*")
	s.Join("a")
	for name, cidr := range map[string]string{"gold-full": "198.19.0.0/32", "gold-b": "198.19.1.0/24", "silver": "198.19.2.0/24"} {
		project.Sim.Add("subnets", object{"name": name, "network_id": project.PublicID, "cidr": cidr, "ip_version": 4, "tags": []any{name, "paid"}})
	}
	for i, c := range []struct {
		annotations map[string]string
		want        string
	}{
		{nil, "198.18.0.1"},
		{annotations("class", "gold", "floating-subnet", "silver"), "198.19.1.1"},
		{annotations("floating-subnet", "!~^(gold|public)"), "198.19.2.1"},
		{annotations("floating-subnet-tags", "&paid, silver"), "198.19.2.2"},
		{annotations("floating-subnet-tags", "!&paid,other"), "198.18.0.2"},
	} {
		service := s.NewService(fmt.Sprint("web-", i), c.annotations, 80)
		s.Ensure(service)
		s.Equal(fmt.Sprint(c.annotations), addressOf(service), c.want)
	}
	s.Refused(s.NewService("none", annotations("floating-subnet", "bronze"), 80), "InvalidLoadBalancerSetting", "bronze")
}

func rulesOf(project *stack.Project) []string {
	return show(project.Described("security-groups")[0].Children("security_group_rules"), "direction", "protocol", "port_range_min", "remote_ip_prefix")
}

func TestManagedSecurityGroupsFollowTheMembersAndOutliveNothing(t *testing.T) {
	s, project := start(t, "manage-security-groups=true")
	servers := s.Join("a", "b")
	before := len(project.PortOf(servers[0]).Items("security_groups"))
	groups := func() []int {
		return []int{len(project.PortOf(servers[0]).Items("security_groups")) - before, len(project.PortOf(servers[1]).Items("security_groups")) - before}
	}
	// They write to the same ports at once.
	web, other := local(s.NewService("web", nil, 80)), s.NewService("other", nil, 81)
	var both sync.WaitGroup
	for _, service := range []*v1.Service{web, other} {
		both.Go(func() { s.Ensure(service) })
	}
	both.Wait()
	s.Equal("groups on each port", groups(), []int{2, 2})
	s.Remove(other)
	s.Equal("rules", rulesOf(project), []string{"[ingress tcp 30080 10.0.0.0/24]", "[ingress tcp 32000 10.0.0.0/24]"})

	web.Annotations[prefix+"node-selector"], web.Spec.Ports[0].NodePort = "kubernetes.io/hostname=b", 31000
	s.Ensure(web)
	s.Equal("groups and rules", []any{groups(), rulesOf(project)[0], len(rulesOf(project))}, []any{[]int{0, 1}, "[ingress tcp 31000 10.0.0.0/24]", 2})

	project.DeleteBalancer(idOf(web))
	s.Remove(web)
	s.Equal("leftovers and groups", []any{project.Leftovers(), groups()}, []any{[]string{}, []int{0, 0}})
}

func TestOVNEnforcesSourceRangesOrSaysThatItCannot(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "lb-provider=ovn")
	s.Join("a")
	service := local(s.NewService("web", nil, 80))
	service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
	s.Refused(service, "LoadBalancerSourceRangesIgnored", "manage-security-groups")
	s.Refused(s.NewService("proxied", annotations("proxy-protocol", "true"), 80), "InvalidLoadBalancerSetting", "ovn")

	managing := subject(t, project, "lb-provider=ovn\nmanage-security-groups=true")
	managing.SetNodes(s.Nodes()...)
	managing.Ensure(service)
	s.Equal("listeners", outline(project, service), []string{"80/TCP TCP SOURCE_IP_PORT monitor=TCP [[30080 <nil>]]"})
	s.Equal("rules", rulesOf(project), []string{"[ingress tcp 30080 10.0.0.0/24]", "[ingress tcp 30080 192.0.2.0/24]", "[ingress tcp 32000 10.0.0.0/24]"})

	unmanaging := subject(t, project, "lb-provider=ovn")
	unmanaging.SetNodes(s.Nodes()...)
	s.Warned(unmanaging.Ensure(service).Warnings, "LoadBalancerSourceRangesIgnored")
	s.Equal("groups", len(project.Described("security-groups")), 0)
}

func TestSourceRangesDoNotFailOpenOnAnOldOrSilentOctavia(t *testing.T) {
	s, project := simulate(t, simulator.Options{OctaviaMinor: 11}, "")
	s.Join("a")
	service := s.NewService("web", nil, 80)
	service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
	s.Refused(service, "LoadBalancerSourceRangesIgnored", "2.12")
	project.Inject(sim.Fault{Match: "GET /octavia/$", Status: http.StatusBadGateway})
	if _, err := subject(t, project, "").Balancers().Ensure(t.Context(), service); err == nil || len(project.Balancers()) > 0 {
		t.Errorf("without the version: %v, and %d load balancers", err, len(project.Balancers()))
	}
}

func TestErrorAndStuckStates(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "")
	s.Join("a")
	service := s.NewService("web", nil, 80)
	project.Sim.FailCreates(1)
	if _, err := s.Balancers().Ensure(t.Context(), service); err == nil {
		t.Fatal("ERROR went unnoticed")
	}
	failed := project.LoadBalancers()[0]
	plan, err := s.Balancers().Plan(t.Context(), service, time.Now())
	s.Must(err)
	s.Warned(plan.Warnings, "LoadBalancerInError", "built again")
	s.Ensure(service)
	s.Equal("rebuilt, on the same address", []any{idOf(service) != failed.ID, addressOf(service), len(project.Leftovers())}, []any{true, failed.Address, 2})

	setStatus := func(kind, status string, ago time.Duration) {
		project.Sim.Edit(kind, func(o object) { o["provisioning_status"] = status })
		project.Sim.Edit("loadbalancers", func(lb object) { lb["updated_at"] = time.Now().Add(-ago).UTC().Format(simulator.StampLayout) })
	}
	setStatus("listeners", "PENDING_CREATE", time.Hour)
	s.Warned(s.Ensure(service).Warnings, "LoadBalancerStuck", "listener", "PENDING_CREATE")
	setStatus("loadbalancers", "PENDING_UPDATE", time.Hour)
	plan, err = s.Balancers().Plan(t.Context(), service, time.Now())
	s.Must(err)
	s.Warned(plan.Warnings, "LoadBalancerStuck", "PENDING_UPDATE")
	setStatus("loadbalancers", "ERROR", 0)
	s.Refused(service, "LoadBalancerInError", "failover")
	s.Remove(service)
	s.Equal("leftovers", project.Leftovers(), []string{})
}

func TestPendingLoadBalancersShareTheirPolls(t *testing.T) {
	s, project := simulate(t, simulator.Options{PendingTime: 3 * time.Second}, "")
	s.Join("a")
	reconciler := s.Balancers()
	var services []*v1.Service
	for _, name := range rig.Names("web", 10) {
		services = append(services, s.NewService(name, nil, 80))
	}
	var all sync.WaitGroup
	for _, service := range services {
		all.Go(func() {
			if _, err := reconciler.Ensure(t.Context(), service); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	// Alone, each would read twice and poll five times.
	if reads := len(project.Calls().Matching("GET .*/loadbalancers")); reads > 45 {
		t.Errorf("%d reads of load balancers for 10 Services", reads)
	}
}

// asOCCM strips what Causeway adds to the cloud and the Service.
func asOCCM(project *stack.Project, service *v1.Service) {
	project.Sim.Edit("loadbalancers", func(lb object) { lb["tags"] = []any{lb["name"]} })
	project.Sim.Edit("floatingips", func(ip object) { ip["tags"] = []any{} })
	delete(service.Annotations, "causeway/owned-load-balancer")
}

func TestWhatOCCMBuiltOnlyGainsMarks(t *testing.T) {
	s, project := simulate(t, simulator.Options{}, "")
	s.Join("a")
	service := s.NewService("web", nil, 80)
	s.Ensure(service)
	asOCCM(project, service)
	before, calls := outline(project, service), len(project.Calls())
	// OCCM would have applied neither.
	local(service).Spec.SessionAffinity = v1.ServiceAffinityClientIP
	delete(service.Annotations, prefix+"load-balancer-id")
	warnings := s.Ensure(service).Warnings
	s.Warned(warnings, "LocalPolicyWithoutMonitor", "enable-health-monitor")
	s.Warned(warnings, "SessionAffinityIgnored")
	s.Equal("listeners and writes", []any{outline(project, service), len(project.Calls()[calls:].Writes())}, []any{before, 2})

	asOCCM(project, service)
	project.DeleteBalancer(idOf(service))
	address := addressOf(service)
	s.Ensure(service)
	s.Equal("address after a deletion by hand", addressOf(service), address)
	private := s.NewService("private", map[string]string{internal: "true"}, 81)
	s.Ensure(private)
	// Both were deleted before Causeway had marked anything.
	for _, service := range []*v1.Service{service, private} {
		asOCCM(project, service)
		s.Remove(service)
	}
	s.Equal("leftovers", project.Leftovers(), []string{})
}

func TestAnotherClustersLoadBalancerIsNeverTaken(t *testing.T) {
	for _, madeByOCCM := range []bool{true, false} {
		t.Run(fmt.Sprint("made by OCCM=", madeByOCCM), func(t *testing.T) {
			theirs, project := simulate(t, simulator.Options{}, "")
			theirs.Join("a")
			original := theirs.NewService("web", nil, 80)
			theirs.Ensure(original)
			if madeByOCCM {
				asOCCM(project, original)
			}
			before := project.LoadBalancers()

			s := subject(t, project, "")
			s.ClusterID = "other-cluster"
			s.Join("b")
			pointed := s.NewService("web", annotations("load-balancer-id", idOf(original)), 80)
			s.Refused(pointed, "LoadBalancerOwnedByOther", "load-balancer-id")
			s.Remove(pointed)
			namesake := s.NewService("web", nil, 80)
			if !madeByOCCM {
				namesake.Annotations = maps.Clone(original.Annotations)
			}
			s.Remove(namesake.DeepCopy())
			s.Ensure(namesake)
			s.Equal("it has its own", idOf(namesake) != idOf(original), true)
			s.Remove(namesake)
			s.Equal("load balancers", project.LoadBalancers(), before)
		})
	}
}

func TestASharedLoadBalancerGoesWithItsLastUser(t *testing.T) {
	s, project := start(t, "")
	s.Join("a")
	owner := s.NewService("owner", nil, 80)
	s.Ensure(owner)
	shared := annotations("load-balancer-id", idOf(owner))
	s.Refused(s.NewService("clash", shared, 80), "LoadBalancerPortTaken", "80/TCP")
	guest := s.NewService("guest", shared, 443)
	s.Ensure(guest)
	s.Ensure(owner)
	s.Equal("address and ports", []any{addressOf(guest), project.LoadBalancers()[0].Ports}, []any{addressOf(owner), map[int32]int32{80: 30080, 443: 30443}})
	s.Refused(s.NewService("third", shared, 22), "LoadBalancerShareLimit", "max-shared-lb=2")
	s.Refused(s.NewService("lost", annotations("load-balancer-id", "0d7b6a0e-0000-4000-8000-000000000000"), 22), "LoadBalancerNotFound")

	s.Remove(owner)
	lb := project.LoadBalancers()[0]
	s.Equal("address and ports", []any{lb.Address, lb.Ports}, []any{addressOf(guest), map[int32]int32{443: 30443}})
	s.Remove(guest)
	s.Equal("leftovers", project.Leftovers(), []string{})
}

func TestAUsersOwnLoadBalancerSurvivesItsService(t *testing.T) {
	s, project := start(t, "")
	s.Join("a")
	id := project.Octavia.Create("lbaas/loadbalancers", object{"name": "terraform", "vip_subnet_id": project.SubnetID}).ID()
	project.Settle(id)
	project.Octavia.Create("lbaas/listeners", object{"loadbalancer_id": id, "protocol": "TCP", "protocol_port": 6443})
	service := s.NewService("web", annotations("load-balancer-id", id), 80)
	service.Annotations[internal] = "true"
	s.Ensure(service)
	s.Equal("listeners", len(project.Listeners(id)), 2)
	s.Remove(service)
	s.Equal("listeners, pools and annotation", []any{outline(project, service), len(project.Balancers()[0].Items("pools")), idOf(service)},
		[]any{[]string{"6443/TCP <nil> <nil> monitor= []"}, 0, id})
}
