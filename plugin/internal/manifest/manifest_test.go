package manifest

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
)

func podYAML(name string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: " + name + "\n"
}

func podJSON(name string) string {
	return `{"apiVersion": "v1", "kind": "Pod",` + "\n\t" + `"metadata": {"name": "` + name + `"}}`
}

func utf16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

func summary(documents []Document) []string {
	var lines []string
	for _, d := range documents {
		lines = append(lines, fmt.Sprintf("%s/%s in %s", d.Object.GetKind(), d.Object.GetName(), d.Where))
	}
	return lines
}

var (
	two       = podYAML("a") + "---\n" + podYAML("b")
	twoPlaces = []string{"Pod/a in f, document 1 (line 1)", "Pod/b in f, document 2 (line 6)"}
	onePlace  = twoPlaces[:1]
)

var goodFiles = map[string]struct {
	text string
	want []string
}{
	"several documents":             {two, twoPlaces},
	"CRLF":                          {strings.ReplaceAll(two, "\n", "\r\n"), twoPlaces},
	"CR":                            {strings.ReplaceAll(two, "\n", "\r"), twoPlaces},
	"a byte-order mark":             {"\uFEFF" + two, twoPlaces},
	"marks of joined files":         {"\uFEFF" + podYAML("a") + "\uFEFF---\n\uFEFF" + podYAML("b"), twoPlaces},
	"UTF-16, little-endian":         {utf16(unicode.LittleEndian, strings.ReplaceAll(two, "\n", "\r\n")), twoPlaces},
	"UTF-16, big-endian":            {utf16(unicode.BigEndian, two), twoPlaces},
	"a separator's comment":         {podYAML("a") + "--- # next\n" + podYAML("b") + "...\n", twoPlaces},
	"content on a separator's line": {podYAML("a") + "--- {apiVersion: v1, kind: Pod, metadata: {name: b}}", []string{onePlace[0], "Pod/b in f, document 2 (line 5)"}},
	"a key that starts with dashes": {podYAML("a") + "---x: 1\n", onePlace},
	"dashes within a value":         {podYAML("a") + "data: |\n  ---\n  kind: x\n", onePlace},
	"flow style":                    {"{apiVersion: v1, kind: Pod, metadata: {name: a}}", onePlace},
	"JSON with a loose comma":       {strings.Replace(podJSON("a"), "}}", "},}", 1), onePlace},
	"JSON and a comment":            {podJSON("a") + "\n# done\n", onePlace},
	"empty documents":               {"%YAML 1.1\n---\n# Source: x\n---\n\n---\n# a\n" + podYAML("a") + "---", []string{"Pod/a in f, document 1 (line 8)"}},
	"a stream of JSON":              {podJSON("a") + "\n\n" + podJSON("b"), []string{onePlace[0], "Pod/b in f, document 2 (line 4)"}},
	"JSON, then YAML":               {podJSON("a") + "\n---\n" + podYAML("b"), []string{onePlace[0], "Pod/b in f, document 2 (line 4)"}},
	"an empty List":                 {"apiVersion: v1\nkind: List\nitems:\n", nil},
	"a kind that ends so":           {"apiVersion: x/v1\nkind: AllowList\nmetadata: {name: a}", []string{"AllowList/a in f, document 1 (line 1)"}},
	"a List": {
		`{"apiVersion": "v1", "kind": "List", "items": [` + podJSON("a") + "," + podJSON("b") + "]}",
		[]string{"Pod/a in f, document 1 (line 1), item 1", "Pod/b in f, document 1 (line 1), item 2"},
	},
	"a List as the API serves it": {
		"apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: a}\n", []string{"Pod/a in f, document 1 (line 1), item 1"},
	},
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	for name, tc := range goodFiles {
		t.Run(name, func(t *testing.T) {
			got, err := parse("f", []byte(tc.text), &usage{})
			if diff := cmp.Diff(tc.want, summary(got)); err != nil || diff != "" {
				t.Errorf("error %v, and (-want +got):\n%s", err, diff)
			}
		})
	}
}

var badFiles = map[string]struct{ text, want string }{
	"a tab":                {two + "\tx: 1\n", "f, document 2 (line 6): it is not valid YAML: line 10: "},
	"no kind":              {two + "---\napiVersion: v1\n", "f, document 3 (line 11): it has no kind"},
	"no apiVersion":        {"kind: Pod", "f, document 1 (line 1): it has no valid apiVersion"},
	"prose":                {"hello", "f, document 1 (line 1): it is not a Kubernetes object"},
	"an array":             {"[" + podJSON("a") + "]", "f, document 1 (line 1): it is not a Kubernetes object"},
	"a forgotten ---":      {podYAML("a") + podYAML("b"), "f, document 1 (line 1): line 6 gives a second kind"},
	"a bad item":           {`{"apiVersion": "v1", "kind": "List", "items": [` + podJSON("a") + ", {}]}", "f, document 1 (line 1), item 2: it has no kind"},
	"items without dash":   {"apiVersion: v1\nkind: List\nitems: {a: b}", "f, document 1 (line 1): its items are not a list"},
	"bad JSON":             {podJSON("a") + "\n{\"a\":\n 1 2}", "f, document 2 (line 3): line 4 is not valid JSON"},
	"JSON cut short":       {podJSON("a")[:30], "f, document 1 (line 1): the JSON breaks off"},
	"UTF-16 with no mark":  {utf16(unicode.LittleEndian, two)[2:], "f is not text in UTF-8"},
	"a tab after an alias": {two + "x: [&a 1, *a]\n\ty: 1\n", "f, document 2 (line 6): it is not valid YAML: line 11: "},
	"an anchor in itself":  {"a: &a [*a]", "f, document 1 (line 1): it is not valid YAML"},
}

func TestABadDocumentIsNamedByFileAndPosition(t *testing.T) {
	for name, tc := range badFiles {
		t.Run(name, func(t *testing.T) {
			if _, err := parse("f", []byte(tc.text), &usage{}); err == nil || !strings.HasPrefix(err.Error(), tc.want) {
				t.Errorf("got %v, want %s...", err, tc.want)
			}
		})
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestFlagsNameFilesFoldersAndStandardInput(t *testing.T) {
	t.Chdir(t.TempDir())
	for path, text := range map[string]string{
		"d/a.yaml": podYAML("a"), "d/b.json": podJSON("b"), "d/c.txt": podYAML("c"), "d/sub/e.yml": podYAML("e"), "none/empty.txt": "# nothing\n",
	} {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("d", "link"); err != nil {
		t.Fatal(err)
	}
	for args, tc := range map[string]struct {
		stdin     io.Reader
		want, err string
	}{
		"-f d":                         {want: "d/a.yaml d/b.json"},
		"-f link":                      {want: "link/a.yaml link/b.json"},
		"-R -f d/":                     {want: "d/a.yaml d/b.json d/sub/e.yml"},
		"-f d/*.txt":                   {want: "d/c.txt"},
		"-f d/c.txt,d/a.yaml -f -":     {stdin: strings.NewReader(podYAML("s")), want: "d/c.txt d/a.yaml standard input"},
		"":                             {err: "there is nothing to read"},
		"-f missing.yaml":              {err: `the file "missing.yaml" does not exist`},
		"-f none":                      {err: "the folder none has no .json, .yaml or .yml file"},
		"-f none/empty.txt":            {err: "there is no object in none/empty.txt"},
		"-f https://example.invalid/a": {err: "https://example.invalid/a is a URL"},
		"-f -":                         {stdin: endless{}, err: "standard input takes the input over the limit of 32 MiB"},
	} {
		t.Run(args, func(t *testing.T) {
			var source Source
			command := &cobra.Command{}
			source.Bind(command)
			if err := command.ParseFlags(strings.Fields(args)); err != nil {
				t.Fatal(err)
			}
			documents, err := source.Read(tc.stdin)
			if (err != nil) != (tc.err != "") || err != nil && !strings.HasPrefix(err.Error(), tc.err) {
				t.Fatalf("got the error %v, want %q", err, tc.err)
			}
			var files []string
			for _, d := range documents {
				files = append(files, filepath.ToSlash(d.Where.File))
			}
			if got := strings.Join(files, " "); got != tc.want {
				t.Errorf("read %q, want %q", got, tc.want)
			}
		})
	}
}

// Whatever is read can be written and read again unchanged, and whatever is not is blamed on the file.
func FuzzParse(f *testing.F) {
	for _, tc := range goodFiles {
		f.Add([]byte(tc.text))
	}
	for _, tc := range badFiles {
		f.Add([]byte(tc.text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		documents, err := parse("the-file", data, &usage{})
		if err != nil && !strings.HasPrefix(err.Error(), "the-file") {
			t.Fatalf("the error names no file: %v", err)
		}
		for _, d := range documents {
			if d.Where.Document < 1 || d.Where.Line < 1 || d.Where.Line > len(data) {
				t.Fatalf("%s is not in the file", d.Where)
			}
			written, err := d.Object.MarshalJSON()
			if err != nil {
				t.Fatal(err)
			}
			again, err := parse("again", written, &usage{})
			if err != nil || len(again) != 1 || again[0].Object.GetKind() != d.Object.GetKind() || again[0].Object.GetName() != d.Object.GetName() {
				t.Fatalf("%s reads back as %v, %v", written, summary(again), err)
			}
		}
	})
}
