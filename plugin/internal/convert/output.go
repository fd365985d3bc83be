package convert

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

const (
	commentWidth = 120
	guessWarning = "Without --model a GPU is taken to be an " + gpu.DefaultReference + ". If yours are another model the budgets are wrong: pass it, as in --model A100."
)

// comment writes text as wrapped YAML comments. Line breaks in the text are replaced, so it cannot escape the comment.
func comment(out *bytes.Buffer, bullet, text string) {
	line := "#" + bullet
	empty := len(line)
	for word := range strings.FieldsSeq(cmdutil.Text(text)) {
		if len(line) > empty && len(line)+len(word) >= commentWidth {
			out.WriteString(line + "\n")
			line = "#" + strings.Repeat(" ", len(bullet))
		}
		line += " " + word
	}
	out.WriteString(line + "\n")
}

// warn prints the warnings to standard error in both formats, since nobody reads the comments of piped output.
func (r *result) warn(errOut io.Writer) {
	if r.guessed {
		fmt.Fprintln(errOut, "Warning:", guessWarning)
	}
	if len(r.unknownKinds) > 0 {
		fmt.Fprintf(errOut, "Warning: Left out %d object(s) of other kinds, such as %s.\n", len(r.unknownKinds), cmdutil.Text(r.unknownKinds[0]))
	}
	for _, line := range r.lost {
		fmt.Fprintln(errOut, "Warning:", cmdutil.Text(line))
	}
	for _, p := range r.printed() {
		for _, warning := range p.warnings {
			fmt.Fprintf(errOut, "Warning: %s: %s\n", p.name, cmdutil.Text(warning))
		}
	}
	for _, q := range r.quotas {
		if q.Spec.Enforcement == v1alpha1.EnforcementWarn {
			fmt.Fprintf(errOut, "Warning: %s denies nothing, since its original has scopes; see its note.\n", q.name())
		}
	}
}

func (q *quota) name() string {
	return strings.TrimPrefix(q.Metadata.Namespace+"/"+q.Metadata.Name, "/")
}

// printed is a team or a quota, with what is said of it.
type printed struct {
	remarks
	name, origin string
	object       any
}

func (r *result) printed() []printed {
	var all []printed
	for _, t := range r.teams {
		all = append(all, printed{t.from.remarks, "team " + t.Metadata.Name, t.from.origin, t})
	}
	for _, q := range r.quotas {
		all = append(all, printed{q.remarks, q.name(), q.origin, q})
	}
	return all
}

func (r *result) writeYAML(out, errOut io.Writer) error {
	var text bytes.Buffer
	if r.guessed {
		comment(&text, "", guessWarning)
	}
	for _, note := range slices.Concat(r.general, r.skipped) {
		comment(&text, "", note)
	}
	for i, p := range r.printed() {
		if i == 0 {
			text.WriteString("\n")
		} else {
			text.WriteString("---\n")
		}
		comment(&text, "", "From "+p.origin)
		for _, note := range p.notes {
			comment(&text, " -", note)
		}
		data, err := yaml.Marshal(p.object)
		if err != nil {
			return fmt.Errorf("writing what %s becomes: %w", p.origin, err)
		}
		text.Write(data)
	}
	r.warn(errOut)
	_, err := text.WriteTo(out)
	return err
}

func (r *result) writeJSON(out, errOut io.Writer) error {
	r.warn(errOut)
	for _, note := range slices.Concat(r.general, r.skipped) {
		fmt.Fprintln(errOut, "Note:", cmdutil.Text(note))
	}
	var items []any
	for _, p := range r.printed() {
		items = append(items, p.object)
		for _, note := range p.notes {
			fmt.Fprintf(errOut, "Note on %s: %s\n", p.name, cmdutil.Text(note))
		}
	}
	return cmdutil.JSON.Print(out, map[string]any{"apiVersion": "v1", "kind": "List", "items": items}, nil)
}
