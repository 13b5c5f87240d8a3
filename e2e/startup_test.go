package e2e

import (
	"encoding/json"
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/causeway-ccm/causeway/e2e/rig"
)

func TestStartUpStopsWithTheCause(t *testing.T) {
	w := onHetzner(t)
	for _, c := range []struct {
		flag string
		env  map[string]string
		want string
	}{
		{flag: "--cloud-provider=aws", want: `"aws" is unknown: use one of hcloud, openstack`},
		{flag: "--cluster-cidr=", want: "--cluster-cidr is required"},
		{flag: "--cluster-cidr=10.244.0.0", want: `--cluster-cidr="10.244.0.0"`},
		{flag: "--route-controller=other", want: "--route-controller"},
		{env: map[string]string{"HCLOUD_NETWORK": "nope"}, want: "HCLOUD_NETWORK"},
		{env: map[string]string{"HCLOUD_TOKEN": "secret-token"}, want: "refuses the token in HCLOUD_TOKEN"},
	} {
		access := w.cloud.Access()
		maps.Copy(access.Env, c.env)
		controller := w.Run(ccm, access, c.flag)
		if code, log := controller.ExitCode(), controller.Log(); code == 0 || !strings.Contains(log, c.want) || strings.Contains(log, "secret-token") {
			t.Errorf("with %s %v: exit %d, want a failure that says %q:\n%s", c.flag, c.env, code, c.want, log)
		}
	}
}

func TestClusterCIDRIsNotNeededWithRoutesOff(t *testing.T) {
	w := onHetzner(t)
	for i, flag := range []string{"--configure-cloud-routes=false", "--controllers=*,-route"} {
		name := rig.Names("node", 2)[i]
		w.join(name)
		controller := w.start("--cluster-cidr=", flag)
		rig.Await(t, "the Node to be initialised", func() bool { return w.Node(name).Spec.ProviderID != "" })
		w.awaitPasses(controller, lifecyclePasses)
		controller.Kill()
	}
	rig.Equal(t, "writes", w.cloud.Calls().Writes(), nil)
}

func TestJSONLogsAndACleanExit(t *testing.T) {
	w := onHetzner(t)
	w.join("a")
	controller := w.start("--logging-format=json")
	w.AwaitAvailable("a")
	controller.Signal(syscall.SIGTERM)
	rig.Equal(t, "exit code", controller.ExitCode(), 0)
	var messages []string
	for line := range strings.Lines(controller.Log()) {
		var entry struct{ Msg string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil && !strings.Contains(line, "Data race detection enabled") {
			t.Errorf("this line is not JSON: %s", line)
		}
		messages = append(messages, entry.Msg)
	}
	if !strings.Contains(strings.Join(messages, "\n"), "Created route") {
		t.Errorf("the route is not in the log: %q", messages)
	}
}
