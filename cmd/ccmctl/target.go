package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // As kubectl.
	"k8s.io/client-go/tools/clientcmd"

	"github.com/causeway-ccm/causeway/internal/deployed"
	"github.com/causeway-ccm/causeway/internal/inspect"
	"github.com/causeway-ccm/causeway/pkg/providers"
)

// target is the flags that say which cluster and which controller a command is about.
type target struct {
	rules      *clientcmd.ClientConfigLoadingRules
	overrides  clientcmd.ConfigOverrides
	given      deployed.Flags
	controller string
}

func newTarget(command *cobra.Command) *target {
	t := &target{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags, names := command.Flags(), clientcmd.RecommendedConfigOverrideFlags("")
	flags.StringVar(&t.rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.ContextOverrideFlags.Namespace.Description = "Where to look for the controller (default: kube-system, then everywhere)"
	clientcmd.BindOverrideFlags(&t.overrides, flags, names)
	flags.StringVar(&t.controller, "controller", "", "The name of the controller's Deployment or DaemonSet, if there are several")
	t.given.Bind(flags)
	t.given.Controllers = []string{"*"}
	complete(command, "cloud-provider", providers.Names()...)
	return t
}

func complete(command *cobra.Command, flag string, choices ...string) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}

// connect finds the cluster and the controller's settings.
func (t *target) connect(command *cobra.Command) (kubernetes.Interface, inspect.Source, error) {
	source := inspect.Source{Flags: t.given, LookupEnv: os.LookupEnv, ReadFile: os.ReadFile}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(t.rules, &t.overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, source, errors.New("no cluster is configured: set KUBECONFIG or give --kubeconfig")
	} else if err != nil {
		return nil, source, err
	}
	config.QPS, config.Burst = 50, 100
	client, err := kubernetes.NewForConfig(config)
	if err != nil || t.given.Provider != "" {
		return client, source, err
	}
	if t.given.ConfigFile != "" {
		return nil, source, errors.New("--cloud-config needs --cloud-provider")
	}
	found, err := deployed.Find(command.Context(), client, t.overrides.Context.Namespace, t.controller)
	if err != nil {
		return nil, source, err
	}
	fmt.Fprintf(command.ErrOrStderr(), "Using the settings of %s.\n", found)
	source = inspect.Source{Flags: found.Flags, LookupEnv: found.LookupEnv, ReadFile: found.ReadFile, Controller: found}
	if command.Flags().Changed("cluster-cidr") {
		source.ClusterCIDR = t.given.ClusterCIDR
	}
	if command.Flags().Changed("cluster-name") {
		source.ClusterName = t.given.ClusterName
	}
	if command.Flags().Changed("configure-cloud-routes") {
		source.ConfigureRoutes = t.given.ConfigureRoutes
	}
	return client, source, nil
}

func (t *target) read(command *cobra.Command) (*inspect.Cluster, error) {
	client, source, err := t.connect(command)
	if err != nil {
		return nil, err
	}
	cluster, err := inspect.New(client, source)
	if err != nil {
		return nil, err
	}
	return cluster, cluster.Read(command.Context())
}
