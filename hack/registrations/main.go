// Command registrations writes the webhook configurations, the admission policies and kube-scheduler's settings below the folder that it is given.
package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: registrations DIR")
		os.Exit(2)
	}
	for name, objects := range map[string][]runtime.Object{
		"admission/webhooks.yaml":       manifests.Webhooks(v1alpha1.DefaultNamespace),
		"admission/policies.yaml":       manifests.Policies(v1alpha1.DefaultNamespace),
		"scheduler/kube-scheduler.yaml": {manifests.KubeScheduler("http://" + manifests.ExtenderAddress)},
	} {
		if err := write(filepath.Join(os.Args[1], name), objects); err != nil {
			fmt.Fprintln(os.Stderr, "registrations:", err)
			os.Exit(1)
		}
	}
}

func write(path string, objects []runtime.Object) error {
	out := bytes.NewBufferString("# Generated from internal/manifests by `make generate`. Do not edit.\n")
	for _, object := range objects {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		delete(fields, "status")
		text, err := yaml.Marshal(fields)
		if err != nil {
			return err
		}
		out.WriteString("---\n")
		out.Write(text)
	}
	return os.WriteFile(path, out.Bytes(), 0o644)
}
