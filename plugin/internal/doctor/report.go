package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// status is the outcome of a check, or the severity of a finding.
type status string

const (
	ok        status = "ok"
	note      status = "note"
	unchecked status = "unchecked"
	warning   status = "warning"
	fault     status = "fault"
)

var ascending = []status{ok, note, unchecked, warning, fault}

// report is what -o json prints.
type report struct {
	Namespace string   `json:"namespace"`
	Faults    int      `json:"faults"`
	Warnings  int      `json:"warnings"`
	Checks    []*check `json:"checks"`
}

type check struct {
	Name   string `json:"name"`
	Status status `json:"status"`
	// Summary says what was found to be in order. It is kept only if everything that could be read was.
	Summary  string     `json:"summary,omitempty"`
	Findings []*finding `json:"findings,omitempty"`
	// NotChecked says what was left out, and why.
	NotChecked []string `json:"notChecked,omitempty"`
	// ownOnly is true if the check covered the user's namespace alone.
	ownOnly bool
}

// finding is one problem, with every object that has it.
type finding struct {
	Code     string    `json:"code"`
	Severity status    `json:"severity"`
	Message  string    `json:"message"`
	Remedy   string    `json:"remedy"`
	Objects  []subject `json:"objects,omitempty"`
}

type subject struct {
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
}

// found records that an object has a problem. The name is empty for a problem of the whole cluster.
func (c *check) found(p problem, name, detail string) {
	about := problems[p]
	i := slices.IndexFunc(c.Findings, func(f *finding) bool { return f.Code == about.code })
	if i < 0 {
		i = len(c.Findings)
		c.Findings = append(c.Findings, &finding{Code: about.code, Severity: about.severity, Message: about.message, Remedy: about.remedy})
		c.raise(about.severity)
	}
	if name != "" {
		c.Findings[i].Objects = append(c.Findings[i].Objects, subject{name, detail})
	}
}

func (c *check) skip(format string, args ...any) {
	if why := fmt.Sprintf(format, args...); !slices.Contains(c.NotChecked, why) {
		c.NotChecked = append(c.NotChecked, why)
	}
	c.raise(unchecked)
}

func (c *check) raise(to status) {
	if slices.Index(ascending, to) > slices.Index(ascending, c.Status) {
		c.Status = to
	}
}

// has reports whether any check so far has found one of these problems.
func (r *report) has(wanted ...problem) bool {
	for _, c := range r.Checks {
		for _, f := range c.Findings {
			if slices.ContainsFunc(wanted, func(p problem) bool { return problems[p].code == f.Code }) {
				return true
			}
		}
	}
	return false
}

// add appends a finished check.
func (r *report) add(c *check) {
	if c.Status != ok && (!c.ownOnly || len(c.Findings) > 0) {
		c.Summary = ""
	}
	for _, f := range c.Findings {
		f.Remedy = strings.ReplaceAll(f.Remedy, "NAMESPACE", r.Namespace)
		switch f.Severity {
		case fault:
			r.Faults++
		case warning:
			r.Warnings++
		}
	}
	r.Checks = append(r.Checks, c)
}

// line returns a finding on one line, however many objects have it.
func (f *finding) line() string {
	text := f.Code + ": " + f.Message + "."
	if len(f.Objects) == 0 {
		return text
	}
	var names []string
	for _, s := range f.Objects {
		names = append(names, s.Name)
	}
	text += " " + cmdutil.Some(names)
	first := f.Objects[0]
	switch {
	case slices.ContainsFunc(f.Objects, func(s subject) bool { return s.Detail != first.Detail }):
		return text + "; the first: " + first.Detail
	case first.Detail != "":
		return text + ": " + first.Detail
	}
	return text
}

// needsCRDs is why every check after a missing CRD is left out. The table says so only once.
const needsCRDs = "the CRDs come first"

// print writes the report for people. With wide, every object gets a line.
func (r *report) print(out io.Writer, wide bool) error {
	table := cmdutil.NewTable(out, "CHECK", "STATUS", "DETAIL")
	incomplete := 0
	for _, c := range r.Checks {
		if c.Status == ok {
			table.Row(c.Name, string(ok), c.Summary)
		} else if c.Summary != "" {
			table.Row(c.Name, string(ok), "in your namespace, "+c.Summary)
		}
		for _, f := range c.Findings {
			if wide {
				table.Row(c.Name, string(f.Severity), f.Code+": "+f.Message+".")
				for _, s := range f.Objects {
					table.Row("", "", strings.TrimSuffix("  "+s.Name+": "+s.Detail, ": "))
				}
			} else {
				table.Row(c.Name, string(f.Severity), f.line())
			}
			table.Row("", "", "Remedy: "+f.Remedy)
		}
		if len(c.NotChecked) > 0 {
			incomplete++
		}
		if why := strings.Join(c.NotChecked, "; "); why == needsCRDs && c == r.Checks[len(r.Checks)-1] {
			table.Row("the rest", "not checked", why)
		} else if why != "" && why != needsCRDs {
			table.Row(c.Name, "not checked", why)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	verdict := english.Plural(r.Faults, "fault", "") + ", " + english.Plural(r.Warnings, "warning", "")
	if incomplete > 0 {
		verdict += fmt.Sprintf("; %d of %d checks were not made in full", incomplete, len(r.Checks))
	}
	_, err := fmt.Fprintf(out, "\n%s.\n", verdict)
	return err
}
