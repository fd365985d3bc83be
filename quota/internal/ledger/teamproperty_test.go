package ledger

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gpu"
)

var (
	memberNames = []string{"x", "y", "z"}
	// simAmounts has the caps, in pods. Teams a and b may be below p.
	simAmounts = map[budget.TeamAmount]int64{{Team: "p"}: 3, {Team: "a"}: 2, {Team: "a", Guarantee: true}: 1, {Team: "b", Guarantee: true}: 2}
)

// teamRules is the real protocol, or one without a rule.
type teamRules struct {
	// oneTree keeps every namespace below p, whose max must then hold at every moment.
	oneTree bool

	confirmsNothing, forgetsMembers, ignoresRecordedTeams, withdrawsAnyAttempt bool
}

// teamWorld is one schedule of several namespaces, which move between teams while replicas and syncers lag behind.
type teamWorld struct {
	teamRules
	random  *rand.Rand
	clock   *clocktesting.FakePassiveClock
	servers map[string]*apiServer
	version int
	// writes is what a watch of the ledgers delivers, and memberships every assignment of teams that there has been.
	writes      []ledgerWrite
	memberships []map[string][]string
	steppers    []func() (struct{}, bool)
	watches     []*laggingWatch
	// gated pods can be lifted. lifts holds the admitted ones that exist or can still come to.
	gated    []*teamPod
	lifts    []*teamLift
	pods     int
	happened map[string]int
	history  []string
}

type ledgerWrite struct {
	namespace string
	// ledger is nil for a deletion.
	ledger *v1alpha1.GPULedger
}

type teamPod struct {
	namespace string
	uid       types.UID
	version   string
	running   bool
}

type teamLift struct {
	*teamPod
	borrowed, stored bool
	// written is the index of its write, and at the time of that.
	written int
	at      time.Time
}

type laggingWatch struct {
	*TeamWatch
	at int
}

func (w *teamWorld) log(format string, args ...any) {
	w.happened[format]++
	w.history = append(w.history, fmt.Sprintf(format, args...))
}

// on makes a call to a namespace's server. All share one resource version, and one order of the ledgers' writes.
func (w *teamWorld) on(namespace string, call func(*apiServer) error) error {
	s := w.servers[namespace]
	before := s.ledger()
	s.version = w.version
	err := call(s)
	if w.version = s.version; s.ledger() != before {
		w.writes = append(w.writes, ledgerWrite{namespace, s.ledger()})
	}
	return err
}

// teamProcess stops before and after each call, and may lose either half of it.
type teamProcess struct {
	*teamWorld
	yield func(struct{}) bool
	dead  bool
}

func (w *teamWorld) spawn(round func(*teamProcess)) (stop func()) {
	next, stop := iter.Pull(func(yield func(struct{}) bool) {
		for p := (&teamProcess{teamWorld: w, yield: yield}); !p.dead; p.pause() {
			round(p)
		}
	})
	w.steppers = append(w.steppers, next)
	return stop
}

func (p *teamProcess) pause() { p.dead = p.dead || !p.yield(struct{}{}) }

func (p *teamProcess) call(namespace string, call func(*apiServer) error) error {
	if p.pause(); p.dead || p.random.IntN(40) == 0 {
		return errNetwork
	}
	err := p.on(namespace, call)
	if p.pause(); p.random.IntN(40) == 0 {
		return errNetwork
	}
	return err
}

func (*teamProcess) Cached(context.Context, string) *v1alpha1.GPULedger { return nil }

func (p *teamProcess) Get(ctx context.Context, name string) (l *v1alpha1.GPULedger, err error) {
	err = p.call(name, func(s *apiServer) (err error) { l, err = s.Get(ctx, name); return err })
	return l, err
}

func (p *teamProcess) Create(ctx context.Context, l *v1alpha1.GPULedger) error {
	return p.call(l.Name, func(s *apiServer) error { return s.Create(ctx, l) })
}

func (p *teamProcess) Update(ctx context.Context, l *v1alpha1.GPULedger) error {
	return p.call(l.Name, func(s *apiServer) error { return s.Update(ctx, l) })
}

func (p *teamProcess) Delete(ctx context.Context, l *v1alpha1.GPULedger) error {
	return p.call(l.Name, func(s *apiServer) error { return s.Delete(ctx, l) })
}

// membership returns the present assignment, or one of the last few.
func (w *teamWorld) membership() map[string][]string {
	return w.memberships[max(len(w.memberships)-1-oneOf(w.random, 0, 0, 0, 0, 1, 2), 0)]
}

// currentPods is a view of all namespaces' pods that never lags. The schedules of one namespace cover those that do.
type currentPods struct{ *teamWorld }

func (c currentPods) Version() string      { return strconv.Itoa(c.version) }
func (currentPods) Deleted(types.UID) bool { return false }

func (c currentPods) Cached(_ context.Context, name string) (map[types.UID]Seen, error) {
	states := c.servers[name].pods
	return states[len(states)-1].usage, nil
}

func (c currentPods) Live(ctx context.Context, name string) (map[types.UID]Seen, string, error) {
	pods, _ := c.Cached(ctx, name)
	return pods, c.Version(), nil
}

func (w *teamWorld) newSettler(api API) *Settler {
	return NewSettler(api, currentPods{w}, func(_ context.Context, name string) (bool, error) { return w.servers[name].marked, nil }, w.clock)
}

func (w *teamWorld) settle(settler *Settler, name string, teams []string) {
	if _, _, err := settler.Settle(context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, quotas, teams...); err == nil {
		w.servers[name].marked = true
	}
}

var onePod = gpu.Usage{Workers: 1, Cards: gpu.CardsOf("H100", gpu.WholeCard)}

func (w *teamWorld) limitsOf(teams []string, borrowed bool, membership map[string][]string) (limits []TeamLimit) {
	for _, amount := range amountsOf(teams, borrowed) {
		limit := TeamLimit{TeamAmount: amount, Exceeded: func(b budget.Balance) *budget.ExceededError {
			if b.Total().Workers < simAmounts[amount] {
				return nil
			}
			return &budget.ExceededError{TeamAmount: amount}
		}}
		for _, name := range memberNames {
			if slices.Contains(membership[name], amount.Team) && !w.forgetsMembers {
				limit.Members = append(limit.Members, name)
			}
		}
		limits = append(limits, limit)
	}
	return limits
}

func amountsOf(teams []string, borrowed bool) (amounts []budget.TeamAmount) {
	for i, name := range teams {
		if _, capped := simAmounts[budget.TeamAmount{Team: name}]; capped {
			amounts = append(amounts, budget.TeamAmount{Team: name})
		}
		if i == 0 && !borrowed {
			amounts = append(amounts, budget.TeamAmount{Team: name, Guarantee: true})
		}
	}
	return amounts
}

// review stands in for ReserveInTeams, around the real begin, commit and confirm. Several replicas may review one pod.
func (p *teamProcess) review(watch *laggingWatch) {
	if len(p.gated) == 0 {
		return
	}
	pod, membership, borrowed := oneOf(p.random, p.gated...), p.membership(), p.random.IntN(2) == 0
	p.pods++
	request := Request{
		UID: pod.uid, Name: string(pod.uid), Version: pod.version, Attempt: types.UID(fmt.Sprint("attempt-", p.pods)), Usage: onePod, Quotas: quotas, ByModel: true,
		Teams: membership[pod.namespace], Borrowed: borrowed, Check: func(budget.Balance) error { return nil },
	}
	limits := p.limitsOf(request.Teams, borrowed, membership)
	if l := p.servers[pod.namespace].ledger(); p.ignoresRecordedTeams && l != nil {
		request.Teams = l.Spec.Teams
	}
	if p.withdrawsAnyAttempt {
		request.Attempt = "any"
	}
	check, err := watch.begin(pod.namespace, request, limits)
	if err != nil {
		p.log("a review waits: %v", err)
		return
	}
	began := p.clock.Now()
	outcomes, _, err := commit(context.Background(), p, pod.namespace, nil, []Request{check.request})
	if err != nil || outcomes[0].err != nil {
		return
	}
	err = errNotDelivered
	for tries := 0; errors.Is(err, errNotDelivered) && tries < 20 && !p.dead; tries++ {
		if _, err = check.confirm(outcomes[0]); p.confirmsNothing || len(limits) == 0 {
			err = nil
		}
		p.pause()
	}
	if err != nil {
		p.log("a reservation is withdrawn, which does not fit: %t", errors.As(err, new(budget.ExceededErrors)))
		_, _, _ = commit(context.Background(), p, pod.namespace, nil, []Request{request.withdrawal()})
		return
	}
	written := slices.IndexFunc(p.writes, func(w ledgerWrite) bool {
		return w.ledger != nil && w.ledger.ResourceVersion == outcomes[0].written.ResourceVersion
	})
	p.log("%v is admitted under %v, as a borrower: %t", *pod, request.Teams, borrowed)
	p.lifts = append(p.lifts, &teamLift{teamPod: pod, borrowed: borrowed, written: written, at: began})
}

func (w *teamWorld) deliver(watch *laggingWatch) {
	if watch.at == len(w.writes) {
		return
	}
	write, store := w.writes[watch.at], reflectorStore{watch.TeamWatch}
	if watch.at++; write.ledger == nil || write.ledger.Labels[v1alpha1.LabelTeam] == "" {
		_ = store.Delete(&v1alpha1.GPULedger{ObjectMeta: metav1.ObjectMeta{Name: write.namespace}})
	} else {
		_ = store.Update(write.ledger)
	}
}

func (w *teamWorld) relist(watch *laggingWatch) {
	var listed []any
	for _, name := range memberNames {
		if l := w.servers[name].ledger(); l != nil && l.Labels[v1alpha1.LabelTeam] != "" {
			listed = append(listed, l)
		}
	}
	watch.at = len(w.writes)
	_ = reflectorStore{watch.TeamWatch}.Replace(listed, "")
}

// change moves a namespace or a team, or deletes a team.
func (w *teamWorld) change() {
	next, name := maps.Clone(w.memberships[len(w.memberships)-1]), oneOf(w.random, "a", "b")
	path := []string{name, "p"}
	switch roll := w.random.IntN(4); {
	case roll < 2 || w.oneTree:
		w.log("a namespace moves")
		next[oneOf(w.random, memberNames...)] = path
	default:
		w.log("a team moves or is deleted")
		for namespace, teams := range next {
			if len(teams) > 0 && teams[0] == name {
				next[namespace] = [][]string{path[:1], nil}[roll-2]
			}
		}
	}
	w.memberships = append(w.memberships, next)
}

func (w *teamWorld) putPod(pod *teamPod, seen Seen) {
	_ = w.on(pod.namespace, func(s *apiServer) error {
		pods := s.nextPods("")
		seen.Version = strconv.Itoa(s.version)
		pod.version, pods[pod.uid] = seen.Version, seen
		return nil
	})
}

func (w *teamWorld) step() {
	name := oneOf(w.random, memberNames...)
	switch roll := w.random.IntN(1000); {
	case roll < 550:
		oneOf(w.random, w.steppers...)()
	case roll < 830:
		w.deliver(oneOf(w.random, w.watches...))
	case roll < 835:
		w.relist(oneOf(w.random, w.watches...))
	case roll < 870 && len(w.gated) < 5:
		w.pods++
		pod := &teamPod{namespace: name, uid: types.UID(fmt.Sprint("pod-", w.pods))}
		w.putPod(pod, Seen{})
		w.gated = append(w.gated, pod)
	case roll < 950 && len(w.lifts) > 0:
		if lift := oneOf(w.random, w.lifts...); !lift.running {
			w.log("%s is stored", lift.uid)
			lift.running, lift.stored = true, true
			w.putPod(lift.teamPod, Seen{Usage: onePod, Borrowed: lift.borrowed})
			w.gated = slices.DeleteFunc(w.gated, func(pod *teamPod) bool { return pod == lift.teamPod })
		}
	case roll >= 950 && roll < 970 && len(w.lifts) > 0:
		if lift := oneOf(w.random, w.lifts...); lift.stored {
			w.log("%s ends", lift.uid)
			w.putPod(lift.teamPod, Seen{})
			lift.stored = false
		}
	case roll >= 970 && roll < 980:
		w.change()
	case roll == 980 && w.servers[name].ledger() != nil:
		w.log("the ledger of %s is lost", name)
		_ = w.on(name, func(s *apiServer) error { s.deleteLedger(); return nil })
	case roll == 981 && w.servers[name].ledger() != nil:
		w.log("the ledger of %s is emptied by hand", name)
		_ = w.on(name, func(s *apiServer) error {
			s.tamper(func(spec *v1alpha1.GPULedgerSpec) { spec.Used, spec.Reservations = gpu.Usage{}.API(), nil })
			return nil
		})
	case roll >= 990:
		w.clock.SetTime(w.clock.Now().Add(46 * time.Second))
	}
	// A lift that another has overtaken, or that is too old, can never be stored.
	w.lifts = slices.DeleteFunc(w.lifts, func(l *teamLift) bool { return !l.stored && (l.running || w.clock.Since(l.at) >= storedWithin) })
}

// teamsAt returns what a namespace's ledger recorded at the time of a write.
func (w *teamWorld) teamsAt(namespace string, written int) []string {
	for _, write := range slices.Backward(w.writes[:written+1]) {
		if write.namespace == namespace && write.ledger != nil {
			return write.ledger.Spec.Teams
		} else if write.namespace == namespace {
			break
		}
	}
	return nil
}

// check holds each running pod to the amounts of the teams that it was admitted in, beside the running pods that were admitted before it.
func (w *teamWorld) check() error {
	running := slices.DeleteFunc(slices.Clone(w.lifts), func(l *teamLift) bool { return !l.stored })
	if w.oneTree && int64(len(running)) > simAmounts[budget.TeamAmount{Team: "p"}] {
		return fmt.Errorf("%w: %d pods run below p", errExceeded, len(running))
	}
	for _, lift := range running {
		for _, amount := range amountsOf(w.teamsAt(lift.namespace, lift.written), lift.borrowed) {
			var pods int64
			for _, other := range running {
				if other.written <= lift.written && slices.Contains(w.teamsAt(other.namespace, lift.written), amount.Team) && (!amount.Guarantee || !other.borrowed) {
					pods++
				}
			}
			if pods > simAmounts[amount] {
				return fmt.Errorf("%w: %s is the %dth in %s", errExceeded, lift.uid, pods, amount.Describe())
			}
		}
	}
	return nil
}

func runTeamSchedule(rules teamRules, seed uint64, happened map[string]int) error {
	w := &teamWorld{
		teamRules: rules, random: rand.New(rand.NewPCG(seed, 1)), clock: clocktesting.NewFakePassiveClock(time.Unix(1, 0)), servers: map[string]*apiServer{}, version: 5,
		memberships: []map[string][]string{{"x": {"a", "p"}, "y": {"a", "p"}, "z": {"b", "p"}}}, happened: happened,
	}
	for _, name := range memberNames {
		w.servers[name] = newAPIServer()
		for starter := w.newSettler(&teamProcess{teamWorld: w, yield: func(struct{}) bool { return true }}); w.servers[name].ledger() == nil || w.servers[name].ledger().Spec.State != v1alpha1.LedgerOpen; {
			w.settle(starter, name, w.memberships[0][name])
			w.clock.SetTime(w.clock.Now().Add(time.Minute))
		}
	}
	for range 2 {
		watch := &laggingWatch{TeamWatch: NewTeamWatch()}
		w.relist(watch)
		w.watches = append(w.watches, watch)
		for range 2 {
			defer w.spawn(func(p *teamProcess) { p.review(watch) })()
		}
		var settler *Settler
		defer w.spawn(func(p *teamProcess) {
			if settler == nil {
				settler = w.newSettler(p)
			}
			name := oneOf(w.random, memberNames...)
			w.settle(settler, name, w.membership()[name])
		})()
	}
	for range 1000 {
		w.step()
		if err := w.check(); err != nil {
			return fmt.Errorf("-ledger.seed=%d: %w\n%s", seed, err, strings.Join(w.history, "\n"))
		}
	}
	return nil
}

func searchTeams(rules teamRules, happened map[string]int) error {
	for i := range *schedules / 5 {
		if err := runTeamSchedule(rules, *firstSeed+i, happened); err != nil {
			return err
		}
	}
	return nil
}

func TestNoSchedulePassesATeamsAmounts(t *testing.T) {
	for _, oneTree := range []bool{true, false} {
		happened := map[string]int{}
		if err := searchTeams(teamRules{oneTree: oneTree}, happened); err != nil {
			t.Fatal(err)
		}
		t.Log(happened)
		for _, event := range []string{"%s is stored", "%s ends", "a namespace moves", "the ledger of %s is lost", "a reservation is withdrawn, which does not fit: %t"} {
			if happened[event] < 20 && *schedules >= 1000 {
				t.Errorf("%q happened only %d times", event, happened[event])
			}
		}
	}
}

func TestEachRuleForTeamsIsNeeded(t *testing.T) {
	for name, rules := range map[string]teamRules{
		"a request is checked again after its write":       {confirmsNothing: true},
		"each member must have a ledger":                   {forgetsMembers: true, oneTree: true},
		"a moved namespace waits until its ledger says so": {ignoresRecordedTeams: true},
		"only the attempt that was refused is withdrawn":   {withdrawsAnyAttempt: true},
	} {
		if err := searchTeams(rules, map[string]int{}); !errors.Is(err, errExceeded) {
			t.Errorf("without the rule that %s, the search gave %v", name, err)
		}
	}
}
