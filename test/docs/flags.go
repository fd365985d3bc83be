// Package docs holds the documentation to the code. Its own tests check the links, and the programs' tests check their flags with it.
package docs

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

var (
	flagRow        = regexp.MustCompile("(?m)^\\| `--?([a-z-]+)` \\|.*\\| ([^|]+) \\|$")
	literalDefault = regexp.MustCompile("^`([^`]+)`$")
)

// CheckFlags fails the test unless the tables under these headings of the flags page list exactly the flags of the set.
// A default that the page shows as one literal value must be the flag's. The test must run in a folder of cmd.
func CheckFlags(t *testing.T, set *pflag.FlagSet, headings ...string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/reference/flags.md")
	if err != nil {
		t.Fatal(err)
	}
	defaults := map[string]string{}
	for _, heading := range headings {
		_, rest, found := strings.Cut(string(page), "\n## "+heading+"\n")
		if !found {
			t.Fatalf("the flags page has no heading %q", heading)
		}
		section, _, _ := strings.Cut(rest, "\n## ")
		for _, row := range flagRow.FindAllStringSubmatch(section, -1) {
			defaults[row[1]] = row[2]
		}
	}
	set.VisitAll(func(flag *pflag.Flag) {
		documented, listed := defaults[flag.Name]
		delete(defaults, flag.Name)
		if !listed {
			t.Errorf("the flags page lacks --%s under %q", flag.Name, headings)
		}
		actual := strings.Trim(flag.DefValue, "[]") // pflag writes a list in brackets.
		if literal := literalDefault.FindStringSubmatch(documented); literal != nil && literal[1] != actual {
			t.Errorf("the flags page says that --%s defaults to %q, but it defaults to %q", flag.Name, literal[1], actual)
		}
	})
	for name := range defaults {
		t.Errorf("the flags page lists --%s under %q, but there is no such flag", name, headings)
	}
}
