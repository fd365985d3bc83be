// Command chart writes the generated parts of the Helm chart, and the page of its values. It runs in the repository's root.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/gpu"
)

const chart = "charts/quotient/"

const generated = "Generated from hack/chart by `make generate`. Do not edit."

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "chart:", err)
		os.Exit(1)
	}
}

func run() error {
	root := values()
	top := root.jsonSchema()
	top["$schema"] = "http://json-schema.org/draft-07/schema#"
	schemaText, schemaErr := json.MarshalIndent(top, "", "  ")
	defaults, defaultsErr := root.defaults()
	page, pageErr := root.page()
	files := map[string]string{
		chart + "values.yaml": defaults, chart + "values.schema.json": string(schemaText) + "\n", chart + "files/models.txt": models(), "docs/reference/values.md": page,
		chart + "files/share-resources.txt": shareResources(),
	}
	if err := errors.Join(schemaErr, defaultsErr, pageErr, addConfig(files)); err != nil {
		return err
	}
	if err := os.RemoveAll(chart + "files"); err != nil {
		return err
	}
	for path, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// addConfig adds copies of what the templates take from config, since a chart can read only its own files.
func addConfig(files map[string]string) error {
	for _, pattern := range []string{"crd/*.yaml", "rbac/*.yaml", "admission/*.yaml", "scheduler/*.yaml", "monitoring/*.yaml", "monitoring/*.json"} {
		paths, _ := filepath.Glob("config/" + pattern) // It fails only on a malformed pattern.
		if len(paths) == 0 {
			return fmt.Errorf("there is no config/%s; run this in the repository's root", pattern)
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			files[chart+"files"+strings.TrimPrefix(path, "config")] = string(data)
		}
	}
	return nil
}

// shareResources lists the resources that the controller refuses in --gpu-resources, so that the chart can refuse them first.
func shareResources() string {
	names := dialect.ManagedResources()
	for _, keys := range dialect.AllKeys() {
		names = slices.Concat(names, keys.Counts, keys.Amounts)
	}
	slices.Sort(names)
	var text strings.Builder
	for _, name := range slices.Compact(names) {
		if _, err := dialect.ParseWholeGPUResources([]string{name}); err != nil {
			fmt.Fprintln(&text, name)
		}
	}
	return text.String()
}

// models lists the words of each catalogue model, so that the chart can refuse a name that the controller would.
func models() string {
	var text strings.Builder
	for _, model := range gpu.Catalogue() {
		fmt.Fprintln(&text, strings.Join(gpu.Words(model.Name), " "))
	}
	return text.String()
}
