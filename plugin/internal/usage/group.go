package usage

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// column is one of the things that a report can be grouped by.
type column int

const (
	byDay column = iota
	byMonth
	byNamespace
	byTeam
	byModel
	byUser
)

var columnNames = [...]string{"day", "month", "namespace", "team", "model", "user"}

func (c column) String() string { return columnNames[c] }

// group has a row's value in each column. Those that the report is not grouped by are empty.
type group [len(columnNames)]string

// parseColumns reads --by. It takes plurals too.
func parseColumns(text string) ([]column, error) {
	const choices = "choose from day, month, namespace, team, model and user, as in --by team,model"
	var columns []column
	for _, word := range strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		c := column(slices.Index(columnNames[:], strings.TrimSuffix(word, "s")))
		if word == "ns" {
			c = byNamespace
		}
		switch {
		case c < 0:
			return nil, fmt.Errorf("--by cannot group by %.64q; %s", word, choices)
		case slices.Contains(columns, c):
			return nil, fmt.Errorf("--by names %s twice; name it once", c)
		}
		columns = append(columns, c)
	}
	if len(columns) == 0 {
		return nil, fmt.Errorf("--by is empty; %s", choices)
	}
	return columns, nil
}

// only returns the group with nothing but these columns.
func (g group) only(columns []column) (kept group) {
	for _, c := range columns {
		kept[c] = g[c]
	}
	return kept
}
