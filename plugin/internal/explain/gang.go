package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/internal/budget"
	"quotient.dev/quotient/internal/gang"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/internal/waiting"
)

// gangReport is the gang of a pod or of a workload's pods.
type gangReport struct {
	waiting.Name
	// Source says whose mark makes the gang.
	Source gang.Source `json:"source"`
	// Size is left out if only the gang's PodGroup or owner can tell, and the queue has not published it.
	Size int `json:"size,omitempty"`
	// These count its members. A released one has no scheduling gate, and has not ended.
	Gated     int `json:"gated"`
	Released  int `json:"released"`
	Succeeded int `json:"succeeded"`
	Missing   int `json:"missing"`
}

// gangOf returns the gang that the queue takes a pod to be in, or nil.
func (in *inspector) gangOf(ctx context.Context, pod *corev1.Pod) *gangReport {
	mark := gang.Of(pod)
	if mark.ID == (gang.ID{}) || workload.Finished(pod) {
		return nil
	}
	// Other systems' marks act only where pods queue anyway.
	if !mark.Declared() && !workload.Queued(pod) && !in.quotasOf(ctx, pod.Namespace).quotas.AnyQueues() {
		return nil
	}
	if in.gangs[pod.Namespace] == nil {
		in.gangs[pod.Namespace] = waiting.CountMembers(cmdutil.Pointers(in.pods(ctx, pod.Namespace)))
	}
	count := in.gangs[pod.Namespace][mark.ID]
	g := &gangReport{Name: waiting.NameOf(pod), Source: mark.Source, Size: count.Size, Gated: count.Gated, Released: count.Released, Succeeded: count.Succeeded}
	var queued *waiting.Workload
	if workload.Queued(pod) {
		_, queued = in.queueOf(ctx, pod.Namespace).Find(pod.Name)
	}
	switch {
	case queued != nil && queued.IsGang:
		g.Size = queued.GangSize
	case queued != nil && !queued.MayBeGang: // It is beyond the gang's size, or the queue takes the gang pod by pod.
		return nil
	default:
		if g.Size == 0 {
			g.Size = in.sizeOf(ctx, pod.Namespace, mark.ID)
		}
		if g.Size < 2 {
			return nil
		}
	}
	// The queue knows of members that the list of pods does not show, such as those that have been cleaned up.
	if queued != nil && (queued.Wait == nil || queued.Code() == reason.GangIncomplete) {
		g.Missing = max(g.Size-g.Gated-g.Released-g.Succeeded, 0)
	}
	return g
}

// sizeOf reads a gang's size from its PodGroup or its owner. It returns 0 if that cannot be done.
func (in *inspector) sizeOf(ctx context.Context, namespace string, id gang.ID) int {
	kind, versions, _ := id.SizedBy() // With an error there is no version to try.
	for _, version := range versions {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(kind.WithVersion(version))
		err := in.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: id.Name}, object)
		if !meta.IsNoMatchError(err) && in.saw(err, kind.Kind+"s", "whether the pods of "+id.String()+" are a gang") {
			size, _ := id.SizeFrom(object) // The queue takes such pods one by one.
			return size
		}
	}
	return 0
}

// onlyGang returns the gang of a workload's pods. It returns nil if they are in none, or in several.
func onlyGang(groups []group) *gangReport {
	var only *gangReport
	for _, g := range groups {
		found := g.Example.Gang
		if only != nil && found != nil && found.Name != only.Name {
			return nil
		}
		only = cmp.Or(only, found)
	}
	return only
}

// forWholeGang notes on the causes about a total cap that what is asked is for all the alike members of a pod's gang.
func forWholeGang(causes []cause, pod *corev1.Pod) []cause {
	members := gang.AlikePods(pod)
	for i := range causes {
		if members > 1 && causes[i].Reason == reason.QuotaUnresolvable && causes[i].Cap != "" && budget.Cap(causes[i].Cap).Total() {
			causes[i].Message += fmt.Sprintf(", for all %d pods of its gang", members)
		}
	}
	return causes
}

// declaredGang returns the gang that a new pod declares, or nil. The gang of a workload's own pods gets that workload's kind.
func declaredGang(pod *corev1.Pod, kind string) *gangReport {
	mark := gang.Of(pod)
	if !mark.Declared() {
		return nil
	}
	g := &gangReport{Name: waiting.NameOf(pod), Source: mark.Source, Size: mark.Size}
	if mark.UID != "" && kind != "Pod" {
		g.Kind = kind
	}
	return g
}

// checkGangOwner adds what admission would make of a workload as the owner of a declared gang. A dry run cannot tell, since the server
// reads the stored owner: a manifest's is not stored yet, and the trial's pod has none of a Deployment's ReplicaSets or a CronJob's Jobs.
func (t *trial) checkGangOwner(w *owner) {
	if _, isPod := w.Object.(*corev1.Pod); isPod || w.wanted == 0 || !t.charged() {
		return
	}
	warnings, err := gang.CheckOwner(t.written, w.lookUpAsOwner)
	t.warnings, t.ownerErr = append(t.warnings, warnings...), err
}

// lookUpAsOwner is a gang.Lookup that finds the controllers of the workload's new pod, as they would be stored.
func (w *owner) lookUpAsOwner(kind schema.GroupVersionKind, _ string) *unstructured.Unstructured {
	var source any = w.Object
	if cronJob, ok := source.(*batchv1.CronJob); ok {
		source = &cronJob.Spec.JobTemplate
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(source)
	if err != nil {
		return nil
	}
	object, ref := &unstructured.Unstructured{Object: fields}, w.gangOwner()[0]
	object.SetUID(ref.UID)
	object.SetOwnerReferences(nil)
	switch w.Object.(type) {
	case *appsv1.Deployment:
		if kind.Kind == ref.Kind { // It stands in for its ReplicaSet too.
			ref.Kind = "Deployment"
			object.SetOwnerReferences([]metav1.OwnerReference{ref})
		}
	case *batchv1.Job, *batchv1.CronJob:
		return object
	}
	// A manifest without replicas keeps those of the stored workload.
	if unstructured.SetNestedField(fields, w.wanted, "spec", "replicas") != nil {
		return nil
	}
	return object
}

func (g *gangReport) describe() string {
	size := "its pods are"
	if g.Size > 0 {
		size = english.Plural(g.Size, "pod is", "pods are")
	}
	counts := []string{fmt.Sprint(g.Gated, " gated"), fmt.Sprint(g.Released, " released"), fmt.Sprint(g.Succeeded, " succeeded"), fmt.Sprint(g.Missing, " missing")}
	counts = slices.DeleteFunc(counts, func(count string) bool { return count[0] == '0' })
	return strings.TrimSuffix(fmt.Sprintf("%s: %s released together or not at all; %s", g.Name, size, strings.Join(counts, ", ")), "; ")
}
