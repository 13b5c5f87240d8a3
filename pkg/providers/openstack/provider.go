// Package openstack is the provider for OpenStack, --cloud-provider=openstack. It takes the
// cloud.conf of openstack-cloud-controller-manager (OCCM), and keeps its names and tags.
package openstack

import (
	"context"
	"errors"
	"fmt"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/causeway-ccm/causeway/pkg/providers"
)

func init() { providers.Register("openstack", newProvider) }

func newProvider(settings providers.Settings) (*providers.Provider, error) {
	cfg, err := readConfig(settings)
	if err != nil {
		return nil, err
	}
	sessions := &sessions{settings: settings, started: cfg}
	neutron := newNeutron(sessions)
	servers := newServers(sessions, neutron, cfg)
	sessions.serverID = servers.ServerID
	router := &router{neutron: neutron, id: cfg.Route.RouterID}

	provider := &providers.Provider{Instances: servers, CheckFilters: neutron.checkFilters, Warnings: cfg.warnings}
	if router.id != "" {
		provider.Routes = router
	}
	if cfg.LoadBalancer.Enabled {
		provider.LoadBalancers = &balancers{octavia: newOctavia(sessions), neutron: neutron, cfg: cfg, clusterName: settings.ClusterName}
	}
	provider.Check = func(ctx context.Context) error {
		session, err := sessions.get(ctx)
		switch {
		case refusesLogin(err):
			reply, _ := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
			return fmt.Errorf("the credentials in %s are refused: %w", cfg.source, refusal{reply})
		case err != nil:
			return err
		case cfg.LoadBalancer.Enabled && session.octavia == nil:
			return fmt.Errorf("the catalog has no load-balancer service for %s: set enabled=false under [LoadBalancer]", cfg.login.where())
		case router.id != "":
			_, err = router.read(ctx)
		}
		return err
	}
	return provider, nil
}
