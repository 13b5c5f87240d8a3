package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/causeway-ccm/causeway/internal/inspect"
)

func loadBalancersCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "loadbalancers", Aliases: []string{"lb"}, Args: cobra.NoArgs,
		Short: "Show each Service's load balancer with its pending changes, and the orphans",
	}
	target, output := newTarget(command), newFormat(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		cluster, err := target.read(command)
		if err != nil {
			return err
		}
		report, err := cluster.LoadBalancers(command.Context())
		if err != nil {
			return err
		}
		return output.print(report, func(p *page) { drawLoadBalancers(p, report) })
	}
	return command
}

func drawLoadBalancers(p *page, report *inspect.LoadBalancers) {
	rows := [][]string{{"SERVICE", "ID", "ADDRESSES", "PORTS", "TARGETS", "PENDING"}}
	for _, lb := range report.LoadBalancers {
		pending := strconv.Itoa(len(lb.Pending))
		if lb.Refused != nil {
			pending = "refused"
		}
		rows = append(rows, []string{lb.Service, lb.ID, strings.Join(lb.Addresses, ","), strings.Join(lb.Ports, ","), abridge(lb.Targets), pending})
	}
	p.table(-1, rows...)
	for _, lb := range report.LoadBalancers {
		if len(lb.Pending)+len(lb.Warnings) > 0 || lb.Refused != nil {
			p.line("")
			p.line("%s:", lb.Service)
		}
		if lb.Refused != nil {
			p.line("  Refused: %s", lb.Refused.Message)
		}
		for _, step := range lb.Pending {
			p.line("  Would %s", step)
		}
		for _, warning := range lb.Warnings {
			p.line("  Warning: %s", warning.Message)
		}
	}
	if len(report.Orphans) == 0 {
		return
	}
	p.line("")
	p.line("No Service uses these, and they cost money:")
	rows = [][]string{{"ORPHAN", "ID", "ADDRESSES"}}
	for _, orphan := range report.Orphans {
		rows = append(rows, []string{orphan.Name, orphan.ID, strings.Join(orphan.Addresses, ",")})
	}
	p.table(-1, rows...)
}

func abridge(names []string) string {
	const shown = 4
	if len(names) <= shown {
		return strings.Join(names, ",")
	}
	return fmt.Sprintf("%s +%d more", strings.Join(names[:shown-1], ","), len(names)-shown+1)
}
