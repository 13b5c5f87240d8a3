package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/causeway-ccm/causeway/internal/values"
)

// format is the value of --output.
type format string

var formats = []string{"table", "json", "yaml"}

func newFormat(command *cobra.Command) *format {
	f := format(formats[0])
	command.Flags().VarP(&f, "output", "o", "One of "+strings.Join(formats, ", "))
	complete(command, "output", formats...)
	return &f
}

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "format" }

func (f *format) Set(text string) error {
	name, err := values.OneOf(formats...)(values.Trim(text))
	*f = format(name)
	return err
}

// print writes the report, through draw if a table is asked for.
func (f *format) print(report any, draw func(*page)) (err error) {
	var out []byte
	switch *f {
	case "json":
		out, err = json.MarshalIndent(report, "", "  ")
		out = append(out, '\n')
	case "yaml":
		out, err = yaml.Marshal(report)
	default:
		p := &page{coloured: term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == ""}
		draw(p)
		out = p.Bytes()
	}
	if err == nil {
		_, err = os.Stdout.Write(out)
	}
	return err
}

// page is text for a person.
type page struct {
	bytes.Buffer
	coloured bool
}

// colours are ANSI codes by the word that gets them.
var colours = map[string]int{
	"ok": 32, "keep": 32, "create": 36, "replace": 33, "warning": 33, "delete": 31, "blocked": 31, "fault": 31,
}

// table aligns rows under a header, and colours the column with this index, if any.
func (p *page) table(colouredColumn int, rows ...[]string) {
	const plain = 39
	w := tabwriter.NewWriter(p, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(printable(cell), "-")
			// Every cell of the column gets a code of the same length, so that it stays aligned.
			if p.coloured && i == colouredColumn {
				row[i] = fmt.Sprintf("\x1b[%dm%s\x1b[0m", cmp.Or(colours[cell], plain), row[i])
			}
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // It writes to memory.
}

func (p *page) line(format string, args ...any) {
	fmt.Fprintln(p, printable(fmt.Sprintf(format, args...)))
}

// printable keeps names and annotations from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
