// Package nriruntime is NRI's real runtime side, with a list in place of running containers.
package nriruntime

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/log"
	"github.com/containerd/ttrpc"
)

// Runtime keeps its containers across Stop and Start, as containerd does. Its methods must not be called concurrently.
type Runtime struct {
	// Name and Version are what the next Start tells plugins.
	Name, Version string
	// NRI is nil while the runtime is stopped.
	NRI *adaptation.Adaptation
	dir string

	mu         sync.Mutex
	pods       map[string]*api.PodSandbox
	containers map[string]*api.Container
	plugins    []*ttrpc.Client
}

// Silence turns NRI's log off for the whole process. Call it from TestMain.
func Silence() { log.Set(silent{}) }

type silent struct{}

func (silent) Debugf(context.Context, string, ...any) {}
func (silent) Infof(context.Context, string, ...any)  {}
func (silent) Warnf(context.Context, string, ...any)  {}
func (silent) Errorf(context.Context, string, ...any) {}

// New returns a stopped runtime that uses no path outside dir.
func New(dir string) *Runtime {
	return &Runtime{Name: "containerd", Version: "v2.3.7", dir: dir, pods: map[string]*api.PodSandbox{}, containers: map[string]*api.Container{}}
}

// Socket returns the path that plugins connect to.
func (r *Runtime) Socket() string { return filepath.Join(r.dir, "nri.sock") }

// Start opens the socket.
func (r *Runtime) Start(options ...adaptation.Option) (err error) {
	// NRI's own Stop leaves the connections open, for the end of the process to close.
	remember := func(plugin *ttrpc.Client) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.plugins = append(r.plugins, plugin)
	}
	update := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil }
	r.NRI, err = adaptation.New(r.Name, r.Version, r.synchronize, update, append(options,
		adaptation.WithSocketPath(r.Socket()), adaptation.WithTTRPCOptions([]ttrpc.ClientOpts{remember}, nil),
		adaptation.WithPluginPath(filepath.Join(r.dir, "plugins")), adaptation.WithPluginConfigPath(filepath.Join(r.dir, "conf.d")))...)
	if err != nil {
		return err
	}
	return r.NRI.Start()
}

func (r *Runtime) synchronize(ctx context.Context, tell adaptation.SyncCB) error {
	r.mu.Lock()
	pods, containers := slices.Collect(maps.Values(r.pods)), slices.Collect(maps.Values(r.containers))
	r.mu.Unlock()
	_, err := tell(ctx, pods, containers)
	return err
}

// Stop closes the socket and every plugin's connection.
func (r *Runtime) Stop() {
	if r.NRI != nil {
		r.NRI.Stop()
		r.NRI = nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, plugin := range r.plugins {
		_ = plugin.Close() // It cannot fail.
	}
	r.plugins = nil
}

// Add lists a container as it is, and tells no plugin.
func (r *Runtime) Add(pod *api.PodSandbox, c *api.Container) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.PodSandboxId = pod.GetId()
	r.pods[pod.GetId()], r.containers[c.GetId()] = pod, c
}

// Create puts a container to the plugins, and lists it unless one refuses. NRI applies their changes to c.
func (r *Runtime) Create(ctx context.Context, pod *api.PodSandbox, c *api.Container) (*api.ContainerAdjustment, error) {
	defer r.NRI.BlockPluginSync().Unblock()
	c.PodSandboxId = pod.GetId()
	answer, err := r.NRI.CreateContainer(ctx, &api.CreateContainerRequest{Pod: pod, Container: c})
	if err == nil {
		c.State = api.ContainerState_CONTAINER_RUNNING
		r.Add(pod, c)
	}
	return answer.GetAdjust(), err
}

// Remove takes a pod with one container off the list, and tells the plugins.
func (r *Runtime) Remove(ctx context.Context, pod *api.PodSandbox, c *api.Container) error {
	defer r.NRI.BlockPluginSync().Unblock()
	r.mu.Lock()
	delete(r.pods, pod.GetId())
	delete(r.containers, c.GetId())
	r.mu.Unlock()
	return r.NRI.RemoveContainer(ctx, &api.RemoveContainerRequest{Pod: pod, Container: c})
}
