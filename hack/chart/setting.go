package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
)

// setting is a value of the chart, or a group of them.
type setting struct {
	name, doc string
	fallback  any
	schema    schema
	members   []setting
}

func value(name string, fallback any, s schema, doc string) setting {
	return setting{name: name, doc: doc, fallback: fallback, schema: s}
}

func group(name string, members ...setting) setting { return setting{name: name, members: members} }

func (s setting) jsonSchema() schema {
	if s.members == nil {
		own := maps.Clone(s.schema)
		own["description"] = s.doc
		return own
	}
	fields, required := map[string]schema{}, []string{}
	for _, member := range s.members {
		fields[member.name] = member.jsonSchema()
		// Helm drops a value that is set to null, which is how a map's defaults are removed.
		if member.members != nil || member.schema["type"] != "object" {
			required = append(required, member.name)
		}
	}
	if s.name == "" {
		fields["global"] = schema{} // Helm gives it to every chart that another includes.
	}
	own := object(fields)
	own["required"] = required
	return own
}

// walk visits a group's members in order, each with the names above it.
func (s setting) walk(above []string, visit func(above []string, s setting, fallback string)) error {
	for _, member := range s.members {
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(member.fallback); err != nil {
			return err
		}
		visit(above, member, strings.NewReplacer(`":`, `": `, `,"`, `, "`, "\n", "").Replace(text.String()))
		if err := member.walk(append(above, member.name), visit); err != nil {
			return err
		}
	}
	return nil
}

// defaults returns values.yaml.
func (s setting) defaults() (string, error) {
	var text strings.Builder
	fmt.Fprintf(&text, "# %s\n", generated)
	err := s.walk(nil, func(above []string, s setting, fallback string) {
		indent := strings.Repeat("  ", len(above))
		if indent == "" {
			text.WriteString("\n")
		}
		if s.members != nil {
			fmt.Fprintf(&text, "%s%s:\n", indent, s.name)
		} else {
			fmt.Fprintf(&text, "%s# %s\n%[1]s%[3]s: %s\n", indent, s.doc, s.name, fallback)
		}
	})
	return text.String(), err
}

// page returns the reference in the docs.
func (s setting) page() (string, error) {
	var text strings.Builder
	fmt.Fprintf(&text, "<!-- %s -->\n# Chart values\n\nThese are the values of `charts/quotient`, and the chart refuses any other key. [Installing](../tasks/install.md) shows them in use.\n\nDo not write a key with nothing after it. Helm takes that as removing the default, and the chart then fails with `missing property`. Leave the key out, or write `{}` or `[]`.\n\n", generated)
	text.WriteString("| Value | Meaning | Default |\n|---|---|---|\n")
	err := s.walk(nil, func(above []string, s setting, fallback string) {
		if s.members == nil {
			fmt.Fprintf(&text, "| `%s` | %s | `%s` |\n", strings.Join(append(above, s.name), "."), s.doc, fallback)
		}
	})
	return text.String(), err
}
