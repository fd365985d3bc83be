package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	yamlv3 "go.yaml.in/yaml/v3"
)

// readFiles reads a folder with these files. It also returns the bytes that were allocated meanwhile.
func readFiles(t *testing.T, texts ...string) ([]Document, uint64, error) {
	t.Helper()
	dir := t.TempDir()
	for i, text := range texts {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("%03d.yaml", i)), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	documents, err := (&Source{Paths: []string{dir}}).Read(nil)
	runtime.ReadMemStats(&after)
	return documents, after.TotalAlloc - before.TotalAlloc, err
}

// repeated returns a pod with an anchor of this size and this many aliases of it.
func repeated(size, aliases int) string {
	return podYAML("a") + "x: [&a " + strings.Repeat("x", size) + strings.Repeat(",*a", aliases) + "]\n"
}

// nested returns a pod in which each level repeats the one before it nine times, in the given form.
func nested(levels int, form string) string {
	var text strings.Builder
	text.WriteString(podYAML("a") + "l0: &l0 {key: " + strings.Repeat("x", 100_000) + "}\n")
	for i := range levels {
		fmt.Fprintf(&text, "l%[1]d: &l%[1]d %s\n", i+1, fmt.Sprintf(form, strings.Repeat(fmt.Sprintf("*l%d,", i), 9)))
	}
	return text.String()
}

func TestCostlyInputIsRefusedBeforeItIsDecoded(t *testing.T) {
	const aliases, inDocument, inAll = "limit of 8 MiB of repeated content", "limit of 750000 keys and list items in one YAML", "limit of 2000000 keys and list items"
	const jsonPod = `{"apiVersion": "v1", "kind": "Pod", "x": `
	for name, c := range map[string]struct{ text, want string }{
		"many aliases of a large anchor":   {repeated(200_000, 20_000), aliases},
		"nested aliases":                   {nested(30, "[%s]"), aliases},
		"nested merge keys":                {nested(30, "{<<: [%s]}"), aliases},
		"aliases as keys":                  {podYAML("a") + "x: [&a " + strings.Repeat("x", 200_000) + strings.Repeat(",{*a : 1}", 1000) + "]", aliases},
		"aliases of many empty values":     {podYAML("a") + "x: [&a [" + strings.Repeat("{},", 10_000) + "]" + strings.Repeat(",*a", 90) + "]", aliases},
		"an anchor that is defined again":  {podYAML("a") + "w: &a x\n" + strings.TrimPrefix(repeated(200_000, 1000), podYAML("a")), aliases},
		"aliases in what starts as JSON":   {jsonPod + "[&a " + strings.Repeat("x", 200_000) + strings.Repeat(",*a", 1000) + "]}", "not valid JSON"},
		"aliases before a mistake":         {repeated(200_000, 1000) + "y: *b\n", "unknown anchor"},
		"a flat list":                      {podYAML("a") + "x: [" + strings.Repeat("1,", 4<<20) + "]", inDocument},
		"a flat list of dashes":            {podYAML("a") + "x:\n" + strings.Repeat("-\n", 1<<20), inDocument},
		"dashes before a Unicode line end": {podYAML("a") + "x:\n" + strings.Repeat("-\u0085", 1<<20), inDocument},
		"keys without values":              {podYAML("a") + "x:\n" + strings.Repeat(" ?\n", 1<<20), inDocument},
		"text that JSON escapes":           {podYAML("a") + "x: " + strings.Repeat("<", 12<<20), "limit of 12 MiB in one YAML document"},
		"a flat list in JSON":              {jsonPod + "[" + strings.Repeat("{},", 2<<20) + "{}]}", inAll},
		"a long type for many items":       {"kind: PodList\napiVersion: " + strings.Repeat("v", 1<<20) + "\nitems: [" + strings.Repeat("{},", 1000) + "]", "limit of 320 characters"},
		"nothing but separators":           {strings.Repeat("---\n", 1<<20), "there is no object"},
	} {
		t.Run(name, func(t *testing.T) {
			_, allocated, err := readFiles(t, c.text)
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got the error %v, want one with %q", err, c.want)
			}
			if most := uint64(12*len(c.text) + 16<<20); allocated > most {
				t.Errorf("%d bytes of input allocated %d bytes, want at most %d", len(c.text), allocated, most)
			}
		})
	}
}

func TestTheLimitsHoldOverAllDocumentsAndFiles(t *testing.T) {
	for name, c := range map[string]struct{ half, want string }{
		"aliases":          {repeated(100_000, 50), "limit of 8 MiB of repeated content"},
		"keys and items":   {`{"apiVersion": "v1", "kind": "Pod", "x": [` + strings.Repeat("1,", 1_000_000) + "1]}\n", "limit of 2000000 keys and list items"},
		"items of Lists":   {`{"apiVersion": "v1", "kind": "PodList", "items": [` + strings.Repeat("{},", 25_000) + "{}]}\n", "limit of 50000 objects"},
		"null documents":   {podYAML("a") + strings.Repeat("---\nnull\n", 25_000), "limit of 50000 objects"},
		"a stream of JSON": {strings.Repeat(podJSON("a")+"\n", 25_001), "limit of 50000 objects"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, _, err := readFiles(t, c.half); err != nil {
				t.Errorf("half of it is refused: %v", err)
			}
			for _, files := range [][]string{{c.half + "---\n" + c.half}, {c.half, c.half}} {
				if _, _, err := readFiles(t, files...); err == nil || !strings.Contains(err.Error(), c.want) {
					t.Errorf("in %d file(s), got the error %v, want one with %q", len(files), err, c.want)
				}
			}
		})
	}
}

func TestOrdinaryAnchorsAndMergeKeysAreExpanded(t *testing.T) {
	documents, _, err := readFiles(t, `
apiVersion: v1
kind: List
items:
- &first
  apiVersion: v1
  kind: Pod
  metadata: {name: a, labels: &labels {team: &team ml, tier: batch}}
- <<: *first
  metadata:
    name: b
    labels: {<<: *labels, tier: serving, owner: *team}
`)
	if err != nil || len(documents) != 2 {
		t.Fatalf("got %v and the error %v, want two pods", summary(documents), err)
	}
	want := map[string]any{"apiVersion": "v1", "kind": "Pod", "metadata": map[string]any{
		"name": "b", "labels": map[string]any{"team": "ml", "tier": "serving", "owner": "ml"},
	}}
	if diff := cmp.Diff(want, documents[1].Object.Object); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// The limits on entries bound memory only if no YAML has more of them than are counted.
func FuzzCountEntries(f *testing.F) {
	for _, text := range []string{"- - - a", "-\n-\n-", "-\u2028-\u0085-\t", "? a\n? b", "{a, b, c}", "[a: 1, b: 2]", "[[[a]]]", "a:\n b:\n  c:", `{"a":{"b":1}}`} {
		f.Add(text)
	}
	var entries func(node *yamlv3.Node) int
	entries = func(node *yamlv3.Node) int {
		count := map[yamlv3.Kind]int{yamlv3.SequenceNode: len(node.Content), yamlv3.MappingNode: len(node.Content) / 2}[node.Kind]
		for _, child := range node.Content {
			count += entries(child)
		}
		return count
	}
	f.Fuzz(func(t *testing.T, text string) {
		var root yamlv3.Node
		// The YAML parser also reads UTF-16, which parse has decoded before anything is counted.
		if !utf8.ValidString(text) || yamlv3.Unmarshal([]byte(text), &root) != nil {
			return
		}
		if counted, parsed := countEntries(text), entries(&root); counted < parsed {
			t.Errorf("counted %d entries in %q, which has %d", counted, text, parsed)
		}
	})
}
