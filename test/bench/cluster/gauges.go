package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"quotient.dev/quotient/test/sandbox"
)

// leader and extender are those of a sandbox with one replica.
const leader, extender, apiServer = "controller-0", "scheduler-0", "kube-apiserver"

func (r *rig) process(name string) procfs.Proc {
	pid, err := sandbox.PID(r.dir, name)
	check(err)
	process, err := procfs.NewProc(pid)
	check(err)
	return process
}

func (r *rig) cpuSeconds(name string) float64 {
	stat, err := r.process(name).Stat()
	check(err)
	return stat.CPUTime()
}

// peakMiB returns the most memory that a process has had resident.
func (r *rig) peakMiB(name string) float64 {
	status, err := r.process(name).NewStatus()
	check(err)
	return float64(status.VmHWM) / (1 << 20)
}

// followPeaks is peakMiB for each run of a process that may be restarted, until stop is called.
func (r *rig) followPeaks(name string) (stop func() samples) {
	ctx, cancel := context.WithCancel(r.ctx)
	peaks := map[int]float64{}
	var following sync.WaitGroup
	following.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			defer func() { _ = recover() }() // It is between two runs.
			peaks[r.process(name).PID] = max(peaks[r.process(name).PID], r.peakMiB(name))
		}, 50*time.Millisecond)
	})
	return func() samples {
		cancel()
		following.Wait()
		return slices.Collect(maps.Values(peaks))
	}
}

// series returns the API server's own series that match: the groups of each, and last its value.
func (r *rig) series(pattern string) [][]string {
	text, err := r.typed.RESTClient().Get().AbsPath("/metrics").DoRaw(r.ctx)
	check(err)
	return regexp.MustCompile(`(?m)^`+pattern+`.* (\S+)$`).FindAllStringSubmatch(string(text), -1)
}

func valueOf(series []string) float64 {
	n, err := strconv.ParseFloat(series[len(series)-1], 64)
	check(err)
	return n
}

func (r *rig) counter(pattern string) (sum float64) {
	for _, series := range r.series(pattern) {
		sum += valueOf(series)
	}
	return sum
}

// writes counts them by resource, with its subresource.
func (r *rig) writes() map[string]float64 {
	counts := map[string]float64{}
	for _, series := range r.series(`apiserver_request_total\{.*,resource="(\w+)".*subresource="(\w*)",verb="(?:POST|PUT|PATCH|APPLY|DELETE)"`) {
		counts[path.Join(series[1], series[2])] += valueOf(series)
	}
	return counts
}

// profile keeps a process's profile, if profiles are wanted. The kind is a path below /debug/pprof.
func (r *rig) profile(part, name, kind string) {
	if *profiles == "" {
		return
	}
	through, server := r.typed.RESTClient().(*rest.RESTClient).Client, r.Config().Host
	if name != apiServer {
		through, server = http.DefaultClient, "http://"+r.read("pprof", name)
	}
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, strings.TrimSuffix(server, "/")+"/debug/pprof/"+kind, nil)
	check(err)
	response, err := through.Do(request)
	check(err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	check(err)
	check(os.MkdirAll(*profiles, 0o755))
	check(os.WriteFile(filepath.Join(*profiles, part+"-"+name+".pprof"), data, 0o644))
}

// spend runs f on a burst of pods, and tells what each of these processes spent on one. It profiles Quotient's own and the API server meanwhile.
func (r *rig) spend(part string, profileFor time.Duration, f func(), names ...string) {
	const n = burstSize
	writes := r.writes()
	before, done := map[string]float64{}, make(chan any, len(names))
	for _, name := range names {
		before[name] = r.cpuSeconds(name)
		go func() {
			defer func() { done <- recover() }()
			if strings.HasSuffix(name, "-0") || name == apiServer {
				r.profile(part, name, fmt.Sprint("profile?seconds=", profileFor.Seconds()))
			}
		}()
	}
	f()
	var spent, written []string
	for _, name := range names {
		spent = append(spent, fmt.Sprintf("%s %.2f", name, 1000*(r.cpuSeconds(name)-before[name])/n))
	}
	after := r.writes()
	for _, resource := range slices.Sorted(maps.Keys(after)) {
		if each := (after[resource] - writes[resource]) / n; each >= 0.005 {
			written = append(written, fmt.Sprintf("%s %.2f", resource, each))
		}
	}
	progress("    CPU ms a pod: %s\n    writes a pod: %s", strings.Join(spent, ", "), strings.Join(written, ", "))
	for range names {
		if cause := <-done; cause != nil {
			panic(cause)
		}
	}
}
