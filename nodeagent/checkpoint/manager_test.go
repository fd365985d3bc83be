package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errFull = errors.New("no space left on device")

// memoryDisk keeps what a File would.
type memoryDisk struct {
	text           []byte
	saves, settles int
	full           bool
	// stall, if set, holds each Save until it is closed.
	stall chan struct{}
}

func (d *memoryDisk) Save(c *Checkpoint) (err error) {
	if d.stall != nil {
		<-d.stall
	}
	if d.full {
		return errFull
	}
	d.saves++
	d.text, err = encode(c)
	return err
}

func (d *memoryDisk) Settle() error {
	d.settles++
	return nil
}

func (d *memoryDisk) checkpoint(t tester) Checkpoint {
	t.Helper()
	c, err := decode(d.text)
	check(t, err)
	return c
}

func flushed(c Checkpoint) (*Manager, *memoryDisk) {
	disk := &memoryDisk{}
	store := NewManager(disk, c)
	store.Flush()
	return store, disk
}

func isContainer(id string) func(Entry) bool { return func(e Entry) bool { return e.ID == id } }

func TestARefusalNamesWhatIsAskedHeldAndThere(t *testing.T) {
	pinned := func(pod string, gib int64, affinity ...int32) Entry {
		e := share(pod, 1)
		e.Affinity, e.Blocks = affinity, []Block{{affinity[0], "memory", gib << 30}}
		return e
	}
	hardware := oneCard(10)
	hardware.PinsMemory, hardware.NUMANodes = true, map[int32]Table{0: {"memory": {Total: 9 << 30, SystemReserved: 1 << 30}}, 1: {}}
	for want, entries := range map[string][2]Entry{
		"it needs vram 5Gi of GPU GPU-a, and running containers hold 6Gi of its 10Gi":      {share("a", 6), share("b", 5)},
		"it needs memory 3Gi on NUMA node 0, and running containers hold 6Gi of its 8Gi":   {pinned("a", 6, 0), pinned("b", 3, 0)},
		"it needs the NUMA nodes [0], and running containers hold node 0 as part of [0 1]": {pinned("a", 1, 0, 1), pinned("b", 1, 0)},
		"it needs the NUMA nodes [0 1], and running containers hold node 0 as part of [0]": {pinned("a", 1, 0), pinned("b", 1, 0, 1)},
	} {
		store, _ := flushed(holding(entries[0]))
		says(t, store.Reserve(t.Context(), hardware, entries[1]), want+"; it starts once they have stopped")
	}
}

func TestAContainerWaitsForOneWriteAndAnIdleNodeMakesNone(t *testing.T) {
	store, disk := flushed(frozen)
	store.Replace(frozen.Entries)
	store.SetCards(frozen.Cards)
	store.SetIgnored(frozen.Ignored)
	store.Release(isContainer("unknown"))
	store.Flush()
	same(t, "saves and settles while idle", [2]int{disk.saves, disk.settles}, [2]int{1, 1})
	check(t, store.Reserve(t.Context(), oneCard(80), share("a", 4)))
	same(t, "after Reserve", [2]int{disk.saves, disk.settles}, [2]int{2, 1})
	store.Flush()
	same(t, "after Flush", [2]int{disk.saves, disk.settles}, [2]int{2, 2})
}

func TestContainersCreatedAtOnceDoNotOvercommit(t *testing.T) {
	store, disk := flushed(holding())
	var granted atomic.Int64
	var all sync.WaitGroup
	for i := range 64 {
		all.Go(func() {
			if store.Reserve(t.Context(), oneCard(10), share(fmt.Sprint(i), 1)) == nil {
				granted.Add(1)
			}
			store.Flush()
		})
	}
	all.Wait()
	same(t, "the containers that got 1Gi of 10Gi", granted.Load(), 10)
	same(t, "the entries on disk", len(disk.checkpoint(t).Entries), 10)
}

func TestAStalledDiskRefusesNewContainersAndHoldsUpNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, disk := flushed(holding(share("a", 4)))
		disk.stall = make(chan struct{})
		for _, pod := range []string{"in-the-write", "behind-it"} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			says(t, store.Reserve(ctx, oneCard(10), share(pod, 4)), "not saved in time")
			cancel()
		}
		same(t, "the state", store.Current(), holding(share("a", 4)))

		close(disk.stall)
		store.Flush()
		same(t, "the checkpoint once the late write is undone", disk.checkpoint(t), holding(share("a", 4)))
		check(t, store.Reserve(t.Context(), oneCard(10), share("b", 6)))
	})
}

func TestAReleaseDuringAWriteIsNotUndoneByIt(t *testing.T) {
	for name, tc := range map[string]struct {
		write func(*testing.T, *Manager)
		want  Checkpoint
	}{
		"Reserve": {func(t *testing.T, s *Manager) { check(t, s.Reserve(t.Context(), oneCard(10), share("b", 6))) }, holding(share("b", 6))},
		"Flush":   {func(_ *testing.T, s *Manager) { s.Flush() }, holding()},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := &memoryDisk{stall: make(chan struct{})}
				store := NewManager(disk, holding(share("a", 4)))
				go func() {
					synctest.Wait()
					store.Release(isContainer("a"))
					close(disk.stall)
				}()
				tc.write(t, store)
				same(t, "the state", store.Current(), tc.want)
				store.Flush()
				same(t, "the checkpoint", disk.checkpoint(t), tc.want)
			})
		})
	}
}
