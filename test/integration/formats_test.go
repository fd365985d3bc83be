package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// The files in testdata are custom resources as releases have stored them, with every field set. They must never be edited.
func TestStoredResourcesOpenWhole(t *testing.T) {
	t.Parallel()
	tm := newBareTeam(t)
	files, err := filepath.Glob("testdata/*/*.yaml")
	if must(t, err); len(files) < 3 {
		t.Fatalf("want a sample of each kind, got %q", files)
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		must(t, err)
		frozen := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal(data, frozen))
		same := func(after string, got map[string]any, parts ...string) {
			for _, part := range parts {
				if diff := cmp.Diff(asJSON(frozen.Object[part]), asJSON(got[part])); diff != "" {
					t.Errorf("%s: %s changed in %s (-stored +now):\n%s", file, part, after, diff)
				}
			}
		}

		typed, err := scheme.New(frozen.GroupVersionKind())
		must(t, err)
		must(t, yaml.UnmarshalStrict(data, typed))
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
		must(t, err)
		same("the Go type", fields, "spec", "status")

		served := frozen.DeepCopy()
		if status, ok := frozen.Object["status"]; ok {
			must(t, tm.Create(tm.ctx, served))
			must(t, tm.Status().Patch(tm.ctx, served, merge(`{"status":%s}`, asJSON(status)), client.DryRunAll))
			same("the API server", served.Object, "spec", "status")
			must(t, tm.Delete(tm.ctx, served))
		} else {
			must(t, tm.Create(tm.ctx, served, client.DryRunAll))
			same("the API server", served.Object, "spec")
		}
	}
}
