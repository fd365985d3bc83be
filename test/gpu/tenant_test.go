//go:build gpu && linux && cgo

package gpu

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/nodeagent/mps"
)

//go:embed tenant.py
var script string

// answerWithin ends a test whose tenant hangs.
const answerWithin = 90 * time.Second

// container is how a tenant is started. One without a limit runs bare.
type container struct {
	name         string
	percent, gib int64
	user         uint32
	// isolated gives it a pid namespace and a /dev/shm of its own, and forgetful has it drop the variables that it was given.
	isolated, forgetful bool
}

// tenant is one CUDA process.
type tenant struct {
	container
	node    *node
	cmd     *exec.Cmd
	in      io.Writer
	answers *os.File
	decoder *json.Decoder
	done    chan struct{}
}

type answer struct {
	Error                      string
	MiB, TFlop, Seconds, Wrong float64
}

// caps returns what the agent would inject.
func (c container) caps(dir mps.Dir) (variables []string, mounts []mps.Mount) {
	if c.gib == 0 {
		return []string{"CUDA_MPS_PIPE_DIRECTORY=" + string(dir) + "/none"}, nil
	}
	portion := mps.Portion{Limits: gpu.Amounts{gpu.TFlops: c.percent, gpu.VRAM: c.gib * gpu.GiB}, Capacity: gpu.Amounts{gpu.TFlops: 100, gpu.VRAM: card.VRAM}}
	if variables, mounts = (mps.Share{Cards: []mps.Portion{portion}, OwnShm: c.isolated}).Caps(dir); c.forgetful {
		return nil, mounts
	}
	if !canMount() {
		variables = append(variables, "CUDA_MPS_PIPE_DIRECTORY="+dir.Pipe())
	}
	return variables, mounts
}

// start returns a tenant that has its CUDA context.
func (n *node) start(c container) *tenant {
	n.t.Helper()
	p := n.spawn(c)
	p.ask("ready")
	return p
}

func (n *node) spawn(c container) *tenant {
	n.t.Helper()
	variables, mounts := c.caps(n.Dir)
	cmd := exec.Command(*python, "-c", script)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CUDA_MPS_") })
	cmd.Env, cmd.Dir, cmd.Stderr = slices.Concat(inherited, variables, []string{"CUDA_VISIBLE_DEVICES=" + card.UUID}), "/", os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if c.user != 0 {
		// PyTorch may be installed where only root can read. Writing to MPS's sockets still takes the user's own rights.
		cmd.SysProcAttr.Credential, cmd.SysProcAttr.AmbientCaps = &syscall.Credential{Uid: c.user, Gid: c.user}, readAnything()
	}
	if c.isolated {
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	}
	in, err := cmd.StdinPipe()
	must(n.t, err)
	answers, out, err := os.Pipe()
	must(n.t, err)
	defer out.Close()
	cmd.Stdout = out
	p := &tenant{container: c, node: n, cmd: cmd, in: in, answers: answers, decoder: json.NewDecoder(answers), done: make(chan struct{})}
	must(n.t, p.launch(mounts))
	go func() {
		_ = cmd.Wait() // A test that kills it expects no better.
		close(p.done)
	}()
	n.t.Cleanup(p.end)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.tenants = append(n.tenants, p)
	return p
}

// readAnything returns the capability for that, if this process has it to give.
func readAnything() []uintptr {
	if has, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_DAC_READ_SEARCH, 0, 0, 0); has == 1 {
		return []uintptr{unix.CAP_DAC_READ_SEARCH}
	}
	return nil
}

func (p *tenant) launch(mounts []mps.Mount) error {
	if !canMount() {
		return p.cmd.Start()
	}
	return inOwnMounts(func() (err error) {
		for _, m := range mounts {
			err = cmp.Or(err, unix.Mount(m.HostPath, m.ContainerPath, "", unix.MS_BIND, ""))
		}
		if p.isolated {
			err = cmp.Or(err, unix.Mount("shm", mps.ShmPath, "tmpfs", 0, "mode=1777"))
		}
		if err != nil {
			return fmt.Errorf("mounting the folders of %s: %w", p.name, err)
		}
		return p.cmd.Start()
	})
}

func (p *tenant) pid() int { return p.cmd.Process.Pid }

func (p *tenant) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// end kills it by signal, as deleting its pod would.
func (p *tenant) end() {
	_ = p.cmd.Process.Kill() // It may have ended.
	select {
	case <-p.done:
	case <-time.After(answerWithin):
		p.node.t.Errorf("%s outlives a kill", p.name)
	}
	_ = p.answers.Close()
}

func (p *tenant) ask(command ...any) (a answer) {
	p.node.t.Helper()
	_, err := fmt.Fprintln(p.in, command...)
	if err = errors.Join(err, p.answers.SetReadDeadline(time.Now().Add(answerWithin)), p.decoder.Decode(&a)); err != nil || a.Error != "" {
		p.node.t.Fatalf("%s, asked to %v: %s %v; MPS is %+v", p.name, command, a.Error, err, p.node.Status(p.node.t.Context()))
	}
	return a
}

// throughput returns the TFLOPS of tenants that work, over the same few seconds. A wrong product fails the test.
func throughput(tenants ...*tenant) []float64 {
	const settle, window = 3 * time.Second, 8 * time.Second
	time.Sleep(settle)
	var before []answer
	for _, p := range tenants {
		before = append(before, p.ask("report"))
	}
	time.Sleep(window)
	rates := make([]float64, len(tenants))
	for i, p := range tenants {
		after := p.ask("report")
		if after.Wrong > 0 || before[i].Seconds == 0 || after.Seconds == before[i].Seconds {
			p.node.t.Fatalf("%s has stalled or computes wrongly: it went from %+v to %+v", p.name, before[i], after)
		}
		rates[i] = (after.TFlop - before[i].TFlop) / (after.Seconds - before[i].Seconds)
	}
	return rates
}

func (p *tenant) working() *tenant {
	p.node.t.Helper()
	p.ask("work")
	return p
}
