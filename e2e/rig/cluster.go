// Package rig runs the built programs against a real etcd and kube-apiserver,
// for the end-to-end tests, the demo and the benchmark.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/causeway-ccm/causeway/pkg/providers/providertest"
)

// T is testing.T, or what [Main] supplies.
type T = providertest.T

// ControlPlane is an etcd and a kube-apiserver, with no controller and no kubelet.
type ControlPlane struct {
	env      *envtest.Environment
	client   kubernetes.Interface
	auditDir string
}

func init() { log.SetLogger(logr.Discard()) }

// StartControlPlane takes its programs from KUBEBUILDER_ASSETS, or else from PATH.
func StartControlPlane() (*ControlPlane, error) {
	etcd, etcdErr := asset("etcd")
	apiserver, apiserverErr := asset("kube-apiserver")
	if err := errors.Join(etcdErr, apiserverErr); err != nil {
		return nil, fmt.Errorf("%w\nrun this through make, which installs them", err)
	}
	// Stated, so that USE_EXISTING_CLUSTER cannot point the tests at a real cluster.
	env := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: startTimeout}
	env.ControlPlane.Etcd = &envtest.Etcd{Path: etcd}
	env.ControlPlane.GetAPIServer().Path = apiserver
	env.ControlPlane.GetAPIServer().Configure().
		Set("service-cluster-ip-range", "10.96.0.0/16,fd00:96::/112").
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none")
	dir, err := os.MkdirTemp("", "causeway-audit-")
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "policy"), []byte(auditPolicy), 0o600)
	}
	if err != nil {
		return nil, err
	}
	env.ControlPlane.GetAPIServer().Configure().Set("audit-policy-file", filepath.Join(dir, "policy")).Set("audit-log-path", filepath.Join(dir, "log"))
	config, err := env.Start()
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	config.WarningHandlerWithContext = rest.NoWarnings{}
	clientset, err := kubernetes.NewForConfig(config)
	return &ControlPlane{env, clientset, dir}, err
}

const startTimeout = 2 * time.Minute

func asset(name string) (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		name = filepath.Join(dir, name)
	}
	return exec.LookPath(name)
}

// Stop ends both programs.
func (p *ControlPlane) Stop() error { return errors.Join(p.env.Stop(), os.RemoveAll(p.auditDir)) }

// Cluster is one test's use of a control plane.
type Cluster struct {
	Client kubernetes.Interface
	// Kubeconfig is the path of an administrator's.
	Kubeconfig string

	t     T
	plane *ControlPlane
}

// Use hands the control plane to a test, and removes what it leaves afterwards.
func (p *ControlPlane) Use(t T) *Cluster {
	c := &Cluster{Client: p.client, t: t, plane: p}
	c.Kubeconfig = c.save(p.env.KubeConfig)
	t.Cleanup(c.wipe)
	return c
}

// NewCluster starts a control plane for t alone.
func NewCluster(t T) *Cluster {
	plane, err := StartControlPlane()
	Must(t, err)
	t.Cleanup(func() { Must(t, plane.Stop()) })
	return plane.Use(t)
}

// Must stops the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func (c *Cluster) save(kubeconfig []byte) string {
	path := filepath.Join(c.t.TempDir(), "kubeconfig")
	Must(c.t, os.WriteFile(path, kubeconfig, 0o600))
	return path
}

func (c *Cluster) wipe() {
	ctx, core := context.Background(), c.Client.CoreV1()
	services := core.Services(metav1.NamespaceDefault)
	list, err := services.List(ctx, metav1.ListOptions{FieldSelector: "metadata.name!=kubernetes"})
	Must(c.t, err)
	for _, service := range list.Items {
		_, err := services.Patch(ctx, service.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		Must(c.t, client.IgnoreNotFound(err))
		Must(c.t, client.IgnoreNotFound(services.Delete(ctx, service.Name, metav1.DeleteOptions{})))
	}
	Must(c.t, errors.Join(
		c.Client.AppsV1().Deployments(metav1.NamespaceSystem).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		c.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		core.Secrets(metav1.NamespaceSystem).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		core.Nodes().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		core.Events(metav1.NamespaceDefault).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		client.IgnoreNotFound(c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, "cloud-controller-manager", metav1.DeleteOptions{})),
	))
}
