package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/causeway-ccm/causeway/internal/doctor"
)

func doctorCommand() *cobra.Command {
	command := &cobra.Command{Use: "doctor", Short: "Check credentials, ranges, Nodes, Services and rights; exit 1 on a fault", Args: cobra.NoArgs}
	target, output := newTarget(command), newFormat(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		client, source, err := target.connect(command)
		if err != nil {
			return err
		}
		report := doctor.Run(command.Context(), client, source)
		if err := output.print(report, func(p *page) { drawFindings(p, report) }); err != nil || report.Faults == 0 {
			return err
		}
		return fmt.Errorf("faults found: %d", report.Faults)
	}
	return command
}

func drawFindings(p *page, report *doctor.Report) {
	rows := [][]string{{"CHECK", "RESULT", "FINDING"}}
	for _, finding := range report.Findings {
		if finding.Object != "" {
			finding.Message = finding.Object + ": " + finding.Message
		}
		rows = append(rows, []string{finding.Check, string(finding.Severity), finding.Message})
	}
	p.table(1, rows...)
}
