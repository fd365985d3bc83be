package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/borrow"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// labelMember puts a namespace into one of a test's GPUTeams.
const labelMember = "test.quotient.dev/member"

// organisation is GPUTeams whose namespaces share one set of nodes. Tests give the teams short names, and their specs may do so after a $.
type organisation struct {
	// team has the nodes, and belongs to no GPUTeam.
	*team
	route string
}

func newOrganisation(t *testing.T, route string) *organisation {
	t.Helper()
	return &organisation{newBareTeam(t), route}
}

// inEachKindOfOrganisation runs a test with managed nodes, and with those of a device plugin.
func inEachKindOfOrganisation(t *testing.T, test func(*testing.T, *organisation)) {
	t.Helper()
	t.Parallel()
	for _, route := range []string{"manage", "count"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			test(t, newOrganisation(t, route))
		})
	}
}

func (o *organisation) addGPUs(node string, gpus int, model string) {
	o.t.Helper()
	if o.route == "manage" {
		o.addManagedNode(node, gpus, objects.Model(model))
	} else {
		o.addDevicePluginNode(node, gpus, objects.Model(model))
	}
}

func (o *organisation) long(text string) string { return strings.ReplaceAll(text, "$", o.name+"-") }

func (o *organisation) gpuTeam(name, spec string) *v1alpha1.GPUTeam {
	return objects.Team(o.long("$"+name), o.long(spec))
}

// selecting returns a spec that takes the namespaces which name this team.
func selecting(name, spec string) string {
	return fmt.Sprintf("namespaceSelector: {matchLabels: {%s: $%s}}, %s", labelMember, name, spec)
}

func (o *organisation) addTeam(name, spec string) {
	o.t.Helper()
	object := o.gpuTeam(name, spec)
	must(o.t, o.Create(o.ctx, object))
	o.t.Cleanup(func() { must(o.t, client.IgnoreNotFound(admin.Delete(context.Background(), object))) })
}

func (o *organisation) patchTeam(name, spec string) error {
	return o.Patch(o.ctx, o.gpuTeam(name, ""), merge(`{"spec":%s}`, o.long(spec)))
}

// addLeaf creates a team with one namespace.
func (o *organisation) addLeaf(name, spec string) *member {
	o.t.Helper()
	o.addTeam(name, selecting(name, spec))
	return o.addMember(name)
}

// addMember creates a namespace of a team, and waits until every replica treats it as one.
func (o *organisation) addMember(name string) *member {
	o.t.Helper()
	m := &member{newBareTeam(o.t, labelMember, o.long("$"+name), v1alpha1.LabelWholeGPUs, o.route), o}
	m.awaitTeam(name)
	return m
}

func (o *organisation) statusOf(name string) v1alpha1.GPUTeamStatus {
	o.t.Helper()
	object := o.gpuTeam(name, "")
	must(o.t, o.Get(o.ctx, client.ObjectKeyFromObject(object), object))
	return object.Status
}

// awaitColumns waits until kubectl get would show this use, and this much as borrowed.
func (o *organisation) awaitColumns(name, used, borrowed string, queued int32) {
	o.t.Helper()
	eventually(o.t, func() error {
		if s := o.statusOf(name); s.Summary == nil || s.Summary.Used != used || s.Summary.Borrowed != borrowed || s.Queued.Workers != queued {
			return fmt.Errorf("want team %s to use %s, borrow %s and queue %d; its status is %s", name, used, borrowed, queued, asJSON(s))
		}
		return nil
	})
}

func (o *organisation) awaitReason(name, condition, want string, texts ...string) {
	o.t.Helper()
	eventually(o.t, func() error {
		c := meta.FindStatusCondition(o.statusOf(name).Conditions, condition)
		if c == nil || c.Reason != want {
			return fmt.Errorf("want %s of team %s to have the reason %s, got %+v", condition, name, want, c)
		}
		return contains(c.Message, texts...)
	})
}

// member is a namespace of one of an organisation's teams.
type member struct {
	*team
	of *organisation
}

// sharedPod returns a pod for the organisation's nodes.
func (m *member) sharedPod(name string, options ...objects.PodOption) *corev1.Pod {
	pod := m.pod(name, options...)
	pod.Spec.NodeSelector[labelTeam] = m.of.name
	return pod
}

func (m *member) start(name string, options ...objects.PodOption) *corev1.Pod {
	m.t.Helper()
	pod := m.sharedPod(name, options...)
	m.create(pod)
	return pod
}

func (m *member) startJob(name string, pods int32, options ...objects.PodOption) {
	m.t.Helper()
	job := m.job(name, pods, options...)
	job.Spec.Template.Spec.NodeSelector[labelTeam] = m.of.name
	m.create(job)
}

var mayBorrow = objects.Annotated(v1alpha1.AnnotationBorrow, "true")

func (m *member) moveTo(name string) {
	m.labelNamespace(labelMember, fmt.Sprintf("%q", m.of.long("$"+name)))
}

// awaitTeam waits until the namespace is counted under a team, and takes lifts.
func (m *member) awaitTeam(name string) {
	m.t.Helper()
	eventually(m.t, func() error {
		var ledger v1alpha1.GPULedger
		if err := admin.Get(m.ctx, client.ObjectKey{Name: m.name}, &ledger); err != nil {
			return err
		}
		if spec := ledger.Spec; spec.State != v1alpha1.LedgerOpen || len(spec.Teams) == 0 || spec.Teams[0] != m.of.long("$"+name) {
			return fmt.Errorf("the ledger is %s", asJSON(spec))
		}
		return nil
	})
}

// standing counts the pods that are not being deleted.
type standing struct{ inside, borrowing, queued int }

// awaitStanding waits until that many pods run inside the guarantee, run as borrowers and have the gate, and no other is on its way.
func (m *member) awaitStanding(want standing) {
	m.t.Helper()
	eventually(m.t, func() error {
		var got standing
		for _, pod := range m.pods() {
			switch {
			case pod.DeletionTimestamp != nil || workload.Finished(&pod):
			case workload.Gated(&pod):
				got.queued++
			case pod.Status.Phase != corev1.PodRunning:
				return fmt.Errorf("pod %s is not running: %s", pod.Name, asJSON(pod.Status))
			case borrow.Marked(&pod):
				got.borrowing++
			default:
				got.inside++
			}
		}
		if got != want {
			return fmt.Errorf("got %+v, want %+v; the queue is %s", got, want, m.queues())
		}
		return nil
	})
}

// awaitWaiting waits until the namespace's users can read that a workload waits for this reason, in these words.
func (m *member) awaitWaiting(podPrefix string, code reason.Code, texts ...string) {
	m.t.Helper()
	eventually(m.t, func() error {
		queued := m.quota(v1alpha1.TeamQuotaName).Status.Queued
		if queued != nil {
			if i := slices.IndexFunc(queued.Waits, func(w v1alpha1.QueueWait) bool {
				return strings.HasPrefix(w.Pod, podPrefix) && w.Reason == string(code)
			}); i >= 0 {
				return contains(queued.Waits[i].Message, texts...)
			}
		}
		return fmt.Errorf("want %s to wait with the reason %s; the queue is %s", podPrefix, code, asJSON(queued))
	})
}

// wantReclaimed checks the number of the namespace's pods that have been evicted for a guarantee.
func (m *member) wantReclaimed(n int) {
	m.t.Helper()
	eventually(m.t, func() error {
		if notes := m.events(reason.EventReclaimed); len(notes) != n {
			return fmt.Errorf("want %d evictions, got %q", n, notes)
		}
		return nil
	})
}

func (m *member) hasTeamQuota() bool {
	err := m.Get(m.ctx, client.ObjectKey{Name: v1alpha1.TeamQuotaName}, &metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "GPUResourceQuota"},
	})
	must(m.t, client.IgnoreNotFound(err))
	return err == nil
}
