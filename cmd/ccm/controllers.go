package main

import (
	"context"
	"maps"
	"time"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	servicecontroller "k8s.io/cloud-provider/controllers/service"
	"k8s.io/cloud-provider/names"
	manager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/controller-manager/pkg/features"
	"k8s.io/klog/v2"

	"github.com/causeway-ccm/causeway/pkg/routes"
)

// launch is what the library hands to a controller that it starts.
type launch struct {
	*config.CompletedConfig
	init   app.ControllerInitContext
	shared manager.ControllerContext
}

// controllers returns the stock controllers, with ours in place of or beside two of them, under the same names.
func (w *wiring) controllers() map[string]app.ControllerInitFuncConstructor {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	for name, start := range map[string]func(context.Context, launch) (bool, error){
		names.NodeRouteController: w.startRoutes,
		names.ServiceLBController: w.startLoadBalancers,
	} {
		all[name] = app.ControllerInitFuncConstructor{
			InitContext: all[name].InitContext,
			Constructor: func(init app.ControllerInitContext, completed *config.CompletedConfig, _ cloudprovider.Interface) app.InitFunc {
				return func(ctx context.Context, shared manager.ControllerContext) (controller.Interface, bool, error) {
					started, err := start(ctx, launch{completed, init, shared})
					return nil, started, err
				}
			},
		}
	}
	return all
}

func (w *wiring) startRoutes(ctx context.Context, l launch) (bool, error) {
	if len(w.cidrs) == 0 {
		klog.InfoS("Routes are off: they need --configure-cloud-routes, and a network or router in the provider's settings")
		return false, nil
	}
	reconciler := w.cloud.EnableRoutes(w.cidrs)
	if w.routeController == stockRouteController {
		_, started, err := app.StartRouteControllerWrapper(l.init, l.CompletedConfig, w.cloud)(ctx, l.shared)
		return started, err
	}
	// As upstream, the period has no effect with the feature gate on, which HCCM's chart sets beside it.
	period := w.driftPeriod
	given := l.ComponentConfig.KubeCloudShared.RouteReconciliationPeriod.Duration
	if w.routePeriodGiven && given > 0 && !utilfeature.DefaultFeatureGate.Enabled(features.CloudControllerManagerWatchBasedRoutesReconciliation) {
		period = given
	}
	ours, err := routes.NewController(reconciler, l.ClientBuilder.ClientOrDie(l.init.ClientName), l.SharedInformers.Core().V1().Nodes(), period)
	if err != nil {
		return false, err
	}
	go ours.Run(ctx)
	return true, nil
}

func (w *wiring) startLoadBalancers(ctx context.Context, l launch) (bool, error) {
	if w.cloud.Provider().LoadBalancers == nil {
		return false, nil
	}
	client, informers := l.ClientBuilder.ClientOrDie(l.init.ClientName), l.SharedInformers.Core().V1()
	ours, err := w.cloud.EnableLoadBalancers(client, w.driftPeriod)
	if err != nil {
		return false, err
	}
	stock, err := servicecontroller.New(w.cloud, client, informers.Services(), silentNodes{informers.Nodes()},
		l.ComponentConfig.KubeCloudShared.ClusterName, utilfeature.DefaultFeatureGate)
	if err != nil {
		return false, err
	}
	workers := int(l.ComponentConfig.ServiceController.ConcurrentServiceSyncs)
	go ours.Run(ctx, workers)
	go stock.Run(ctx, workers, l.shared.ControllerManagerMetrics)
	return true, nil
}

// silentNodes keeps Node events from the stock service controller, since ours follows
// them. Its own loop would compare every Service with every Node on each event, and
// races with its workers (serviceCache.allServices, k8s.io/cloud-provider v0.37).
type silentNodes struct{ coreinformers.NodeInformer }

func (n silentNodes) Informer() cache.SharedIndexInformer {
	return silentInformer{n.NodeInformer.Informer()}
}

type silentInformer struct{ cache.SharedIndexInformer }

func (i silentInformer) AddEventHandlerWithResyncPeriod(cache.ResourceEventHandler, time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(cache.ResourceEventHandlerFuncs{})
}
