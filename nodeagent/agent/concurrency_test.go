package agent_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"

	"quotient.dev/quotient/nodeagent/agent"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/device"
	"quotient.dev/quotient/nodeagent/mps"
	"quotient.dev/quotient/test/simmachine"
)

// This is most useful under -race.
func TestAllPartsCanRunAtOnce(t *testing.T) {
	r, steady := started(t), pod("steady", vram(4, 0).upTo(8))
	r.run(steady)
	r.sample(work(uses("steady/main", 0, 3, 10), uses("job/main", 1, 6, 10)))
	var all sync.WaitGroup
	for _, step := range []func(i int){
		func(int) { r.sample() },
		func(int) { r.Enforce(t.Context()) },
		func(int) { r.PauseDeleted(t.Context()) },
		func(int) { _, _ = r.Publish(t.Context()) }, // Failing the refused pod, which the API server lacks, is not under test.
		func(int) { scrape(t, r) },
		func(int) { r.Xid(device.Xid{UUID: uuid(3), Code: 79}) },
		func(int) { r.SetNode(r.node) },
		func(int) { r.SetIgnored(nil) },
		func(int) { r.SetPods(graces{"uid-steady": nil, "uid-job": new(int64(0))}) },
		func(i int) {
			resized := vram(int64(4+i%2), 0).upTo(8)
			r.resize(steady, resized, resized)
		},
		func(i int) { // The runtime makes one call at a time.
			job := pod("job", vram(4, 1))
			if _, err := r.Create(t.Context(), job); err != nil {
				t.Errorf("attempt %d: %v", i, err)
			}
			_, _ = r.Create(t.Context(), pod(fmt.Sprint("refused", i), vram(4, 7)))
			r.Synchronize(append([]agent.Container{granted(job)}, r.running...), nil)
			r.Stop(job.ID)
			r.StopSandbox(job.Sandbox)
		},
	} {
		all.Go(func() {
			for i := range 30 {
				step(i)
			}
		})
	}
	all.Wait()
	r.wantHeld(5)
}

// slowDriver hangs while it lists the cards, once hang is true.
type slowDriver struct {
	device.Driver
	hang bool
}

func (d *slowDriver) Inventory(ctx context.Context) (device.Inventory, error) {
	if d.hang {
		<-ctx.Done()
	}
	return d.Driver.Inventory(ctx)
}

// countingDisk counts the calls that sync the disk.
type countingDisk struct {
	checkpoint.Disk
	syncs int
}

func (d *countingDisk) Save(c *checkpoint.Checkpoint) error {
	d.syncs++
	return d.Disk.Save(c)
}

func (d *countingDisk) Settle() error {
	d.syncs++
	return d.Disk.Settle()
}

func TestANewContainerWaitsForOneSyncAndNotForTheDriverOrTheAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		driver, disk := &slowDriver{Driver: r.machine}, &countingDisk{Disk: r.machine}
		r.Agent = agent.New(r.settings, agent.Dependencies{
			Driver: driver, Host: r.machine, MPS: r.machine, Checkpoint: checkpoint.NewManager(disk, checkpoint.Checkpoint{}),
			Client: r.client(), Clock: r.clock, Changed: func() {},
		})
		r.connect()
		driver.hang, disk.syncs = true, 0
		r.fail = func(ctx context.Context, _ string) error {
			<-ctx.Done()
			return ctx.Err()
		}
		go r.Sample(t.Context())
		go func() { _, _ = r.Publish(t.Context()) }() // It hangs until the test ends.
		synctest.Wait()

		equal(t, "the grant", agent.Grant{GPUs: uuids(0)}, r.run(pod("a", vram(4, 0))))
		equal(t, "the syncs", 1, disk.syncs)
	})
}

// faultySupervisor has a card fail while the agent waits for MPS's status.
type faultySupervisor struct {
	*simmachine.Machine
	fault func()
}

func (s *faultySupervisor) Status(ctx context.Context) mps.Status {
	s.fault()
	return s.Machine.Status(ctx)
}

func TestACardThatFailsWhileMPSIsAskedGetsNoContainer(t *testing.T) {
	r := newRig(t)
	r.settings.Limits = agent.LimitsEnforce
	supervisor := &faultySupervisor{r.machine, func() {}}
	r.Agent = agent.New(r.settings, agent.Dependencies{
		Driver: r.machine, Host: r.machine, MPS: supervisor, Checkpoint: checkpoint.NewManager(r.machine, checkpoint.Checkpoint{}),
		Client: r.client(), Clock: r.clock, Changed: func() {},
	})
	r.connect()
	supervisor.fault = func() { r.Xid(device.Xid{UUID: uuid(0), Code: 79}) }
	r.refused(pod("a", vram(4, 0)), uuid(0))
}
