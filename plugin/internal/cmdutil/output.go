package cmdutil

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// Output is the value of -o. It is empty for plain text.
type Output string

// The formats.
const (
	Wide Output = "wide"
	JSON Output = "json"
	YAML Output = "yaml"
)

var formats = []string{string(JSON), string(YAML), string(Wide)}

// Bind adds -o to a command.
func (o *Output) Bind(command *cobra.Command) {
	command.Flags().VarP(o, "output", "o", "output format: json, yaml or wide")
	// It fails only for a flag that does not exist.
	_ = command.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

func (o *Output) String() string { return string(*o) }

// Type names the value in --help.
func (*Output) Type() string { return "format" }

// Set reads the flag.
func (o *Output) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if text != "" && !slices.Contains(formats, text) {
		return fmt.Errorf("it is not one of %s", strings.Join(formats, ", "))
	}
	*o = Output(text)
	return nil
}

// Print writes value as JSON or YAML, or else calls text.
func (o Output) Print(out io.Writer, value any, text func() error) error {
	switch o {
	case JSON:
		return PrintJSON(out, value)
	case YAML:
		data, err := yaml.Marshal(value)
		if err == nil {
			_, err = out.Write(data)
		}
		return err
	}
	return text()
}

// PrintJSON writes a value as indented JSON that is safe to print on a terminal.
func PrintJSON(out io.Writer, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	// JSON itself escapes only the first 32 control characters, and a terminal obeys others too. Those can only be inside strings.
	w := bufio.NewWriter(out)
	for _, c := range string(data) + "\n" {
		if c == '\n' || unicode.IsGraphic(c) {
			_, _ = w.WriteRune(c) // Flush returns the first failure.
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			fmt.Fprintf(w, `\u%04x`, unit)
		}
	}
	return w.Flush()
}

// Text makes a string safe to print on one line of a terminal. It escapes control characters, and those that reorder text.
func Text(s string) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case r == '\n' || r == '\t':
			b.WriteByte(' ')
		case unicode.IsGraphic(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		}
	}
	return b.String()
}

// Table aligns columns as kubectl does. Nothing is written until Flush is called.
type Table struct{ *tabwriter.Writer }

// NewTable starts a table with this header.
func NewTable(out io.Writer, header ...string) Table {
	t := Table{tabwriter.NewWriter(out, 6, 4, 3, ' ', 0)}
	t.Row(header...)
	return t
}

// Row adds a row, whose cells pass through Text.
func (t Table) Row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = Text(cell)
	}
	fmt.Fprintln(t, strings.Join(safe, "\t"))
}

// Some joins the first three names, and says how many more there are.
func Some(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
