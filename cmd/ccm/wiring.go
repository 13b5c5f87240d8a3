package main

import (
	"context"
	"errors"
	"net/http"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/internal/version"
	"github.com/causeway-ccm/causeway/pkg/cloudapi"
	"github.com/causeway-ccm/causeway/pkg/providers"
	"github.com/causeway-ccm/causeway/pkg/routes"
)

// wiring carries what the flags said to the places where the library asks for a cloud and its controllers.
type wiring struct {
	routeController  string
	driftPeriod      time.Duration
	routePeriodGiven bool
	userAgent        []string

	// cidrs is empty while routes are off.
	cidrs routes.ClusterCIDRs
	cloud *providers.Cloud
}

// configure validates the provider's settings and --cluster-cidr, without a call.
func (w *wiring) configure(standard *options.CloudControllerManagerOptions) error {
	shared := standard.KubeCloudShared
	var err error
	w.cloud, err = providers.NewCloud(shared.CloudProvider.Name, providers.Settings{
		LookupEnv:   os.LookupEnv,
		ReadFile:    os.ReadFile,
		ConfigFile:  shared.CloudProvider.CloudConfigFile,
		ClusterName: shared.ClusterName,
		UserAgent:   w.userAgent,
	})
	if err != nil {
		return err
	}
	if w.cloud.Provider().Routes == nil || !shared.ConfigureCloudRoutes || !providers.RouteControllerEnabled(standard.Generic.Controllers) {
		return nil
	}
	w.cidrs, err = routes.ParseClusterCIDRs(shared.ClusterCIDR)
	// The stock controller parses the flag again, and takes no spaces.
	shared.ClusterCIDR = w.cidrs.String()
	return err
}

func (w *wiring) newCloud(completed *config.CompletedConfig) cloudprovider.Interface {
	klog.InfoS("Starting Causeway", "version", version.String(), "provider", w.cloud.ProviderName())
	informers := completed.SharedInformers.Core().V1()
	err := errors.Join(
		informers.Nodes().Informer().SetTransform(dropUnused),
		informers.Services().Informer().SetTransform(dropUnused),
		w.cloud.Join(providers.Cluster{
			Client:    completed.VersionedClient,
			Informers: informers,
			Recorder:  completed.EventBroadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "causeway"}),
		}),
	)
	provider := w.cloud.Provider()
	if err == nil {
		err = provider.Check(context.Background())
	}
	if errors.Is(err, cloudapi.ErrUnavailable) {
		klog.ErrorS(err, "Starting although the cloud does not answer")
	} else if err != nil {
		klog.ErrorS(err, "Cannot start")
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
	if provider.MetricsAddress != "" {
		go servePlainMetrics(provider.MetricsAddress)
	}
	return w.cloud
}

// dropUnused keeps the bulk of each object out of the cache. An update without
// managedFields keeps them, and a Node's status is only ever patched.
func dropUnused(obj any) (any, error) {
	switch obj := obj.(type) {
	case *v1.Node:
		obj.ManagedFields, obj.Status.Images = nil, nil
	case *v1.Service:
		obj.ManagedFields = nil
	}
	return obj, nil
}

func servePlainMetrics(address string) {
	mux := http.NewServeMux()
	mux.Handle("/metrics", legacyregistry.Handler())
	server := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	klog.ErrorS(server.ListenAndServe(), "Metrics are served only on the secure port", "address", address)
}
