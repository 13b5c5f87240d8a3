package main

import (
	"github.com/spf13/cobra"

	"github.com/causeway-ccm/causeway/internal/inspect"
)

func routesCommand() *cobra.Command {
	command := &cobra.Command{Use: "routes", Short: "Show each route with its Node, the verdict on it and the reason", Args: cobra.NoArgs}
	target, output := newTarget(command), newFormat(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		cluster, err := target.read(command)
		if err != nil {
			return err
		}
		report, err := cluster.Routes(command.Context())
		if err != nil {
			return err
		}
		return output.print(report, func(p *page) { drawRoutes(p, report) })
	}
	return command
}

func drawRoutes(p *page, report *inspect.Routes) {
	rows := [][]string{{"DESTINATION", "GATEWAY", "NODE", "VERDICT", "REASON"}}
	for _, route := range report.Routes {
		gateway, _ := route.Gateway.MarshalText() // Empty for a Node that has none.
		rows = append(rows, []string{route.Destination.String(), string(gateway), route.Node, string(route.Verdict), route.Reason})
	}
	p.table(3, rows...)
	p.line("")
	if report.Headroom != nil {
		p.line("Headroom: %d more routes fit in %s.", *report.Headroom, report.Table)
	} else {
		p.line("Headroom: unknown, since %s holds more than the default limit.", report.Table)
	}
	for _, warning := range report.Warnings {
		p.line("Warning: %s", warning.Message)
	}
}
