package rig

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// Build compiles one of the project's commands into dir, and returns the program's path.
func Build(dir, command string, flags ...string) (string, error) {
	path := filepath.Join(dir, command)
	args := append(append([]string{"build", "-o", path}, flags...), "github.com/causeway-ccm/causeway/cmd/"+command)
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", command, err, output)
	}
	return path, nil
}

// FreePort returns a loopback port that nothing listens on.
func FreePort(t T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	Must(t, listener.Close())
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func command(t T, program string, env map[string]string, args []string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir}
	for key, value := range env {
		cmd.Env = append(cmd.Env, key+"="+value)
	}
	return cmd
}

// Result is how a program ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Tool runs a program, such as ccmctl or helm, on the cluster. It sees no other variable than those in env.
func (c *Cluster) Tool(program string, env map[string]string, args ...string) Result {
	var stdout, stderr strings.Builder
	cmd := command(c.t, program, env, args)
	cmd.Stdout, cmd.Stderr, cmd.Env = &stdout, &stderr, append(cmd.Env, "KUBECONFIG="+c.Kubeconfig)
	if err := cmd.Run(); cmd.ProcessState == nil {
		Must(c.t, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Controller is a running cloud-controller-manager.
type Controller struct {
	// LogFile has its output.
	LogFile string

	t      T
	cmd    *exec.Cmd
	port   string
	exited chan struct{}
}

// Run starts a controller as an administrator, until the test ends. Later flags override earlier ones.
func (c *Cluster) Run(program string, access providertest.Access, flags ...string) *Controller {
	return c.RunWith(program, access.Env, append([]string{
		"--cloud-provider=" + access.Provider, "--cloud-config=" + access.ConfigFile, "--kubeconfig=" + c.Kubeconfig,
		"--cluster-cidr=" + ClusterCIDR, "--leader-elect=false", "--cluster-name=" + cmp.Or(access.ClusterName, "kubernetes"),
	}, flags...)...)
}

// RunWith starts a controller with these arguments, but on loopback. It sees no variable
// but those in env, so it cannot reach a real cloud through the caller's.
func (c *Cluster) RunWith(program string, env map[string]string, args ...string) *Controller {
	t := c.t
	ctl := &Controller{LogFile: filepath.Join(t.TempDir(), "ccm.log"), t: t, port: FreePort(t), exited: make(chan struct{})}
	ctl.cmd = command(t, program, env, append(args,
		"--bind-address=127.0.0.1", "--secure-port="+ctl.port, "--webhook-secure-port=0", "--authorization-always-allow-paths=/healthz,/metrics"))
	log, err := os.Create(ctl.LogFile)
	Must(t, err)
	ctl.cmd.Stdout, ctl.cmd.Stderr = log, log
	Must(t, ctl.cmd.Start())
	Must(t, log.Close())
	go func() {
		_ = ctl.cmd.Wait() // The outcome is in ProcessState.
		close(ctl.exited)
	}()
	t.Cleanup(func() {
		ctl.Kill()
		if log := ctl.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "\npanic:") {
			t.Errorf("the controller crashed or raced:\n%s", log)
		}
	})
	return ctl
}

// Kill ends the controller without warning.
func (c *Controller) Kill() {
	_ = c.cmd.Process.Kill() // It may have exited.
	<-c.exited
}

// Signal sends the controller a signal.
func (c *Controller) Signal(signal os.Signal) { Must(c.t, c.cmd.Process.Signal(signal)) }

// ExitCode waits until the controller ends by itself.
func (c *Controller) ExitCode() int {
	select {
	case <-c.exited:
	case <-time.After(Patience):
		c.t.Fatalf("the controller is still running")
	}
	return c.cmd.ProcessState.ExitCode()
}

// Log returns the controller's output so far.
func (c *Controller) Log() string {
	log, err := os.ReadFile(c.LogFile)
	Must(c.t, err)
	return string(log)
}

// Get returns the body at a path of the secure port, or "" if it does not answer 200.
func (c *Controller) Get(path string) string { return Fetch("https://127.0.0.1:" + c.port + path) }

// Fetch returns the body at a loopback URL, or "" if it does not answer 200.
func Fetch(url string) string {
	// The controller's certificate is self-signed.
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}, Timeout: Patience}
	response, err := client.Get(url)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

// Metric sums the series that begin with prefix, such as `causeway_routes{verdict="keep"}`.
func (c *Controller) Metric(prefix string) float64 {
	sum := 0.0
	for line := range strings.Lines(c.Get("/metrics")) {
		if strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			Must(c.t, err)
			sum += value
		}
	}
	return sum
}

// PeakMemory returns the most memory that the controller has held, in MiB. It needs Linux.
func (c *Controller) PeakMemory() float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.cmd.Process.Pid))
	Must(c.t, err)
	var kib float64
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &kib)
	Must(c.t, err)
	return kib / 1024
}
