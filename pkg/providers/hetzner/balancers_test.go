package hetzner_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim"
	hetznersim "github.com/causeway-ccm/causeway/e2e/sim/hetzner"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

const (
	prefix       = "load-balancer.hetzner.cloud/"
	labelService = "hcloud-ccm/service-uid"
)

func annotations(pairs ...string) env {
	all := env{}
	for i := 0; i < len(pairs); i += 2 {
		all[prefix+pairs[i]] = pairs[i+1]
	}
	return all
}

func targetOf(server providertest.Server) hetznersim.Target {
	id, _ := strconv.ParseInt(server.ID, 10, 64)
	return hetznersim.Target{Server: id}
}

func tcpListener(port int32) hetznersim.Listener {
	return hetznersim.Listener{Protocol: "tcp", Port: port, NodePort: 30000 + port, Check: hetznersim.Check{Protocol: "tcp", Port: 30000 + port, Interval: 15, Timeout: 10, Retries: 3}}
}

func shown(service *v1.Service) (ingress []string) {
	for _, entry := range service.Status.LoadBalancer.Ingress {
		if entry.IPMode == nil {
			ingress = append(ingress, entry.Hostname)
		} else {
			ingress = append(ingress, entry.IP+" "+string(*entry.IPMode))
		}
	}
	return ingress
}

func TestADefaultLoadBalancerTakesOneWrite(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	server := s.Join("a")[0]
	service := s.NewService("web", nil, 80)
	service.UID = "01234567-89ab-cdef-0123-456789abcdef"
	s.Equal("warnings", len(s.Ensure(service).Warnings), 0)
	lb := cloud.Balancers()[0]
	s.Equal("load balancer", []any{lb.Name, lb.Type, lb.Location, lb.Labels[labelService], lb.Labels["causeway/cluster"], lb.Listeners, lb.Targets}, []any{
		"a0123456789abcdef0123456789abcde", "lb11", "fsn1", string(service.UID), "this-cluster", []hetznersim.Listener{tcpListener(80)}, []hetznersim.Target{targetOf(server)},
	})
	s.Equal("status", shown(service), []string{lb.IPv4() + " VIP", lb.IPv6() + " VIP", lb.Private.String() + " VIP"})
	s.Equal("writes", len(cloud.Calls().Writes()), 1)
}

func TestEachAnnotationTakesEffect(t *testing.T) {
	type balancer = *hetznersim.Balancer
	check := func(lb balancer, _ *v1.Service) any { return lb.Listeners[0].Check }
	status := func(_ balancer, service *v1.Service) any { return shown(service) }
	for name, c := range map[string]struct {
		annotations env
		observe     func(balancer, *v1.Service) any
		want        any
	}{
		"name":      {annotations("name", " web "), func(lb balancer, _ *v1.Service) any { return lb.Name }, "web"},
		"type":      {annotations("type", "LB21"), func(lb balancer, _ *v1.Service) any { return lb.Type }, "lb21"},
		"algorithm": {annotations("algorithm-type", "Least_Connections"), func(lb balancer, _ *v1.Service) any { return lb.Algorithm }, "least_connections"},
		"selector":  {annotations("node-selector", "kubernetes.io/hostname in (b)"), func(lb balancer, _ *v1.Service) any { return len(lb.Targets) }, 1},
		"hostname":  {annotations("hostname", "lb.example.com"), status, []string{"lb.example.com"}},
		"private only": {
			annotations("use-private-ip", "True", "disable-public-network", " true"),
			func(lb balancer, service *v1.Service) any {
				return []any{lb.Public, lb.Targets[0].UsePrivateIP, lb.Targets[1].UsePrivateIP, shown(service)}
			},
			[]any{false, true, true, []string{"10.0.200.1 VIP"}},
		},
		"PROXY on IPv4 only": {
			annotations("uses-proxyprotocol", "true", "ipv6-disabled", "true", "disable-private-ingress", "true"),
			func(lb balancer, service *v1.Service) any {
				return lb.Listeners[0].ProxyProtocol && fmt.Sprint(shown(service)) == "["+lb.IPv4()+" Proxy]"
			},
			true,
		},
		"TCP check": {
			annotations("health-check-port", "8080", "health-check-interval", "5", "health-check-timeout", "4s", "health-check-retries", "2"), check,
			hetznersim.Check{Protocol: "tcp", Port: 8080, Interval: 5, Timeout: 4, Retries: 2},
		},
		"HTTP check": {
			annotations("health-check-protocol", "HTTP", "health-check-http-domain", "example.com", "health-check-http-path", "/up",
				"http-status-codes", "200, 3??", "health-check-http-validate-certificate", "true"), check,
			hetznersim.Check{Protocol: "http", Port: 30080, Interval: 15, Timeout: 10, Retries: 3, HTTP: &hetznersim.HTTPCheck{Domain: "example.com", Path: "/up", StatusCodes: []string{"200", "3??"}, TLS: true}},
		},
		"HTTPS check": {
			annotations("health-check-protocol", "https"), check,
			hetznersim.Check{Protocol: "http", Port: 30080, Interval: 15, Timeout: 10, Retries: 3, HTTP: &hetznersim.HTTPCheck{Path: "/", StatusCodes: []string{"2??", "3??"}, TLS: true}},
		},
	} {
		for _, later := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, later=%t", name, later), func(t *testing.T) {
				s, cloud := start(t, hetznersim.Options{}, nil)
				s.Join("a", "b")
				service := s.NewService("web", nil, 80)
				if later {
					s.Ensure(service)
					cloud.ForbidEmptyBalancers()
				}
				service.Annotations = c.annotations
				s.Ensure(service)
				s.Equal("load balancers", len(cloud.Balancers()), 1)
				s.Equal("effect", c.observe(cloud.Balancers()[0], service), c.want)
			})
		}
	}
}

func TestPlacementAndDefaultsFromTheEnvironment(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, env{"HCLOUD_LOAD_BALANCERS_TYPE": "lb21", "HCLOUD_LOAD_BALANCERS_USES_PROXYPROTOCOL": "true"})
	s.Join("a")
	s.Ensure(s.NewService("located", annotations("location", "HEL1", "network-zone", "eu-central", "uses-proxyprotocol", "false"), 80))
	s.Ensure(s.NewService("zoned", annotations("location", "", "network-zone", "eu-central", "private-ipv4", "10.0.7.7", "use-private-ip", "true"), 80))
	located, zoned := cloud.Balancers()[0], cloud.Balancers()[1]
	s.Equal("located", []any{located.Location, located.Type, located.Listeners[0].ProxyProtocol}, []any{"hel1", "lb21", false})
	s.Equal("zoned", []any{zoned.Private, len(zoned.Targets), zoned.Listeners[0].ProxyProtocol}, []any{netip.MustParseAddr("10.0.7.7"), 1, true})
	s.Refused(s.NewService("nowhere", annotations("location", ""), 80), "InvalidLoadBalancerSetting", prefix+"location")
}

func TestWhatCannotBeHonouredIsSaid(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	servers := s.Join("a", "b")
	cloud.EditServer(servers[1], func(server *hetznersim.Server) { server.IPv4 = netip.Addr{} })
	service := s.NewService("web", annotations("locaton", "nbg1", "ipv4-rdns", "lb.example.com", "health-check-http-path", "/up"), 80, 53, 81)
	service.Spec.Ports[1].Protocol, service.Spec.Ports[2].NodePort = v1.ProtocolUDP, 0
	service.Spec.SessionAffinity, service.Spec.LoadBalancerIP = v1.ServiceAffinityClientIP, "198.19.9.9"
	warnings := s.Ensure(service).Warnings
	for reason, part := range map[string]string{
		"UnknownAnnotation": `Did you mean "location"`, "AnnotationNotSupported": "ipv4-rdns", "HealthCheckSettingIgnored": "health-check-protocol",
		"UnsupportedProtocolConfigured": "53/UDP", "NodePortMissing": "81", "SessionAffinityIgnored": "ClientIP", "LoadBalancerIPIgnored": "198.19.9.9",
		"TargetUnreachable": "Node b",
	} {
		s.Warned(warnings, reason, part)
	}
	s.Equal("listeners", cloud.Balancers()[0].Listeners, []hetznersim.Listener{tcpListener(80)})

	service.Annotations = annotations("health-check-retries", "9", "use-private-ip", "yes please", "name", "other")
	s.Refused(service, "InvalidLoadBalancerSetting", `health-check-retries="9"`, "1 to 5", `use-private-ip="yes please"`)
	s.Refused(s.NewService("typed", annotations("type", "lb12"), 80), "InvalidLoadBalancerSetting", "lb12", "lb11")
	s.Refused(s.NewService("tls", annotations("protocol", "https"), 443), "AnnotationNotSupported", "protocol=https")
	s.Remove(service)
	s.Equal("leftovers", cloud.Leftovers(), []string{})
}

func TestSourceRangesDoNotFailOpenInSilence(t *testing.T) {
	s, _ := start(t, hetznersim.Options{}, nil)
	s.Join("a")
	service := s.NewService("web", nil, 80)
	service.Spec.LoadBalancerSourceRanges = []string{"192.0.2.0/24"}
	s.Refused(service, "LoadBalancerSourceRangesIgnored", "192.0.2.0/24")
	service.Annotations["causeway/accept-unenforced-source-ranges"] = "true"
	s.Equal("warnings", len(s.Ensure(service).Warnings), 0)
	clear(service.Annotations)
	s.Warned(s.Ensure(service).Warnings, "LoadBalancerSourceRangesIgnored")
}

func TestWhatHCCMBuiltOnlyGainsAMark(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	server := s.Join("a")[0]
	service := s.NewService("web", annotations("protocol", "https", "http-certificates", "site"), 443)
	tuned := tcpListener(443)
	tuned.Protocol, tuned.ProxyProtocol, tuned.Check.Interval = "https", true, 5
	theirs := cloud.AddBalancer(hetznersim.Balancer{
		Name: "renamed-by-hand", Type: "lb21", Algorithm: "least_connections", Private: netip.MustParseAddr("10.0.3.3"),
		Labels:    env{labelService: string(service.UID), "team": "web"},
		Listeners: []hetznersim.Listener{tuned}, Targets: []hetznersim.Target{targetOf(server), {IP: "203.0.113.7"}},
	})
	s.Warned(s.Ensure(service).Warnings, "ProxyProtocolKept")
	theirs.Labels["causeway/cluster"] = "this-cluster"
	rig.Equal(t, "load balancer", cloud.Balancers(), []*hetznersim.Balancer{theirs})
	s.Equal("writes", len(cloud.Calls().Writes()), 1)
}

func TestOurOwnListenersReturnToTheirDefaults(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	s.Join("a")
	service := s.NewService("web", annotations("uses-proxyprotocol", "true", "health-check-protocol", "http", "health-check-retries", "5"), 80)
	s.Ensure(service)
	clear(service.Annotations)
	s.Ensure(service)
	s.Equal("listeners", cloud.Balancers()[0].Listeners, []hetznersim.Listener{tcpListener(80)})
}

func TestAdoptionByName(t *testing.T) {
	for name, c := range map[string]struct {
		labels      env
		theirTarget bool
		adopted     bool
	}{
		"made by hand":                  {nil, true, true},
		"stale label of an old HCCM":    {env{labelService: "dead"}, false, true},
		"orphan of this cluster":        {env{labelService: "dead", "causeway/cluster": "this-cluster"}, true, true},
		"HCCM's in another cluster":     {env{labelService: "theirs"}, true, false},
		"Causeway's in another cluster": {env{labelService: "theirs", "causeway/cluster": "other"}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			s, cloud := start(t, hetznersim.Options{}, nil)
			target := s.Join("a")[0]
			if c.theirTarget {
				target = cloud.CreateServers("stranger")[0]
			}
			existing := cloud.AddBalancer(hetznersim.Balancer{Name: "web", Labels: c.labels, Targets: []hetznersim.Target{targetOf(target)}})
			service := s.NewService("web", annotations("name", "web"), 80)
			if c.adopted {
				s.Equal("address", s.Ensure(service).Status.Ingress[0].IP, existing.IPv4())
				s.Remove(service)
				s.Equal("leftovers", cloud.Leftovers(), []string{})
				return
			}
			s.Refused(service, "LoadBalancerOwnedByOther", `"web"`)
			s.Remove(service)
			rig.Equal(t, "load balancers", cloud.Balancers(), []*hetznersim.Balancer{existing})
		})
	}
}

func TestAProtectedLoadBalancerStaysForTheNextCluster(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	s.Join("a")
	service := s.NewService("web", annotations("name", "web"), 80)
	address := s.Ensure(service).Status.Ingress[0].IP
	cloud.EditBalancer(cloud.Balancers()[0].ID, func(lb *hetznersim.Balancer) { lb.Protected = true })
	before := cloud.LoadBalancers()
	s.Remove(service)
	s.Equal("load balancers", cloud.LoadBalancers(), before)

	next := providertest.NewSubject(t, cloud)
	next.ClusterID = "next-cluster"
	next.Join("b")
	s.Equal("address", next.Ensure(next.NewService("web", annotations("name", "web"), 80)).Status.Ingress[0].IP, address)
}

func TestAFullLoadBalancerIsNeverEmptiedAndItsChoiceIsStable(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	s.Join(rig.Names("node", 55)...)
	nodes := s.Nodes()
	s.SetNodes(nodes[30:]...)
	service := s.NewService("web", nil, 1, 2, 3, 4, 5)
	s.Ensure(service)
	cloud.ForbidEmptyBalancers()
	chosen := cloud.LoadBalancers()[0].Targets

	s.SetNodes(nodes...)
	s.Warned(s.Ensure(service).Warnings, "MaxTargetsReached", "lb11", "25")
	s.Equal("targets", cloud.LoadBalancers()[0].Targets, chosen)

	s.SetNodes(nodes[:25]...)
	service.Spec.Ports = providertest.Ports(6, 7, 8, 9, 10)
	s.Ensure(service)
	lb := cloud.LoadBalancers()[0]
	s.Equal("listeners and targets", []any{len(lb.Ports), lb.Ports[10], len(lb.Targets), lb.Targets[0]}, []any{5, int32(30010), 25, "node-0"})

	s.SetNodes(nodes...)
	service.Annotations = annotations("type", "lb21")
	s.Ensure(service)
	service.Annotations = annotations("type", "lb11")
	s.Warned(s.Ensure(service).Warnings, "LoadBalancerTypeTooSmall")
	s.Equal("targets", len(cloud.LoadBalancers()[0].Targets), 55)
	s.SetNodes(nodes[:3]...)
	s.Ensure(service)
	s.Equal("type", cloud.Balancers()[0].Type, "lb11")
}

func TestTheOnlyHealthyTargetIsNotTakenOutToSwitchIt(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	s.Join("a")
	service := s.NewService("web", nil, 80)
	s.Ensure(service)
	cloud.ForbidEmptyBalancers()
	service.Annotations = annotations("use-private-ip", "true")
	s.Warned(s.Ensure(service).Warnings, "TargetNotSwitched")
	s.Join("b")
	s.Ensure(service)
	lb := cloud.Balancers()[0]
	s.Equal("private targets", []bool{lb.Targets[0].UsePrivateIP, lb.Targets[1].UsePrivateIP}, []bool{true, true})
}

func TestNothingIsRemovedWhileItsSuccessorFails(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	s.Join("a")
	service := s.NewService("web", nil, 80)
	s.Ensure(service)
	cloud.ForbidEmptyBalancers()
	cloud.FailActions("add_service", 1)
	service.Spec.Ports = providertest.Ports(443)
	if _, err := s.Balancers().Ensure(t.Context(), service); err == nil {
		t.Error("a failed action went unnoticed")
	}
	s.Equal("ports", cloud.LoadBalancers()[0].Ports, map[int32]int32{80: 30080})
	s.Ensure(service)
	s.Equal("ports", cloud.LoadBalancers()[0].Ports, map[int32]int32{443: 30443})
}

func TestNeitherALostReplyNorAListingThatMissesMakesADuplicateOrALeak(t *testing.T) {
	s, cloud := start(t, hetznersim.Options{}, nil)
	s.Join("a")
	service := s.NewService("web", nil, 80)
	cloud.Inject(sim.Fault{Match: "POST /v1/load_balancers$", Times: 1, AfterEffect: true, Status: http.StatusGatewayTimeout})
	if _, err := s.Balancers().Ensure(t.Context(), service); err == nil {
		t.Error("the time-out went unnoticed")
	}
	cloud.EditBalancer(cloud.Balancers()[0].ID, func(lb *hetznersim.Balancer) { lb.Unlisted = true })
	service.Annotations = annotations("name", "renamed")
	s.Ensure(service)
	s.Equal("load balancers", cloud.Leftovers(), []string{"load balancer renamed"})
	s.Remove(service)
	s.Equal("leftovers", cloud.Leftovers(), []string{})
}
