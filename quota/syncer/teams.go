package syncer

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/team"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/queue"
)

// The kinds of request that are not a count. Each stands where a request has its namespace.
const (
	// startCycles starts the cycles for teams, and startMeter the counting of usage. They go through the workers, which run only once all sources have started.
	startMeter   = "meter"
	startCycles  = "cycles"
	memberStatus = "member"
	teamStatus   = "team"
)

func requestFor(kind, name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: kind, Name: name}}
}

const (
	// gatherCounts is how long counts gather before a cycle for teams.
	gatherCounts = 20 * time.Millisecond
	// One pod can change what every team and namespace has to report. These bound the writes a second that follow from others' pods.
	teamWrites, memberWrites = 20, 5
	// burstSeconds is how many seconds' writes can be made at once.
	burstSeconds = 10
)

// teamSyncer runs the cycles for teams, and writes the status of teams and of their namespaces' quotas.
type teamSyncer struct {
	*syncer
	term    context.Context
	started sync.Once
	// due has an element while a cycle has been asked for.
	due chan struct{}
	// requests is set by a source, and so before any worker runs. The two others feed it at a limited rate.
	requests               syncQueue
	slowTeams, slowMembers workqueue.TypedInterface[reconcile.Request]

	mu sync.Mutex
	// members is by namespace, and reports by team. What they point to never changes.
	members map[string]member
	reports map[string]*teamReport
	// leaving holds since when no team has selected a namespace that had one.
	leaving map[string]time.Time
}

// member is what is to be reported in a namespace of a team.
type member struct {
	counted *countedNamespace
	// cycle is nil until the namespace has been in one.
	cycle *queue.Result
	teams []*teamReport
}

func newTeamSyncer(term context.Context, s *syncer) *teamSyncer {
	return &teamSyncer{syncer: s, term: term, due: make(chan struct{}, 1), members: map[string]member{}, leaving: map[string]time.Time{}}
}

// follow counts the namespaces whose teams change, and asks for a cycle whenever a team does.
func (t *teamSyncer) follow(ctx context.Context, q syncQueue) error {
	t.requests = q
	t.slowTeams, t.slowMembers = t.throttled(ctx, teamWrites), t.throttled(ctx, memberWrites)
	changed := make(chan struct{}, 1)
	t.runner.options.Teams.OnChange(func() { signal(changed) })
	go func() {
		var before *team.Members
		for {
			members, err := t.runner.options.Teams.Members(ctx)
			if err != nil {
				log.FromContext(ctx).Error(err, "Could not read the teams")
				signal(changed)
			} else if len(members.All) > 0 || before != nil {
				moved := members.Moved(before)
				for _, name := range moved {
					t.nodes.PodsChanged(name)
				}
				t.enqueue(q, 0, moved...)
				q.Add(requestFor(startCycles, ""))
				before = members
			}
			if !await(ctx, changed, nil) || !await(ctx, nil, time.After(settleDelay)) {
				return
			}
		}
	}()
	return nil
}

// signal leaves an element in a channel that has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// await waits for a signal or a timer, either of which may be nil. It reports false once ctx has ended.
func await(ctx context.Context, signalled <-chan struct{}, timer <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-signalled:
	case <-timer:
	}
	return ctx.Err() == nil
}

// throttled returns a queue whose requests go to the workers at this many a second. A request that waits in it stands there once.
func (t *teamSyncer) throttled(ctx context.Context, perSecond int) workqueue.TypedInterface[reconcile.Request] {
	slow, limiter := workqueue.NewTyped[reconcile.Request](), rate.NewLimiter(rate.Limit(perSecond), burstSeconds*perSecond)
	context.AfterFunc(ctx, slow.ShutDown)
	go func() {
		for limiter.Wait(ctx) == nil {
			request, ended := slow.Get()
			if ended {
				return
			}
			t.requests.Add(request)
			slow.Done(request)
		}
	}()
	return slow
}

func (t *teamSyncer) askForCycle() { signal(t.due) }

func (t *teamSyncer) reconcile(ctx context.Context, request reconcile.Request) error {
	switch request.Namespace {
	case startMeter:
		go t.hours.meter.Run(t.term, t.pods.store, t.claims.store)
		return nil
	case memberStatus:
		return t.writeMemberStatus(ctx, request.Name)
	case teamStatus:
		return t.writeTeamStatus(ctx, request.Name)
	}
	t.started.Do(func() { go t.runCycles(t.term) })
	t.askForCycle()
	return nil
}

// runCycles runs them beside the workers, so that a reclaim does not wait behind the counts of a thousand namespaces.
func (t *teamSyncer) runCycles(ctx context.Context) {
	var timer <-chan time.Time
	for pause := gatherCounts; await(ctx, t.due, timer) && await(ctx, nil, time.After(pause)); {
		select {
		case <-t.due:
		default:
		}
		wait, planned, err := t.cycle(ctx)
		if err != nil {
			log.FromContext(ctx).Error(err, "Could not run the queue of the teams")
			wait = time.Second
		}
		// A cycle takes longer the more namespaces wait, and must leave most of a core to the rest.
		if timer, pause = nil, min(max(2*planned, gatherCounts), settleDelay*3); wait > 0 {
			timer = time.After(wait)
		}
	}
}

// cycle runs one, and asks for the writes that report it. It returns the time until the next is due, and the time that planning took.
func (t *teamSyncer) cycle(ctx context.Context) (wait, planned time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	members, err := t.runner.options.Teams.Members(ctx)
	if err != nil {
		return 0, 0, err
	}
	inventory, err := t.runner.options.Inventory.Inventory(ctx)
	if err != nil {
		return 0, 0, err
	}
	result := t.queue.TeamsCycle(ctx, members, inventory)
	t.publish(ctx, members, &result)
	return result.RequeueAfter, result.Planned, nil
}

// publish keeps what a cycle has found, and asks for the write of each status that it changes.
func (t *teamSyncer) publish(ctx context.Context, members *team.Members, result *queue.TeamsResult) {
	reports := reportsOf(members, result, func(of *team.Team) *v1alpha1.HoursStatus {
		hours, _ := t.hours.ofTeam(ctx, of)
		return hours
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, report := range reports {
		if before := t.reports[name]; reflect.DeepEqual(before, report) {
			reports[name] = before
		} else if before == nil || before.generation != report.generation || !before.spentAlike(report) {
			t.requests.Add(requestFor(teamStatus, name))
		} else {
			t.slowTeams.Add(requestFor(teamStatus, name))
		}
	}
	t.reports = reports
	for name, found := range result.Namespaces {
		before, known := t.members[name]
		if !known { // It has just left.
			continue
		}
		now := member{counted: before.counted, cycle: &found.Result}
		for above := range members.Of(name).AndAncestors() {
			now.teams = append(now.teams, reports[above.Name])
		}
		t.members[name] = now
		// Admission reads the hours of teams from this status.
		if found.Fresh || before.cycle == nil || !slices.EqualFunc(now.teams, before.teams, (*teamReport).spentAlike) {
			t.requests.Add(requestFor(memberStatus, name))
		} else if !slices.Equal(now.teams, before.teams) || !now.cycle.ReportsTheSame(before.cycle) {
			t.slowMembers.Add(requestFor(memberStatus, name))
		}
	}
}

func (t *teamSyncer) setMember(counted *countedNamespace) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.members[counted.Name]
	m.counted = counted
	t.members[counted.Name] = m
}

func (t *teamSyncer) member(name string) member {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.members[name]
}

// isOpenMember reports whether a namespace has been counted under a team, into a ledger that is open.
func (t *teamSyncer) isOpenMember(name string) bool {
	m := t.member(name)
	return m.counted != nil && m.counted.Ledger.Spec.State == v1alpha1.LedgerOpen
}

// byMember returns an object's namespace if that belongs to a team.
func (t *teamSyncer) byMember(object client.Object) []string {
	if t.member(object.GetNamespace()).counted == nil {
		return nil
	}
	return byNamespace(object)
}

func (t *teamSyncer) writeMemberStatus(ctx context.Context, name string) error {
	m := t.member(name)
	if m.cycle == nil {
		return nil
	}
	quotas, err := quota.List(ctx, t.runner.client, name)
	if err != nil {
		return err
	}
	use := m.counted.use
	use.queued, use.keptPlaces = m.cycle.Status, m.cycle.KeptPlaces
	for _, report := range m.teams {
		use.teams = append(use.teams, report.forMembers())
	}
	// A quota that came after the count must not be marked as in force by it.
	quotas = slices.DeleteFunc(quotas, func(q v1alpha1.GPUResourceQuota) bool { return !slices.Contains(m.counted.Quotas.UIDs(), q.UID) })
	return t.writeStatus(ctx, quotas, use.status)
}
