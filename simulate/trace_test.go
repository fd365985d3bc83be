package simulate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	textunicode "golang.org/x/text/encoding/unicode"

	"quotient.dev/quotient/internal/gpu"
)

const (
	podHeader  = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
	nodeHeader = "sn,cpu_milli,memory_mib,gpu,model\n"
	plainPods  = podHeader + "a,4000,1024,1,250,T4|A10|T4\nb,500,64,0,0,\n"
)

func TestPodsAreReadAsSpreadsheetsSaveThem(t *testing.T) {
	want := []Pod{
		{Name: "a", CPUMilli: 4000, MemoryMiB: 1024, GPUs: 1, Share: gpu.Amounts{250, 250}, Models: []string{"A10", "T4"}},
		{Name: "b", CPUMilli: 500, MemoryMiB: 64},
	}
	tabs := strings.ReplaceAll(plainPods, ",", "\t")
	utf16, err := textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().String(tabs)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"plain":                plainPods,
		"byte-order mark":      "\ufeff" + plainPods,
		"UTF-16 with tabs":     utf16,
		"CRLF":                 strings.ReplaceAll(plainPods, "\n", "\r\n"),
		"CR":                   strings.ReplaceAll(plainPods, "\n", "\r"),
		"semicolons":           "sep=;\n" + strings.ReplaceAll(plainPods, ",", ";"),
		"title and blank rows": "Pods, by name \"and size\n\n,,,,,\n" + strings.ReplaceAll(plainPods, "\n", "\n,,,,,\n \n"),
		"header case":          "Name,CPU Milli,Memory-MiB,NUM_GPU, gpu_milli ,GPU_Spec" + plainPods[len(podHeader)-1:],
		"other columns":        "note,gpu_milli,num_gpu,name,cpu_milli,memory_mib,gpu_spec,\n\"x,\ny\",250.0,1,a,4000,1024,A10 | T4,\n,,0,b,\"500,00\",64",
	} {
		path := filepath.Join(t.TempDir(), "pods.csv")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := ReadPods(path)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: error %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestBadFilesAreRefusedWithLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "line 1: no header found",
		"a,1,1,1,1\n":                        "line 1: no header found",
		"title\n" + nodeHeader:               "line 2: the header has no column name",
		"name," + podHeader:                  "line 1: the header has the column name twice",
		"\r\n" + plainPods + "\r\nc,1,1\r\n": "line 6: it has 3 cells and the header has 6",
		podHeader + "a,4,000,1,1,250,T4\n":   "line 2: it has 7 cells and the header has 6",
		podHeader + "a,4.000,1,1,250,\n":     `line 2: cpu_milli is "4.000"; write a whole number`,
		podHeader + "a,1,-1,1,250,\n":        `line 2: memory_mib is "-1"`,
		podHeader + "a,1,1,129,250,\n":       `line 2: num_gpu is "129"; write a whole number from 0 to 128`,
		podHeader + "a,1,1,1,0.5,\n":         `line 2: gpu_milli is "0.5"`,
		podHeader + "a,1,1,1,1001,\n":        `line 2: gpu_milli is "1001"`,
		podHeader + "a,1,1,1,0,\n":           "line 2: num_gpu is 1 and gpu_milli is 0",
		podHeader + ",1,1,1,1,\n":            "line 2: name is empty",
		podHeader + "a\x1b[2J,1,1,1,1,\n":    `line 2: name "a\x1b[2J" has a character that cannot be printed`,
		podHeader + "caf\xe9,1,1,1,1,\n":     `line 2: name "caf\xe9" is not UTF-8`,
		podHeader + "a,1,1,1,1,\"T4,A10\"\n": `line 2: gpu_spec has "T4,A10"; join model names with |`,
		plainPods + "\"c,1,1,1,1,\nd\n":      "line 4: extraneous or missing \" in quoted-field",
	} {
		if _, err := parsePods(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got the error %v, want %q", text, err, want)
		}
	}
	for text, want := range map[string]string{
		nodeHeader:                            "it has no node",
		nodeHeader + "Total,9,9,9,\n":         `line 2: the node "Total" has GPUs and no model`,
		nodeHeader + "n,1,1,1,T4\nn,1,1,0,\n": `line 3: the node "n" is also on line 2`,
	} {
		if _, err := parseNodes(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got the error %v, want %q", text, err, want)
		}
	}
}

// Whatever is read must run, and nothing that reaches the terminal may be a control character.
func FuzzReadAndRun(f *testing.F) {
	f.Add(nodeHeader+"n,8000,4096,2,T4\nm,0,0,0,\n", plainPods)
	f.Add("Nodes\r\nSN;cpu_milli;memory_mib;gpu;model\r\n\"n\";1,0;1;1;G2\r\n", podHeader+"a,0,0,128,1000,x\n")
	f.Fuzz(func(t *testing.T, nodeText, podText string) {
		var printed string
		nodes, nodeErr := parseNodes(nodeText)
		pods, podErr := parsePods(podText)
		for _, err := range []error{nodeErr, podErr} {
			if err != nil {
				printed += err.Error()
			}
		}
		if printed == "" {
			printed = run(t, nodes, pods, len(podText)%2 == 0).Report()
		}
		if strings.ContainsFunc(printed, func(c rune) bool { return c != '\n' && unicode.IsControl(c) }) {
			t.Errorf("it prints %q", printed)
		}
	})
}
