package main

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes/scheme"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/metrics/legacyregistry"
	manager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/controller-manager/pkg/features"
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

// controllers returns the stock controllers, with ours in or beside two of them under the same names.
func (w *wiring) controllers() map[string]app.ControllerInitFuncConstructor {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	for name, start := range map[string]starter{names.NodeRouteController: w.startRoutes, names.ServiceLBController: w.startLoadBalancers} {
		stock := all[name]
		all[name] = app.ControllerInitFuncConstructor{
			InitContext: stock.InitContext,
			Constructor: func(init app.ControllerInitContext, completed *config.CompletedConfig, cloud cloudprovider.Interface) app.InitFunc {
				return func(ctx context.Context, shared manager.ControllerContext) (controller.Interface, bool, error) {
					started, err := start(ctx, completed, init.ClientName, func() (bool, error) {
						_, started, err := stock.Constructor(init, completed, cloud)(ctx, shared)
						return started, err
					})
					return nil, started, err
				}
			},
		}
	}
	return all
}

type starter func(ctx context.Context, completed *config.CompletedConfig, clientName string, startStock func() (bool, error)) (started bool, err error)

func (w *wiring) startRoutes(ctx context.Context, completed *config.CompletedConfig, clientName string, startStock func() (bool, error)) (bool, error) {
	if len(w.cidrs) == 0 {
		return false, nil
	}
	reconciler := w.cloud.EnableRoutes(w.cidrs)
	if w.routeController == stockRouteController {
		return startStock()
	}
	// As upstream, the period has no effect with the feature gate on, which HCCM's chart sets beside it.
	period := w.driftPeriod
	given := completed.ComponentConfig.KubeCloudShared.RouteReconciliationPeriod.Duration
	if w.routePeriodGiven && given > 0 && !utilfeature.DefaultFeatureGate.Enabled(features.CloudControllerManagerWatchBasedRoutesReconciliation) {
		period = given
	}
	routeController, err := routes.NewController(reconciler, completed.ClientBuilder.ClientOrDie(clientName), completed.SharedInformers.Core().V1().Nodes(), period)
	if err != nil {
		return false, err
	}
	go routeController.Run(ctx)
	return true, nil
}

func (w *wiring) startLoadBalancers(ctx context.Context, completed *config.CompletedConfig, clientName string, startStock func() (bool, error)) (bool, error) {
	if w.cloud.Provider().LoadBalancers == nil {
		return false, nil
	}
	balancers, err := w.cloud.EnableLoadBalancers(completed.ClientBuilder.ClientOrDie(clientName), w.driftPeriod)
	if err != nil {
		return false, err
	}
	go balancers.Run(ctx, int(completed.ComponentConfig.ServiceController.ConcurrentServiceSyncs))
	return startStock()
}
