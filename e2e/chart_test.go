package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
	cloudproviderapi "k8s.io/cloud-provider/api"
	"sigs.k8s.io/yaml"

	"github.com/causeway-ccm/causeway/e2e/rig"
	"github.com/causeway-ccm/causeway/internal/deployed"
	"github.com/causeway-ccm/causeway/internal/kube"
	_ "github.com/causeway-ccm/causeway/pkg/providers/all"
)

func (w *world[_]) helm(args ...string) rig.Result {
	program, err := exec.LookPath("helm")
	rig.Must(w.t, err)
	return w.Tool(program, nil, append(args, "--namespace=kube-system")...)
}

func (w *world[_]) chart() string {
	path, err := filepath.Abs("../deploy/helm/causeway")
	rig.Must(w.t, err)
	return path
}

func (w *world[_]) save(name, content string) string {
	path := filepath.Join(w.t.TempDir(), name)
	rig.Must(w.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// runDeployed does the kubelet's part for the controller that is deployed: it runs
// ccm with that pod's arguments, variables, files and ServiceAccount.
func (w *world[_]) runDeployed() *rig.Controller {
	pod, err := deployed.Find(w.t.Context(), w.Client, "", "")
	rig.Must(w.t, err)
	mount := func(text string) string {
		return regexp.MustCompile(`/etc/config/.*`).ReplaceAllStringFunc(text, func(path string) string {
			content, err := pod.ReadFile(path)
			rig.Must(w.t, err)
			return w.save(filepath.Base(path), string(content))
		})
	}
	args, env := pod.Args(), pod.Env()
	for i := range args {
		args[i] = mount(args[i])
	}
	for name := range env {
		env[name] = mount(env[name])
	}
	return w.logOnFailure(w.RunWith(ccm, env, append(args, "--kubeconfig="+w.KubeconfigOf(pod.ServiceAccount), "--node-monitor-period=1s")...))
}

// scenario takes a controller through all that it does.
func (w *world[_]) scenario() {
	servers, needed := w.join("a", "b", "c")
	w.AwaitAvailable("a", "b", "c")
	w.Expose(rig.NewService("web", nil, 80))
	w.awaitBalancer("web", "a", "b", "c")
	w.EditService("web", func(service *v1.Service) { service.Spec.Ports = rig.Ports(443) })
	w.cloud.StopServer(servers[1])
	w.cloud.DeleteServer(servers[2])
	w.SetReady("b", v1.ConditionUnknown)
	w.SetReady("c", v1.ConditionUnknown)
	rig.Await(w.t, "the taint and the deletion", func() bool {
		return kube.Tainted(w.Node("b"), cloudproviderapi.TaintNodeShutdown) && w.Node("c") == nil
	})
	w.awaitRoutes(needed[:2]...)
	w.awaitBalancer("web", "a", "b")
	w.DeleteService("web")
	rig.Equal(w.t, "leftovers", w.cloud.Leftovers(), nil)
}

func TestTheChartRunsWithExactlyTheRightsThatItGrants(t *testing.T) {
	onEachSimulator(t, func(t *testing.T, w *simulatedWorld) {
		values, err := json.Marshal(map[string]any{"env": w.StoreCredentials(w.access), "clusterName": cmp.Or(w.access.ClusterName, "kubernetes")})
		rig.Must(t, err)
		release := "causeway-" + rand.String(5)
		if result := w.helm("install", release, w.chart(), "--set=provider="+w.access.Provider, "--set=clusterCIDR="+rig.ClusterCIDR, "--values", w.save("values.json", string(values))); result.Code != 0 {
			t.Fatal(result.Stderr)
		}
		controller := w.runDeployed()
		w.scenario()

		granted := sets.New[string]()
		clusterRole, err := w.Client.RbacV1().ClusterRoles().Get(t.Context(), release, metav1.GetOptions{})
		rig.Must(t, err)
		role, err := w.Client.RbacV1().Roles("kube-system").Get(t.Context(), release, metav1.GetOptions{})
		rig.Must(t, err)
		for _, rule := range slices.Concat(clusterRole.Rules, role.Rules) {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					granted.Insert(verb + " " + resource)
				}
			}
		}
		rig.AwaitEqual(t, "every granted right to be used", func() []string { used, _ := w.RightsUsed(release); return sets.List(used) }, sets.List(granted))
		_, forbidden := w.RightsUsed(release)
		rig.Equal(t, "forbidden requests", sets.List(forbidden), nil)
		if result := w.Tool(ccmctl, nil, "doctor"); !regexp.MustCompile(`rbac +ok`).MatchString(result.Stdout) {
			t.Errorf("doctor does not accept the chart's role: %+v", result)
		}
		if w.access.Provider == "hcloud" {
			w.checkMonitoring(controller)
		}
	})
}

// checkMonitoring needs a provider with a rate limit, since only that has every metric.
func (w *world[_]) checkMonitoring(controller *rig.Controller) {
	rendered := w.helm("template", w.chart(), "--set=provider=hcloud,routes.enabled=false", "--show-only=templates/monitoring.yaml",
		"--set=monitoring.podMonitor.enabled=true,monitoring.prometheusRule.enabled=true,monitoring.dashboard.enabled=true,monitoring.labels.release=prom").Stdout
	rig.Equal(w.t, "objects and alerts", []int{strings.Count(rendered, "\nkind: "), strings.Count(rendered, "- alert:")}, []int{3, 4})
	metrics, queries := controller.Get("/metrics"), regexp.MustCompile(`(?m)expr"?: (.*)$`).FindAllStringSubmatch(rendered, -1)
	rig.Equal(w.t, "queries", len(queries), 11)
	for _, query := range queries {
		// Any word with an underscore that is no function or variable is a metric.
		for _, word := range regexp.MustCompile(`[$a-z]+_[a-z_]+\(?`).FindAllString(query[1], -1) {
			if !strings.HasSuffix(word, "(") && !strings.HasPrefix(word, "$") && !regexp.MustCompile(`(?m)^`+word+`[{ ]`).MatchString(metrics) {
				w.t.Errorf("the controller has no metric %s", word)
			}
		}
	}
}

func TestAnImageSwapRunsWithThePeersArgumentsAndRole(t *testing.T) {
	onEachSimulator(t, func(t *testing.T, w *simulatedWorld) {
		account := w.DeployPeer(w.access)
		controller := w.runDeployed()
		w.scenario()
		_, forbidden := w.RightsUsed(account)
		rig.Equal(t, "forbidden requests", sets.List(forbidden), []string{"get namespaces"})
		rig.Equal(t, "times that it says so", strings.Count(controller.Log(), "may not get the namespace"), 1)
	})
}

func TestChartValues(t *testing.T) {
	w := onHetzner(t)
	template := func(values string) rig.Result {
		return w.helm("template", w.chart(), "--show-only=templates/deployment.yaml", "--values", w.save("values.yaml", values))
	}
	const good = "provider: hcloud\nclusterCIDR: 10.244.0.0/16\n"
	for values, key := range map[string]string{
		"clusterCIDR: 10.244.0.0/16": "provider", "{provider: aws, clusterCIDR: 10.244.0.0/16}": "provider", "provider: hcloud": "clusterCIDR",
		good + "clusterCidr: x": "clusterCidr", good + "image: {name: x}": "name", good + "extraArgs: [--leader-elect=false]": "extraArgs",
	} {
		if result := template(values); result.Code == 0 || !strings.Contains(result.Stderr, key) {
			t.Errorf("%q gives %+v, want a refusal that names %s", values, result, key)
		}
	}
	for _, cidr := range []string{"10.244.0.0", "10.244.0.256/16", "10.244.0.0/33", "0.0.0.0/0", "10.1.0.0/16,10.2.0.0/16", "fd00:::/56"} {
		if result := template(fmt.Sprintf("{provider: hcloud, clusterCIDR: %q}", cidr)); result.Code == 0 || !strings.Contains(result.Stderr, "/clusterCIDR") {
			t.Errorf("clusterCIDR=%s is accepted", cidr)
		}
	}

	result := template(`
provider: hcloud
clusterCIDR: 10.244.0.0/16, fd00:244::/56
clusterName: "a: $(HOME)"
extraArgs: ["--v=4 # text"]
env: {HCLOUD_NETWORK: 12345678, HCLOUD_DEBUG: {value: true}, NOTE: "x\ny: z"}
extraVolumes: [{name: more, emptyDir: {}}]
extraVolumeMounts: [{name: more, mountPath: /more}]
tolerations: [{key: mine, operator: Exists}]`)
	var deployment appsv1.Deployment
	if err := yaml.UnmarshalStrict([]byte(result.Stdout), &deployment); err != nil || result.Code != 0 {
		t.Fatal(err, result.Stderr)
	}
	pod := deployment.Spec.Template.Spec
	container := pod.Containers[0]
	for _, arg := range []string{"--cluster-cidr=10.244.0.0/16,fd00:244::/56", "--cluster-name=a: $$(HOME)", "--v=4 # text", "--leader-elect=true", "--bind-address=127.0.0.1"} {
		rig.Equal(t, "has "+arg, slices.Contains(container.Args, arg), true)
	}
	rig.Equal(t, "variables", container.Env, []v1.EnvVar{
		{Name: "HCLOUD_DEBUG", Value: "true"}, {Name: "HCLOUD_METRICS_ENABLED", Value: "false"}, {Name: "HCLOUD_NETWORK", Value: "12345678"},
		{Name: "HCLOUD_TOKEN_FILE", Value: "/etc/config/token"}, {Name: "NOTE", Value: "x\ny: z"},
	})
	rig.Equal(t, "volumes", []string{pod.Volumes[1].Name, container.VolumeMounts[1].MountPath}, []string{"more", "/more"})
	rig.Equal(t, "needs no CNI or DNS", []any{pod.HostNetwork, pod.DNSPolicy}, []any{true, v1.DNSDefault})
	rig.Equal(t, "confinement", []any{*pod.SecurityContext.RunAsNonRoot, *container.SecurityContext.ReadOnlyRootFilesystem, container.SecurityContext.Capabilities.Drop},
		[]any{true, true, []v1.Capability{"ALL"}})
	for _, taint := range []string{cloudproviderapi.TaintExternalCloudProvider, v1.TaintNodeNotReady, v1.TaintNodeNetworkUnavailable, "node-role.kubernetes.io/control-plane", "mine"} {
		rig.Equal(t, "tolerates "+taint, slices.Contains(pod.Tolerations, v1.Toleration{Key: taint, Operator: v1.TolerationOpExists}), true)
	}
}

func TestTheControllerLinksNoHelmSSHOrSimulator(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", "../cmd/ccm").Output()
	rig.Must(t, err)
	rig.Equal(t, "links a provider", strings.Contains(string(packages), "providers/openstack"), true)
	rig.Equal(t, "unwanted packages", regexp.MustCompile(`(?m)^.*(helm\.sh|crypto/ssh|causeway/e2e|providertest|controller-runtime).*$`).FindAllString(string(packages), -1), nil)
}
