package plan

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/test/objects"
)

var (
	oldWeb, newWeb = objects.OfDeployment("web", "aaa"), objects.OfDeployment("web", "bbb")
	oldAPI, newAPI = objects.OfDeployment("api", "ccc"), objects.OfDeployment("api", "ddd")

	web1, web2   = runs("web-1", 20, oldWeb), runs("web-2", 20, oldWeb)
	surge, small = waits("surge", 20, newWeb), waits("small", 2)
)

func TestARollingUpdateThatWaitsForItsOldPodsHoldsUpNobody(t *testing.T) {
	stuck := outcome{Release: names("small"), PassedOver: names("surge"), Head: "surge", Code: reason.RolloutStuck}
	cases{
		"a restart of 2 x 20Gi under 50Gi":      {[]step{queueOf(50), web1, web2, surge, small}, stuck},
		"beside a pod whose end would not help": {[]step{queueOf(50), web1, web2, runs("job", 5), surge, small}, stuck},
		"an old pod was queued before the restart": {
			[]step{queueOf(50), web1, web2, waits("web-3", 20, oldWeb, aged(24*time.Hour)), surge, small},
			outcome{Release: names("small"), PassedOver: names("web-3", "surge"), Head: "web-3", Code: reason.RolloutStuck}},
		"under a cap on pods": {
			[]step{quota("{enforcement: Queue, total: {maxWorkers: 2}}"), web1, web2, surge},
			outcome{PassedOver: names("surge"), Head: "surge", Code: reason.RolloutStuck}},
		"halfway, with larger pods": {[]step{queueOf(50), runs("web-1", 10, oldWeb), runs("web-2", 25, newWeb), waits("surge", 25, newWeb), small}, stuck},
		"while a new pod is starting it is not stuck yet": {
			[]step{queueOf(50), web1, runs("web-2", 20, newWeb, pending), surge, small},
			outcome{Release: names("small"), PassedOver: names("surge"), Head: "surge", Code: reason.QuotaExceeded}},
		"two updates wait for each other's old pods": {
			[]step{queueOf(90), web1, web2, runs("api-1", 20, oldAPI), runs("api-2", 20, oldAPI), surge, waits("api-surge", 20, newAPI), small},
			outcome{Release: names("small"), PassedOver: names("surge", "api-surge"), Head: "surge", Code: reason.RolloutStuck}},
		"a quota that preempts cannot evict old pods of the same priority": {[]step{preemptingQueueOf(50), web1, web2, surge, small}, stuck},
		"a pod behind it that does not fit keeps its place": {
			[]step{queueOf(50), web1, web2, runs("job", 5), surge, waits("large", 10), small},
			outcome{PassedOver: names("surge"), Head: "large", Code: reason.QuotaExceeded, Blocks: true}},
	}.run(t)
}

func TestAnyOtherPodOfADeploymentKeepsItsPlace(t *testing.T) {
	blocks := outcome{Head: "surge", Code: reason.QuotaExceeded, Blocks: true}
	cases{
		"it fits once another pod ends":         {[]step{queueOf(60), web1, web2, runs("job", 10), surge, small}, blocks},
		"maxUnavailable has stopped an old pod": {[]step{queueOf(50), web1, runs("web-2", 20, oldWeb, deleted(time.Minute)), surge, small}, blocks},
		"an old pod has been evicted":           {[]step{queueOf(50), web1, web2, evicted(0), surge, small}, blocks},
		"the Deployment is only scaled up":      {[]step{queueOf(50), web1, web2, waits("surge", 20, oldWeb), small}, blocks},
		"the room is another Deployment's":      {[]step{queueOf(50), web1, web2, waits("surge", 20, newAPI), small}, blocks},
		"it would not fit without the old pods either": {
			[]step{queueOf(50), runs("web-0", 5, oldWeb), runs("web-1", 20, newWeb), runs("web-2", 20, newWeb), surge, small}, blocks},
		"the Deployment's controller has had no time to stop an old pod": {
			[]step{queueOf(50), web1, web2, waits("surge", 20, newWeb, aged(time.Second)), waits("small", 2, aged(0))},
			outcome{Head: "surge", Code: reason.QuotaExceeded, Blocks: true, RequeueAfter: 2 * time.Second}},
		"it may evict the old pods": {
			[]step{preemptingQueueOf(50), web1, web2, waits("surge", 20, newWeb, high), small},
			outcome{Evict: names("web-2"), Head: "surge", Code: reason.Preempting, Blocks: true, Preemption: Evicting}},
	}.run(t)
}

func TestRevisionOf(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*corev1.Pod)
		want   Revision
	}{
		"a Deployment's pod":            {func(*corev1.Pod) {}, Revision{"my-web", "aaa"}},
		"a bare pod with copied labels": {func(pod *corev1.Pod) { pod.OwnerReferences = nil }, Revision{}},
		"another kind's":                {func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" }, Revision{}},
		"a bare ReplicaSet's":           {func(pod *corev1.Pod) { pod.Labels = nil }, Revision{}},
		"one that is named another way": {func(pod *corev1.Pod) { pod.OwnerReferences[0].Name = "my-web" }, Revision{}},
		"one whose name no object has":  {objects.OfDeployment(strings.Repeat("a", 300), "aaa"), Revision{}},
	} {
		if got := RevisionOf(objects.Pod("p", objects.OfDeployment("my-web", "aaa"), tc.change)); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", name, got, tc.want)
		}
	}
}
