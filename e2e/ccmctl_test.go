package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/e2e/sim/hetzner"
	"github.com/causeway-ccm/causeway/e2e/stack"
	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// expect runs ccmctl, and checks its exit code and that each pattern matches a line of its output.
func (w *world[_]) expect(code int, args string, patterns ...string) string {
	w.t.Helper()
	result := w.Tool(ccmctl, nil, strings.Fields(args)...)
	output := result.Stdout + result.Stderr
	if result.Code != code || strings.Contains(output, "\x1b") || strings.Contains(output, hetzner.Token) {
		w.t.Errorf("ccmctl %s: exit %d, want %d with no colour and no token:\n%s", args, result.Code, code, output)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)` + pattern).MatchString(output) {
			w.t.Errorf("ccmctl %s: no line matches %s:\n%s", args, pattern, output)
		}
	}
	return result.Stdout
}

func TestCcmctlShowsWhatTheControllerThenDoes(t *testing.T) {
	onEachSimulator(t, func(t *testing.T, w *simulatedWorld) {
		w.expect(1, "routes", "found no Deployment or DaemonSet", "--cloud-provider")
		w.DeployPeer(w.access)
		servers, needed := w.join("a", "b")
		spare := w.cloud.SpareAddress()
		users := providertest.Route("10.99.0.0/16", spare)
		w.cloud.AddRoute(users)
		w.cloud.AddRoute(providertest.Route(rig.PodCIDR(1), spare))
		w.cloud.AddRoute(providertest.Route(rig.PodCIDR(9), spare))
		w.Expose(rig.NewService("web", nil, 80))

		w.expect(0, "routes", `^10.99.0.0/16 .* not ours `, `^10.244.0.0/24 +`+servers[0].Address.String()+` +a +create `,
			`^10.244.1.0/24 .* b +replace .*`+spare.String(), `^10.244.9.0/24 .* delete +no Node`, `^Headroom: (97|27) more`, `^Using the settings of`)
		w.expect(0, "routes --cluster-cidr=10.244.0.0/23", `^10.244.9.0/24 .* not ours `)
		w.expect(0, "loadbalancers", `^default/web .* 1$`, `Would create load balancer`)
		w.expect(1, "routes -o xml", "use one of")
		rig.Equal(t, "writes", w.cloud.Calls().Writes(), nil)

		controller := w.start()
		w.awaitRoutes(append(needed, users)...)
		w.awaitBalancer("web", "a", "b")
		w.awaitPasses(controller, balancerPasses)
		controller.Kill()
		address := w.cloud.LoadBalancers()[0].Address
		w.expect(0, "loadbalancers", `^default/web .* `+address+`.* 80/TCP +a,b +0$`)

		// The field names are a promise to scripts.
		var fromJSON, fromYAML map[string]any
		rig.Must(t, json.Unmarshal([]byte(w.expect(0, "routes -o json")), &fromJSON))
		rig.Must(t, yaml.Unmarshal([]byte(w.expect(0, "routes -o YAML")), &fromYAML))
		rig.Equal(t, "YAML", fromYAML, fromJSON)
		rig.Equal(t, "JSON", []any{fromJSON["clusterCIDRs"], fromJSON["warnings"], fromJSON["routes"].([]any)[1]}, []any{[]any{rig.ClusterCIDR}, []any{}, map[string]any{
			"destination": "10.244.0.0/24", "gateway": servers[0].Address.String(), "node": "a", "verdict": "keep", "reason": "the Node's pod range",
		}})

		w.EditService("web", func(service *v1.Service) { service.Finalizers = nil })
		w.DeleteService("web")
		w.expect(0, "loadbalancers -o json", `"loadBalancers": \[\]`, `"orphans": \[$`, `"`+address+`"`)
		w.expect(0, "loadbalancers", "cost money", address)
	})
}

func TestCcmctlTakesSettingsAsTheControllerDoes(t *testing.T) {
	onEachSimulator(t, func(t *testing.T, w *simulatedWorld) {
		w.join("a")
		flags := []string{"routes", "--cloud-provider", w.access.Provider, "--cloud-config", w.access.ConfigFile, "--kubeconfig", w.Kubeconfig}
		if result := w.Tool(ccmctl, w.access.Env, flags...); result.Code != 1 || !strings.Contains(result.Stderr, "--cluster-cidr is required") {
			t.Errorf("without a range: %+v", result)
		}
		if result := w.Tool(ccmctl, w.access.Env, append(flags, "--cluster-cidr", rig.ClusterCIDR)...); result.Code != 0 || !strings.Contains(result.Stdout, "create") {
			t.Errorf("with a range: %+v", result)
		}
	})
}

func TestDoctorOnHetzner(t *testing.T) {
	w := onHetzner(t)
	account := w.DeployPeer(w.access)
	servers, _ := w.join("a", "b")
	w.Expose(rig.NewService("web", nil, 80))
	w.expect(0, "doctor", `^credentials +ok`, `^rbac +ok`, `^nodes +ok`, `^routes +ok`, `^loadbalancers +ok`, `^budget +ok +3\d+ of 3600`)
	w.expect(1, "doctor --cluster-cidr=192.168.0.0/16", `^routes +fault .*outside network "k8s" \(10.0.0.0/8\)`, `^routes +fault +Node a: .*10.244.0.0/24 is outside --cluster-cidr`)
	w.expect(1, "doctor --cluster-cidr=10.0.0.0/8", `^routes +fault .*overlaps subnet 10.0.0.0/16`)

	w.EditNode("b", func(node *v1.Node) { node.Spec.ProviderID = servers[1].ProviderID })
	w.cloud.DeleteServer(servers[1])
	w.cloud.AddRoute(providertest.Route(rig.PodCIDR(9), w.cloud.SpareAddress()))
	w.cloud.SetBudget(100)
	var target int64
	_, err := fmt.Sscan(servers[0].ID, &target)
	rig.Must(t, err)
	w.cloud.AddBalancer(hetzner.Balancer{Name: "left-by-hccm", Labels: map[string]string{"hcloud-ccm/service-uid": "dead"}, Targets: []hetzner.Target{{Server: target}}})
	w.Annotate("web", "load-balancer.hetzner.cloud/locaton", "nbg1\x1b[2J")
	role, err := w.Client.RbacV1().ClusterRoles().Get(t.Context(), account, metav1.GetOptions{})
	rig.Must(t, err)
	role.Rules = []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch", "create", "patch"}}}
	_, err = w.Client.RbacV1().ClusterRoles().Update(t.Context(), role, metav1.UpdateOptions{})
	rig.Must(t, err)
	w.expect(1, "doctor", `^nodes +fault +Node b: No server has`, `^routes +warning +route 10.244.9.0/24: .*would delete`, `^budget +fault`,
		`^loadbalancers +fault +Service default/web: .*Did you mean "location"`, `^loadbalancers +warning +load balancer left-by-hccm`,
		`^rbac +fault .*may not update, delete nodes`, "faults found: 4")

	w.cloud.AddOtherProject(hetzner.Token)
	w.expect(1, "doctor", `^credentials +fault .*none of this cluster's servers`)
	w.cloud.RevokeToken(hetzner.Token)
	w.expect(1, "doctor -o json", `"check": "credentials"`, "refuses the token", `"faults": 2`)
	rig.Equal(t, "writes", w.cloud.Calls().Writes(), nil)
}

func TestDoctorFindsSecurityGroupsThatBlockPods(t *testing.T) {
	if !onRealCloud {
		t.Parallel()
	}
	w := newWorld(t, stack.Start(t))
	w.DeployPeer(w.access)
	servers, _ := w.join("a")
	neutron := w.cloud.Network
	group := neutron.Create("security-groups", stack.Object{"name": "nodes", "description": "Nodes of " + w.cloud.Name}).ID()
	neutron.Put("ports/"+w.cloud.PortOf(servers[0]).ID(), stack.Object{"port": stack.Object{"security_groups": []string{group}}})
	allow := func(key, remote string) {
		neutron.Create("security-group-rules", stack.Object{"security_group_id": group, "direction": "ingress", "ethertype": "IPv4", key: remote})
	}
	allow("remote_ip_prefix", "10.0.0.0/24")
	w.expect(1, "doctor", `^security-groups +fault .*server a admits ingress .*--remote-ip 10.244.0.0/16`)
	allow("remote_group_id", group)
	w.expect(0, "doctor", `^security-groups +warning .*remote group`)
	allow("remote_ip_prefix", "10.244.0.0/15")
	w.expect(0, "doctor", `^security-groups +ok`, `^credentials +ok`)
}
