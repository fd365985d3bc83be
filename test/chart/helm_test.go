// Package chart renders the chart with real Helm, and upgrades it on an API server with no node. test/install runs it.
package chart

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"

	"quotient.dev/quotient/test/internal/expect"
)

const checkout = "../.."

var must = expect.Must

func output(cmd *exec.Cmd) (string, error) {
	var complaints bytes.Buffer
	cmd.Dir, cmd.Stderr = checkout, &complaints
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &complaints)
	}
	return string(out), nil
}

var helmProgram = sync.OnceValues(func() (string, error) {
	path, err := output(exec.Command("go", "-C", "tools/install", "tool", "-n", "helm"))
	return strings.TrimSpace(path), err
})

// template runs `helm template`.
func template(t *testing.T, args ...string) (string, error) {
	t.Helper()
	return helm(t, "template", append([]string{"--kube-version=1.32.0"}, args...))
}

// expectRefusal checks that the chart fails with an error that has each of the wanted texts.
func expectRefusal(t *testing.T, name string, args, want []string) {
	t.Helper()
	_, err := template(t, args...)
	for _, text := range want {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: want an error with %q, got %v", name, text, err)
		}
	}
}

// helm runs a command on the chart. An argument that is no flag is a value, as KEY=VALUE.
func helm(t *testing.T, command string, args []string) (string, error) {
	t.Helper()
	program, err := helmProgram()
	must(t, err)
	cmd := exec.CommandContext(t.Context(), program, command, "quotient", "charts/quotient", "--namespace=quotient-system")
	for _, arg := range args {
		if !strings.HasPrefix(arg, "-") {
			arg = "--set=" + arg
		}
		cmd.Args = append(cmd.Args, arg)
	}
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return output(cmd)
}

// objects holds manifests by KIND/NAME.
type objects map[string]*unstructured.Unstructured

func parse(t *testing.T, manifests string) objects {
	t.Helper()
	found := objects{}
	for decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifests), 4096); ; {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return found
		} else if err != nil {
			t.Fatal(err)
		}
		if object != nil {
			key := object.GetKind() + "/" + object.GetName()
			if found[key] != nil {
				t.Errorf("%s is there twice", key)
			}
			found[key] = object
		}
	}
}

func render(t *testing.T, args ...string) objects {
	t.Helper()
	manifests, err := template(t, args...)
	must(t, err)
	return parse(t, manifests)
}

// as returns an object in its own type, which must have all of its fields.
func as[T any](t *testing.T, all objects, key string) *T {
	t.Helper()
	if all[key] == nil {
		t.Fatalf("there is no %s", key)
	}
	typed := new(T)
	must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(all[key].Object, typed, true))
	return typed
}
