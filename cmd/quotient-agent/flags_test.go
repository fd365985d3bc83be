//go:build linux && cgo

package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"quotient.dev/quotient/nodeagent"
	"quotient.dev/quotient/nodeagent/agent"
)

func parse(t *testing.T, args ...string) (nodeagent.Options, error) {
	t.Helper()
	t.Setenv("NODE_NAME", "gpu-1")
	var f flags
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.bindMachine(set)
	f.bindService(set)
	if err := set.Parse(args); err != nil {
		t.Fatal(err)
	}
	return f.parse()
}

func TestFlagsAreReadAsPeopleTypeThem(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	type options = nodeagent.Options
	for arg, change := range map[string]func(*options){
		"--node-name= GPU-2":                func(o *options) { o.Settings.Node = "gpu-2" },
		"--node-name=":                      func(o *options) { o.Settings.Node = "gpu-1" },
		"--allocation-policy=None":          func(o *options) { o.Settings.Policy = agent.PolicyNone },
		"--on-bad-checkpoint=Stop":          func(o *options) { o.StopOnBadCheckpoint = true },
		"--nri-socket=unix:///a/nri.sock":   func(o *options) { o.NRISocket = "/a/nri.sock" },
		"--state-dir=state/":                func(o *options) { o.StateDir = filepath.Join(dir, "state") },
		"--ignore-xids=13, 94,":             func(o *options) { o.Settings.IgnoredXids = []uint64{13, 94} },
		"--ignore-xids=":                    func(o *options) { o.Settings.IgnoredXids = nil },
		"--exclude-numa-resources=a/b, c/d": func(o *options) { o.Settings.ExcludedResources = []string{"a/b", "c/d"} },
		"--gpu-tflops=H100 PCIe=700.5, T4= 60": func(o *options) {
			o.Settings.TFlops = []agent.Throughput{{Model: "H100 PCIe", TFlops: 700_500}, {Model: "T4", TFlops: 60_000}}
		},
	} {
		want, err := parse(t)
		if err != nil {
			t.Fatal(err)
		}
		change(&want)
		got, err := parse(t, arg)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: error %v (-want +got):\n%s", arg, err, diff)
		}
	}
}

func TestABadValueIsRefusedWithWhatWouldDo(t *testing.T) {
	for arg, want := range map[string]string{
		"--node-name=gpu_1":                       "is not the name of a Node",
		"--node-name=" + strings.Repeat("a", 250): "of at most",
		"--state-dir=":                            "is empty; give a path",
		"--nri-socket=unix://":                    "is empty; give a path",
		"--cdi-hook=nvidia-cdi-hook":              "must start with /",
		"--host-driver-root=run/nvidia/driver":    "must start with /",
		"--on-bad-checkpoint=ignore":              "is not one of rebuild, stop",
		"--gpu-tflops=800":                        "such as H100=800",
		"--gpu-tflops==800":                       "such as H100=800",
		"--gpu-tflops=H100=0":                     "such as H100=800",
		"--gpu-tflops=H100=989,5":                 "such as H100=800",
		"--ignore-xids=13-31":                     "an example is 13,31,43",
		"--exclude-numa-resources=memory":         "such as rdma/hca",
		"--sample-interval=0":                     "is not from 100ms to a year",
		"--report-interval=-1s":                   "is not from 100ms to a year",
		"--heartbeat-interval=9000h":              "is not from 250ms to a year",
		"--fail-pods-after=5ms":                   "is not from 1s to a year",
	} {
		flag, _, _ := strings.Cut(arg, "=")
		if _, err := parse(t, arg); err == nil || !strings.HasPrefix(err.Error(), flag+" ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got the error %v, want one that names the flag and says %q", arg, err, want)
		}
	}
}
