// Command dashboards writes the Grafana dashboards into the folder that it is given.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: dashboards DIR")
		os.Exit(2)
	}
	for _, b := range []board{quotas(), teams(), usage(), fleet()} {
		if err := write(filepath.Join(os.Args[1], b.uid+".json"), b); err != nil {
			fmt.Fprintln(os.Stderr, "dashboards:", err)
			os.Exit(1)
		}
	}
}

func write(path string, b board) error {
	model, err := b.build()
	if err != nil {
		return fmt.Errorf("building %s: %w", b.uid, err)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(model); err != nil {
		return fmt.Errorf("encoding %s: %w", b.uid, err)
	}
	// The SDK's own marshallers escape these for HTML, which would make the queries hard to review.
	data := out.Bytes()
	for _, c := range []byte("<>&") {
		data = bytes.ReplaceAll(data, fmt.Appendf(nil, `\u%04x`, c), []byte{c})
	}
	return os.WriteFile(path, data, 0o644)
}
