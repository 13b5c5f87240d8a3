// Package hetzner is the provider for Hetzner Cloud, --cloud-provider=hcloud.
// It takes the settings of hcloud-cloud-controller-manager (HCCM), and keeps its names and labels.
package hetzner

import (
	"context"
	"errors"
	"fmt"

	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/causeway-ccm/causeway/pkg/providers"
)

func init() { providers.Register("hcloud", newProvider) }

func newProvider(settings providers.Settings) (*providers.Provider, error) {
	cfg, err := readConfig(settings)
	if err != nil {
		return nil, err
	}
	tokens := &tokenSource{current: cfg.token, file: cfg.tokenFile, readFile: settings.ReadFile, warn: settings.Warn}
	budget := &budget{}
	client := newClient(cfg, tokens, budget)
	writes := newWriter(client)
	network := &network{client: client, writes: writes, nameOrID: cfg.network}
	servers := &servers{client: client, network: network, cfg: cfg}
	tokens.sameProject = func(ctx context.Context) (bool, error) { return sameProject(ctx, network, servers, settings.Nodes()) }

	provider := &providers.Provider{
		Instances:      servers,
		Budget:         budget.left,
		Warnings:       cfg.warnings,
		MetricsAddress: cfg.metricsAddress,
		Check:          func(ctx context.Context) error { return check(ctx, client, network) },
	}
	if cfg.routes {
		provider.Routes = network
	}
	if cfg.loadBalancers {
		provider.LoadBalancers = &balancers{client: client, writes: writes, network: network, defaults: cfg.balancerDefaults}
	}
	return provider, nil
}

func check(ctx context.Context, client *hcloud.Client, network *network) error {
	_, err := network.id(ctx)
	if network.nameOrID == "" {
		_, _, err = client.Server.List(ctx, hcloud.ServerListOpts{ListOpts: hcloud.ListOpts{PerPage: 1}})
		err = classify(err)
	}
	if apiErr, ok := errors.AsType[hcloud.Error](err); ok && apiErr.Code == hcloud.ErrorCodeUnauthorized {
		return fmt.Errorf("the API refuses the token in %s or %s: %w", envToken, envTokenFile, apiErr)
	}
	return err
}
