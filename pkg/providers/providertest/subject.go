package providertest

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
	"github.com/causeway-ccm/causeway/pkg/loadbalancers"
	"github.com/causeway-ccm/causeway/pkg/providers"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// Subject is a provider joined to the core, in a cluster that exists only in memory.
type Subject struct {
	*testing.T
	Cloud    Fixture
	Provider *providers.Provider
	Servers  *instances.Directory
	// ClusterID goes into the marks.
	ClusterID string

	mu       sync.Mutex
	nodes    []*v1.Node
	services []*v1.Service
	warnings []*cloudapi.Warning
}

// Settings returns what a controller with this access would be given, in a cluster without Nodes.
func (a Access) Settings() providers.Settings {
	return providers.Settings{
		LookupEnv:  func(key string) (string, bool) { value, ok := a.Env[key]; return value, ok },
		ReadFile:   os.ReadFile,
		ConfigFile: a.ConfigFile, ClusterName: cmp.Or(a.ClusterName, "kubernetes"),
		Nodes: func() []*v1.Node { return nil },
		Warn:  func(*cloudapi.Warning) {},
	}
}

// NewSubject starts the fixture's provider, after any changes to its access.
func NewSubject(t *testing.T, cloud Fixture, changes ...func(*Access)) *Subject {
	s := &Subject{T: t, Cloud: cloud, ClusterID: "this-cluster"}
	access := cloud.Access()
	for _, change := range changes {
		change(&access)
	}
	settings := access.Settings()
	settings.Nodes = s.Nodes
	settings.Warn = func(warning *cloudapi.Warning) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.warnings = append(s.warnings, warning)
	}
	var err error
	s.Provider, err = providers.New(access.Provider, settings)
	s.Must(err)
	s.Servers = instances.NewDirectory(s.Provider.Instances, s.Nodes)
	return s
}

// Must stops the test on an error.
func (s *Subject) Must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// Equal fails the test if the values differ. Nil and empty are equal.
func (s *Subject) Equal(what string, got, want any) {
	s.Helper()
	if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})); diff != "" {
		s.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Nodes returns the cluster's Nodes.
func (s *Subject) Nodes() []*v1.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.nodes)
}

// SetNodes replaces the cluster's Nodes.
func (s *Subject) SetNodes(nodes ...*v1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nodes = nodes
}

// ClusterWarnings returns what the provider has said through Settings.Warn.
func (s *Subject) ClusterWarnings() []*cloudapi.Warning {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.warnings)
}

// Join creates servers with initialised Nodes, whose pod ranges are 10.244.0.0/24 and onwards.
func (s *Subject) Join(names ...string) []Server {
	servers, nodes := s.Cloud.CreateServers(names...), s.Nodes()
	for _, server := range servers {
		podCIDR := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, byte(len(nodes)), 0}), 24)
		nodes = append(nodes, &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: server.Name, Labels: map[string]string{v1.LabelHostname: server.Name}},
			Spec:       v1.NodeSpec{ProviderID: server.ProviderID, PodCIDRs: []string{podCIDR.String()}},
			Status: v1.NodeStatus{
				Addresses:  []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: server.Address.String()}},
				Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
			},
		})
	}
	s.SetNodes(nodes...)
	return servers
}

// Routes returns a reconciler for 10.244.0.0/16 and fd00:244::/56.
func (s *Subject) Routes() *routes.Reconciler {
	cidrs, err := routes.ParseClusterCIDRs("10.244.0.0/16,fd00:244::/56")
	s.Must(err)
	return routes.NewReconciler(s.Provider.Routes, cidrs, s.Servers, s.Nodes, nil)
}

// SettleRoutes applies one plan, and checks that the next is empty.
func (s *Subject) SettleRoutes() {
	s.Helper()
	reconciler := s.Routes()
	plan, err := reconciler.Plan(s.Context())
	s.Must(err)
	s.Must(reconciler.Apply(s.Context(), plan, func(routes.Route, error) {}))
	plan, err = reconciler.Plan(s.Context())
	s.Must(err)
	if !plan.Empty() {
		s.Errorf("the second plan is not empty: %+v", plan.Decisions)
	}
}

// NewService adds a Service to the cluster. The node port of each TCP port is 30000 more.
func (s *Subject) NewService(name string, annotations map[string]string, ports ...int32) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault, UID: uuid.NewUUID(), Annotations: map[string]string{}},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, IPFamilies: []v1.IPFamily{v1.IPv4Protocol}, Ports: Ports(ports...)},
	}
	maps.Copy(service.Annotations, annotations)
	s.services = append(s.services, service)
	return service
}

// Ports returns TCP ports whose node ports are 30000 more.
func Ports(ports ...int32) (all []v1.ServicePort) {
	for _, port := range ports {
		all = append(all, v1.ServicePort{Protocol: v1.ProtocolTCP, Port: port, NodePort: 30000 + port})
	}
	return all
}

// Balancers returns a reconciler that has just started.
func (s *Subject) Balancers() *loadbalancers.Reconciler {
	return loadbalancers.NewReconciler(s.Provider.LoadBalancers, s.Servers, s.Nodes, func(context.Context) (loadbalancers.Owners, error) {
		return loadbalancers.Owners{ClusterIDs: []string{s.ClusterID}, Services: func() []*v1.Service { return s.services }}, nil
	}, nil)
}

// Ensure settles the Service's load balancer, records the outcome on the Service
// as the controller would, and checks that a second plan is empty.
func (s *Subject) Ensure(service *v1.Service) *loadbalancers.Plan {
	s.Helper()
	plan, err := s.Balancers().Ensure(s.Context(), service)
	s.Must(err)
	record(service, plan)
	second, err := s.Balancers().Plan(s.Context(), service, time.Now())
	s.Must(err)
	for _, step := range second.Steps {
		s.Errorf("the second plan would %s", step.Description)
	}
	return plan
}

// Remove deletes what was made for the Service, and takes the Service out of the cluster.
func (s *Subject) Remove(service *v1.Service) {
	s.Helper()
	plan, err := s.Balancers().Remove(s.Context(), service)
	s.Must(err)
	record(service, plan)
	s.Forget(service)
}

// Forget takes the Service out of the cluster without cleaning up.
func (s *Subject) Forget(service *v1.Service) {
	s.services = slices.DeleteFunc(s.services, func(other *v1.Service) bool { return other == service })
}

func record(service *v1.Service, plan *loadbalancers.Plan) {
	service.Status.LoadBalancer = plan.Status
	maps.Copy(service.Annotations, plan.Annotations)
	maps.DeleteFunc(service.Annotations, func(key, value string) bool { _, written := plan.Annotations[key]; return written && value == "" })
}

// Refused checks that the Service is refused, without a write, with a message that has all the parts.
func (s *Subject) Refused(service *v1.Service, reason string, parts ...string) {
	s.Helper()
	before := len(s.Cloud.Calls())
	_, err := s.Balancers().Ensure(s.Context(), service)
	refusal, ok := errors.AsType[*cloudapi.Warning](err)
	if !ok {
		s.Fatalf("got %v, want a refusal for %s", err, reason)
	}
	s.Warned([]*cloudapi.Warning{refusal}, reason, parts...)
	s.Equal("writes", s.Cloud.Calls()[before:].Writes(), Calls{})
}

// Warned checks that one of the warnings has this reason, and a message with all the parts.
func (s *Subject) Warned(warnings []*cloudapi.Warning, reason string, parts ...string) {
	s.Helper()
	if !slices.ContainsFunc(warnings, func(w *cloudapi.Warning) bool {
		return w.Reason == reason && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(w.Message, part) })
	}) {
		s.Errorf("no %s warning says %q; got %v", reason, parts, warnings)
	}
}
