// Package sandbox runs Quotient on a real Kubernetes control plane with simulated GPU nodes, on loopback and without root.
package sandbox

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manager"
	"quotient.dev/quotient/test/internal/controlplane"
	"quotient.dev/quotient/test/internal/simnode"
)

// DefaultNodes is the nodes of a new sandbox unless Options names others.
const DefaultNodes = "2:8:H100,1:4:T4"

const maxReplicas = 16

// Options configures a sandbox. Nodes and Replicas, if left out, stay as they were when Dir was last used.
type Options struct {
	// Dir holds the sandbox's data, keys and logs.
	Dir string
	// Nodes is a comma list of NODES:GPUS:MODEL.
	Nodes string
	// Replicas is the number of each of Quotient's components.
	Replicas int
	// Quotient is the path of that program. By default it is looked for beside this one, and then on PATH.
	Quotient string
	// ControllerFlags are added to those of `quotient controller`.
	ControllerFlags []string
	// Manifests, if set, is installed in place of this release's. It has the folders crd, rbac and admission.
	Manifests fs.FS
	// BeforeStart, if set, may change a process's command each time that it is started. The name is that of its pid file.
	BeforeStart func(name string, cmd *exec.Cmd)
	// Progress, if set, is told what the sandbox is doing.
	Progress io.Writer
	// Intercept, if set, is put between each of Quotient's accounts and the API server.
	Intercept func(account string, next http.RoundTripper) http.RoundTripper
	// Profile has each replica serve pprof, at the address in the file DIR/pprof/NAME, and log no pod.
	Profile bool
	// PodGroups has the API server, which must be 1.37 or later, serve PodGroups and keep a pod's spec.schedulingGroup.
	// The schedulers stay as they are by default, and so ignore both.
	PodGroups bool
}

// Sandbox is a running cluster. Its methods must not be called concurrently.
type Sandbox struct {
	options  Options
	dir      *dir
	out      io.Writer
	began    time.Time
	programs controlplane.Programs

	ports   ports
	apiPort port
	// apiAddress is loopback, unless the sandbox is bare.
	apiAddress netip.Addr
	authority  *authority
	// serving is the key pair of every server but the webhooks.
	serving   keyPair
	transport *http.Transport
	// The two URLs lead to whichever replicas are ready.
	webhookURL, extenderURL string
	// targets holds the addresses of /metrics, by Prometheus's job.
	targets map[string][]string

	config *rest.Config
	client client.Client

	etcd, apiServer *process
	// clients are the processes that need the API server.
	clients []*process
	// tasks are what runs inside this process, until stopTasks.
	tasks     sync.WaitGroup
	tasksCtx  context.Context
	stopTasks context.CancelFunc
	// abort fails a start, and started says that it is too late for that.
	abort   context.CancelCauseFunc
	started atomic.Bool
}

// Prepare builds the control-plane programs that this machine lacks. Start does so too.
func Prepare(ctx context.Context, progress io.Writer) error {
	_, err := controlplane.Ensure(ctx, progress)
	return err
}

// Start starts a sandbox, or resumes the one in the directory, and returns once everything serves. If it fails, or ctx
// ends first, nothing is left running.
func Start(ctx context.Context, options Options) (*Sandbox, error) {
	if _, err := simnode.Parse(options.Nodes); err != nil {
		return nil, fmt.Errorf("--nodes: %w", err)
	}
	if options.Replicas < 0 || options.Replicas > maxReplicas {
		return nil, fmt.Errorf("--replicas %d is not from 1 to %d", options.Replicas, maxReplicas)
	}
	quotient, err := findQuotient(options.Quotient)
	if err != nil {
		return nil, err
	}
	return launch(ctx, options.Dir, netip.MustParseAddr(loopback), options.Progress, func(ctx context.Context, s *Sandbox, saved state) error {
		saved.Nodes, saved.Replicas = cmp.Or(options.Nodes, saved.Nodes), cmp.Or(options.Replicas, saved.Replicas)
		s.options, s.options.Quotient = options, quotient
		return s.start(ctx, saved)
	})
}

// launch takes the directory over and calls start. If that fails, it stops what was started.
func launch(ctx context.Context, dir string, apiAddress netip.Addr, progress io.Writer, start func(context.Context, *Sandbox, state) error) (*Sandbox, error) {
	d, saved, err := openDir(dir)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{
		dir: d, out: cmp.Or(progress, io.Discard), apiAddress: apiAddress,
		transport: &http.Transport{}, targets: map[string][]string{},
	}
	s.tasksCtx, s.stopTasks = context.WithCancel(context.WithoutCancel(ctx))
	ctx, s.abort = context.WithCancelCause(ctx)
	defer s.abort(nil)
	if err := start(ctx, s, saved); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		s.Stop()
		return nil, err
	}
	s.started.Store(true)
	return s, nil
}

func (s *Sandbox) start(ctx context.Context, saved state) error {
	nodes, err := simnode.Parse(saved.Nodes)
	if err != nil {
		return fmt.Errorf("the nodes in %s: %w", s.dir.path(stateFile), err)
	}
	if err := s.plan(ctx, saved); err != nil {
		return err
	}
	if err := errors.Join(s.planControllers(saved.Replicas), s.planSchedulers(saved.Replicas)); err != nil || s.ports.err != nil {
		return cmp.Or(err, s.ports.err)
	}
	if err := s.startStorage(ctx); err != nil {
		return err
	}
	fmt.Fprintln(s.out, "installing Quotient")
	if err := s.install(ctx); err != nil {
		return err
	}
	s.startClients()
	fmt.Fprintf(s.out, "simulating %d GPU node(s)\n", len(nodes))
	if err := s.simulate(ctx, nodes); err != nil {
		return fmt.Errorf("registering nodes: %w", err)
	}
	if err := s.writePrometheusConfig(ctx, len(nodes)); err != nil {
		return err
	}
	joined := func(ctx context.Context) error { return simnode.Joined(ctx, s.client) }
	for _, check := range []func(context.Context) error{s.serve(s.clients...), s.led(v1alpha1.ControllerLease), s.extenderLeads, s.admits, joined} {
		if err := await(ctx, check); err != nil {
			return err
		}
	}
	return nil
}

// plan sets up Kubernetes' own programs, and starts none.
func (s *Sandbox) plan(ctx context.Context, saved state) (err error) {
	if s.programs, err = controlplane.Ensure(ctx, s.out); err != nil {
		return err
	}
	s.began = time.Now()
	s.apiPort = s.ports.pick(port(saved.Port))
	saved.Port = int(s.apiPort)
	if err := s.makeCredentials(); err != nil {
		return err
	}
	err = errors.Join(s.planStorage(), s.planKubernetes(), s.dir.save(saved), s.dir.link("kubectl", s.programs[controlplane.Kubectl]))
	return cmp.Or(err, s.ports.err)
}

func (s *Sandbox) startStorage(ctx context.Context) error {
	for _, p := range []*process{s.etcd, s.apiServer} {
		fmt.Fprintln(s.out, "starting", p.name)
		s.keepUp(p)
		if err := await(ctx, s.serve(p)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sandbox) startClients() {
	for _, p := range s.clients {
		fmt.Fprintln(s.out, "starting", p.name)
		s.keepUp(p)
	}
}

// makeCredentials writes the keys and the admin's kubeconfig, and makes the sandbox's own clients.
func (s *Sandbox) makeCredentials() (err error) {
	if s.authority, err = loadAuthority(s.dir.path("pki")); err != nil {
		return err
	}
	s.serving = keyPair(s.dir.path("pki", "serving"))
	if err := errors.Join(s.authority.writeKeyPair(s.serving, "sandbox", s.apiHosts()...),
		s.authority.writeKubeconfig(s.Kubeconfig(), s.apiURL(), "admin", "system:masters")); err != nil {
		return err
	}
	pair, err := tls.LoadX509KeyPair(s.serving.cert(), s.serving.key())
	if err != nil {
		return err
	}
	s.transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{pair}}
	s.transport.TLSClientConfig.RootCAs.AddCert(s.authority.cert)
	s.transport.MaxIdleConnsPerHost, s.transport.IdleConnTimeout = 256, 30*time.Second

	if s.config, err = clientcmd.BuildConfigFromFlags("", s.Kubeconfig()); err != nil {
		return err
	}
	s.config.QPS = -1
	scheme, err := manager.Scheme()
	if err != nil {
		return err
	}
	s.client, err = client.New(s.config, client.Options{Scheme: scheme})
	return err
}

func (s *Sandbox) simulate(ctx context.Context, nodes []simnode.Spec) error {
	simulated, err := simnode.New(s.Config(), len(nodes), s.out)
	if err != nil {
		return err
	}
	if err := simnode.Register(ctx, s.client, nodes); err != nil {
		return err
	}
	s.background(simulated.Run)
	if err := s.serveAgents(ctx, simulated.Collector()); err != nil {
		return err
	}
	return await(ctx, func(context.Context) error { return simulated.Published(nodes) })
}

// background runs a task until the sandbox stops.
func (s *Sandbox) background(task func(context.Context) error) {
	s.tasks.Go(func() {
		if err := task(s.tasksCtx); s.tasksCtx.Err() == nil {
			fmt.Fprintln(s.out, "a part of the sandbox failed:", err)
			s.abort(err)
		}
	})
}

// Kubeconfig returns the path of the cluster admin's kubeconfig.
func (s *Sandbox) Kubeconfig() string { return s.dir.path("kubeconfig") }

// Config returns the cluster admin's client settings, without a rate limit.
func (s *Sandbox) Config() *rest.Config { return rest.CopyConfig(s.config) }

// Etcd returns the address of etcd, and a transport that it trusts.
func (s *Sandbox) Etcd() (string, http.RoundTripper) {
	return strings.TrimSuffix(s.etcd.health, "/health"), s.transport
}

// Suspend stops the processes with these names, which are those of their pid files, and keeps them down until resume is
// called. That starts them again and waits until they serve.
func (s *Sandbox) Suspend(names ...string) (resume func(context.Context) error) {
	processes := slices.DeleteFunc(append([]*process{s.etcd, s.apiServer}, s.clients...), func(p *process) bool { return !slices.Contains(names, p.name) })
	stopAll(processes...)
	return func(ctx context.Context) error {
		if len(processes) != len(names) {
			return fmt.Errorf("the sandbox lacks one of the processes %q", names)
		}
		for _, p := range processes {
			if p.stop == nil {
				s.keepUp(p)
			}
		}
		return await(ctx, s.serve(processes...))
	}
}

// Stop stops every process within 20 s, and frees the directory.
func (s *Sandbox) Stop() {
	s.stopTasks()
	stopAll(s.clients...)
	s.tasks.Wait()
	s.transport.CloseIdleConnections()
	for _, p := range []*process{s.apiServer, s.etcd} {
		if p != nil {
			stopAll(p)
		}
	}
	s.ports.release()
	_ = s.dir.lock.Close() // The lock goes with this process in any case.
}
