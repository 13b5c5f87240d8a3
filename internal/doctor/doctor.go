// Package doctor checks a cluster, its cloud and the controller's settings against each other.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/causeway-ccm/causeway/internal/inspect"
	"github.com/causeway-ccm/causeway/internal/kube"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/instances"
)

// Severity says how much a finding matters.
type Severity string

// The severities.
const (
	OK Severity = "ok"
	// Warning is worth a look, and no reason to stop a migration.
	Warning Severity = "warning"
	Fault   Severity = "fault"
)

// Finding is the outcome of a check. Unless it is OK, its message says what to do.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Object is what it is about, such as "Node a".
	Object  string `json:"object,omitempty"`
	Message string `json:"message"`
}

// Report is the output of ccmctl doctor.
type Report struct {
	Findings []Finding `json:"findings"`
	Faults   int       `json:"faults"`
}

// check adds findings under one name.
type check struct {
	report *Report
	name   string
}

func (c check) say(severity Severity, object, format string, args ...any) {
	c.report.Findings = append(c.report.Findings, Finding{c.name, severity, object, fmt.Sprintf(format, args...)})
	if severity == Fault {
		c.report.Faults++
	}
}

// passed says that all is well, unless the check has found something.
func (c check) passed(format string, args ...any) {
	if !slices.ContainsFunc(c.report.Findings, func(f Finding) bool { return f.Check == c.name }) {
		c.say(OK, "", format, args...)
	}
}

// harmless are the controller's warnings after which everything still works as it did under the peer.
var harmless = []string{
	"SettingIgnored", "IPv6NotRouted", "SessionAffinityIgnored", "LoadBalancerIPIgnored", "LoadBalancerSingleStack", "ProxyProtocolKept",
	"HealthCheckSettingIgnored", "UnsupportedProtocolConfigured", "MaxTargetsReached", "LocalPolicyWithoutMonitor",
	"LoadBalancerAvailabilityZonesIgnored", "LoadBalancerProtected",
}

func (c check) relay(object string, warnings ...*cloudapi.Warning) {
	for _, warning := range warnings {
		if slices.Contains(harmless, warning.Reason) {
			c.say(Warning, object, "%s", warning.Message)
		} else {
			c.say(Fault, object, "%s", warning.Message)
		}
	}
}

// Run makes every check that it can. It changes nothing.
func Run(ctx context.Context, client kubernetes.Interface, source inspect.Source) *Report {
	report := &Report{}
	checkRights(ctx, check{report, "rbac"}, client, source.Controller)

	settings, credentials := check{report, "settings"}, check{report, "credentials"}
	cluster, err := inspect.New(client, source)
	if err != nil {
		settings.say(Fault, "", "The controller would not start. Correct this: %v", err)
		return report
	}
	settings.relay("", cluster.Provider.Warnings...)
	settings.passed("The settings of %s are valid.", source.Provider)
	if err = cluster.Read(ctx); err == nil {
		err = cluster.Servers.CheckSight(ctx)
	}
	if err != nil {
		credentials.say(Fault, "", "Check the credentials, their project and the way to the API: %v", err)
		return report
	}
	credentials.passed("The cloud accepts them.")

	checkNodes(check{report, "nodes"}, cluster)
	checkRoutes(ctx, report, cluster)
	checkLoadBalancers(ctx, check{report, "loadbalancers"}, cluster)
	checkBudget(check{report, "budget"}, cluster)
	return report
}

func checkNodes(c check, cluster *inspect.Cluster) {
	for i, node := range cluster.Nodes() {
		found, object := cluster.Found[i], "Node "+node.Name
		warnings := instances.Diagnose(node, found)
		c.relay(object, warnings...)
		switch {
		case len(warnings) > 0 || found.Err == nil:
		case errors.Is(found.Err, instances.ErrNotOurs) && !kube.Uninitialized(node):
			c.say(Warning, object, "It is left alone and gets no route (%v). If it is a server of this cloud, register it again with --cloud-provider=external.", found.Err)
		default:
			c.say(Fault, object, "Its server could not be read. Check the credentials' rights: %v", found.Err)
		}
	}
	c.passed("Each of the %d Nodes has its server.", len(cluster.Nodes()))
}

func checkLoadBalancers(ctx context.Context, c check, cluster *inspect.Cluster) {
	report, err := cluster.LoadBalancers(ctx)
	if errors.Is(err, inspect.ErrLoadBalancersOff) {
		c.passed("Load balancers are off.")
		return
	} else if err != nil {
		c.say(Fault, "", "They could not be read. Check the credentials' rights: %v", err)
		return
	}
	pending := 0
	for _, lb := range report.LoadBalancers {
		if pending += len(lb.Pending); lb.Refused != nil {
			c.say(Fault, "Service "+lb.Service, "%s", lb.Refused.Message)
		}
		c.relay("Service "+lb.Service, lb.Warnings...)
	}
	for _, orphan := range report.Orphans {
		c.say(Warning, "load balancer "+orphan.Name, "No Service uses it, and it costs money. Delete it in the cloud (ID %s) unless you need its address.", orphan.ID)
	}
	c.passed("%d Services can be served; ccmctl loadbalancers shows the %d pending changes.", len(report.LoadBalancers), pending)
}

func checkBudget(c check, cluster *inspect.Cluster) {
	if cluster.Provider.Budget == nil {
		return
	}
	const advice = "%d of %d calls are left. Find the tool in this project that spends them; below a fifth, checks for drift pause."
	switch remaining, limit := cluster.Provider.Budget(); {
	case limit == 0:
	case remaining*20 < limit:
		c.say(Fault, "", advice, remaining, limit)
	case remaining*5 < limit:
		c.say(Warning, "", advice, remaining, limit)
	default:
		c.passed("%d of %d calls are left.", remaining, limit)
	}
}
