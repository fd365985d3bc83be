//go:build linux && cgo

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"quotient.dev/quotient/cmd/internal/cli"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/nodeagent"
	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/driverfiles"
	"quotient.dev/quotient/nodeagent/nvml"
)

// flags holds the agent's flags. Those that need no parsing are bound directly to options and driver.
type flags struct {
	cluster                cli.ClusterFlags
	options                nodeagent.Options
	driver                 nvml.Options
	tflops, xids, excluded []string
	onBadCheckpoint        string
	observe                bool
	paths                  []pathFlag
}

type pathFlag struct {
	name  string
	value *string
}

// bindMachine adds the flags that describe the machine, which the subcommands share.
func (f *flags) bindMachine(set *pflag.FlagSet) {
	o := &f.options
	o.Settings = agent.Defaults()
	path := func(value *string, name, fallback, usage string) {
		set.StringVar(value, name, fallback, usage)
		f.paths = append(f.paths, pathFlag{"--" + name, value})
	}
	set.StringVar(&o.Settings.Node, "node-name", "", "name of this machine's Node (default: $NODE_NAME, or the host's name)")
	path(&o.StateDir, "state-dir", "/var/lib/quotient", "folder of the checkpoint")
	path(&o.NRISocket, "nri-socket", "/var/run/nri/nri.sock", "the container runtime's NRI socket")
	path(&o.Machine.PodResourcesSocket, "pod-resources-socket", "/var/lib/kubelet/pod-resources/kubelet.sock", "the kubelet's PodResources socket")
	path(&o.Machine.CDIDir, "cdi-dir", "/var/run/cdi", "folder in which the runtime looks for CDI specs")
	path(&o.Machine.Sys, "sys-root", "/sys", "the host's sysfs")
	path(&o.Machine.Proc, "proc-root", "/proc", "the host's procfs")
	path(&o.Machine.Cgroups, "cgroup-root", "/sys/fs/cgroup", "the host's cgroup v2, on which the driver limits VRAM")
	path(&f.driver.DriverRoot, "driver-root", "/", "root of the NVIDIA driver's files, as the agent sees it")
	path(&f.driver.HostDriverRoot, "host-driver-root", "", "the same folder as the host sees it (default: --driver-root)")
	path(&f.driver.DevRoot, "dev-root", "", "folder whose dev/ holds the GPUs' device nodes (default: --driver-root)")
	path(&f.driver.Hook, "cdi-hook", "/usr/bin/nvidia-cdi-hook", "the host's path of nvidia-cdi-hook")
	set.StringVar(&o.Settings.Policy, "allocation-policy", o.Settings.Policy, `"pin" confines strict pods to their NUMA nodes; "none" sets no cpuset`)
	set.StringVar(&o.Settings.Limits, "limits", o.Settings.Limits, `"enforce" caps shares through MPS and stops a container that uses too much VRAM; "warn" caps and only reports; "off" needs no MPS`)
	path((*string)(&o.Settings.MPSDir), "mps-dir", string(o.Settings.MPSDir), "folder of MPS's sockets and shared memory, at the same path as on the host")
	set.StringSliceVar(&f.tflops, "gpu-tflops", nil, "TFlops to use for some models in place of the catalogue's, as MODEL=TFLOPS; the first match counts")
	set.StringSliceVar(&f.excluded, "exclude-numa-resources", nil, "device resources to leave out of the allocatable of NUMA nodes, such as rdma/hca")
}

// bindService adds the flags that only the running agent has.
func (f *flags) bindService(set *pflag.FlagSet) {
	o, s := &f.options, &f.options.Settings
	f.cluster.Bind(set)
	set.BoolVar(&f.observe, "observe", false, "only measure a node whose GPUs a device plugin hands out, and change nothing on it")
	var xids []string
	for _, xid := range s.IgnoredXids {
		xids = append(xids, strconv.FormatUint(xid, 10))
	}
	set.StringSliceVar(&f.xids, "ignore-xids", xids, "Xid errors that are only counted, and do not mark a GPU unhealthy")
	set.StringVar(&f.onBadCheckpoint, "on-bad-checkpoint", "rebuild", `what to do if the checkpoint cannot be read: "rebuild" moves it aside and rebuilds the state from the container runtime; "stop" exits`)
	set.DurationVar(&s.FailPodsAfter, "fail-pods-after", s.FailPodsAfter, "how long a container is refused before its pod is failed")
	set.DurationVar(&s.LimitsGrace, "limits-grace", s.LimitsGrace, "how long a container may use too much VRAM before it is stopped")
	set.DurationVar(&o.SampleInterval, "sample-interval", 5*time.Second, "time between two probes of the cards and their use")
	set.DurationVar(&s.ReportInterval, "report-interval", s.ReportInterval, "minimum time between two reports of use")
	set.DurationVar(&s.HeartbeatInterval, "heartbeat-interval", s.HeartbeatInterval, "time between two heartbeats; after four missed ones no GPU pod is scheduled to the node")
}

func (f *flags) parse() (nodeagent.Options, error) {
	o, s := &f.options, &f.options.Settings
	err := cmp.Or(
		f.parseNode(), f.parsePaths(), f.parseLists(),
		choose("--allocation-policy", &s.Policy, agent.PolicyPin, agent.PolicyNone), choose("--on-bad-checkpoint", &f.onBadCheckpoint, "rebuild", "stop"),
		choose("--limits", &s.Limits, agent.LimitsEnforce, agent.LimitsWarn, agent.LimitsOff), within("--limits-grace", s.LimitsGrace, 0),
		within("--fail-pods-after", s.FailPodsAfter, time.Second), within("--sample-interval", o.SampleInterval, 100*time.Millisecond),
		within("--report-interval", s.ReportInterval, 100*time.Millisecond), within("--heartbeat-interval", s.HeartbeatInterval, 250*time.Millisecond),
	)
	s.Namespace = f.cluster.Namespace
	o.HealthAddress = f.cluster.HealthAddress
	o.StopOnBadCheckpoint = f.onBadCheckpoint == "stop"
	o.Files = f.files()
	o.Metrics = f.cluster.Metrics()
	return *o, err
}

func (f *flags) files() driverfiles.Node {
	d := f.driver
	return driverfiles.Node{DriverRoot: d.DriverRoot, HostDriverRoot: d.HostDriverRoot, DevRoot: d.DevRoot, Hook: d.Hook, Proc: f.options.Machine.Proc}
}

func (f *flags) parsePaths() (err error) {
	for _, flag := range f.paths {
		// Accept unix://PATH too, which is how the kubelet's flags name sockets.
		path := strings.TrimPrefix(*flag.value, "unix://")
		switch {
		case path == "" && (flag.value == &f.driver.HostDriverRoot || flag.value == &f.driver.DevRoot):
		case path == "":
			return fmt.Errorf("%s is empty; give a path, or leave the flag out", flag.name)
		case !filepath.IsAbs(path) && (flag.value == &f.driver.HostDriverRoot || flag.value == &f.driver.Hook):
			return fmt.Errorf("%s %q is a path on the host, and so must start with /", flag.name, path)
		default:
			if path, err = filepath.Abs(path); err != nil {
				return fmt.Errorf("%s: %w", flag.name, err)
			}
		}
		*flag.value = path
	}
	return nil
}

func (f *flags) parseNode() error {
	hostname, _ := os.Hostname() // Without one the name is empty, which is reported below.
	name := &f.options.Settings.Node
	*name = strings.ToLower(strings.TrimSpace(cmp.Or(*name, os.Getenv("NODE_NAME"), hostname)))
	if *name == "" || len(validation.IsDNS1123Subdomain(heartbeat.LeasePrefix+*name)) > 0 {
		return fmt.Errorf("--node-name %.300q is not the name of a Node, of at most %d characters", *name, validation.DNS1123SubdomainMaxLength-len(heartbeat.LeasePrefix))
	}
	return nil
}

func (f *flags) parseLists() error {
	s := &f.options.Settings
	for _, text := range items(f.tflops) {
		model, amount, _ := strings.Cut(text, "=")
		tflops, err := gpu.TFlops.Parse(amount)
		if err != nil || tflops == 0 || len(gpu.Words(model)) == 0 {
			return fmt.Errorf("--gpu-tflops %q is not MODEL=TFLOPS with an amount above 0, such as H100=800", text)
		}
		s.TFlops = append(s.TFlops, agent.Throughput{Model: model, TFlops: tflops})
	}
	s.IgnoredXids = nil
	for _, text := range items(f.xids) {
		xid, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return fmt.Errorf("--ignore-xids has %q, which is not the number of an Xid; an example is 13,31,43", text)
		}
		s.IgnoredXids = append(s.IgnoredXids, xid)
	}
	s.ExcludedResources = items(f.excluded)
	for _, name := range s.ExcludedResources {
		if !strings.Contains(name, "/") {
			return fmt.Errorf("--exclude-numa-resources has %q, which is not a device resource such as rdma/hca", name)
		}
	}
	return nil
}

// items trims the spaces around each item of a list, and drops empty items.
func items(list []string) []string {
	var kept []string
	for _, item := range list {
		if item = strings.TrimSpace(item); item != "" {
			kept = append(kept, item)
		}
	}
	return kept
}

// choose converts a flag's value to lower case, and checks that it is one of the choices.
func choose(flag string, value *string, choices ...string) error {
	typed := *value
	*value = strings.ToLower(strings.TrimSpace(typed))
	if !slices.Contains(choices, *value) {
		return fmt.Errorf("%s %q is not one of %s", flag, typed, strings.Join(choices, ", "))
	}
	return nil
}

func within(flag string, d, least time.Duration) error {
	const most = 365 * 24 * time.Hour
	if d < least || d > most {
		return fmt.Errorf("%s %s is not from %s to a year", flag, d, least)
	}
	return nil
}
