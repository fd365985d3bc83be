package agent

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	recordutil "k8s.io/client-go/tools/record/util"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/nodeagent/checkpoint"
)

// The reasons of events.
const (
	eventCheckpointRebuilt   = "CheckpointRebuilt"
	eventContainerRefused    = "ContainerRefused"
	eventContainerStopped    = "ContainerStopped"
	eventGPURestored         = "GPURestored"
	eventGPUUnhealthy        = "GPUUnhealthy"
	eventMPSIncident         = "MPSIncident"
	eventNotCapped           = "NotCapped"
	eventNotPinned           = "NotPinned"
	eventNotStopped          = "NotStopped"
	eventPodFailed           = "PodFailed"
	eventStartedWithoutAgent = "StartedWithoutAgent"
	eventVRAMOverLimit       = "VRAMOverLimit"
	eventVRAMShort           = "VRAMShort"
)

const (
	// maxWaiting bounds the events that wait for the API server. The oldest go first.
	maxWaiting = 512
	// sendTimeout is how long events may hold back the status. They can have an etcd of their own, which fails by itself.
	sendTimeout = 5 * time.Second
)

// outbox holds events until Publish sends them. Unlike client-go's recorder it keeps them through an outage, sends them
// before the status that follows from them, and costs a simulated node no goroutine.
type outbox struct {
	mu      sync.Mutex
	waiting []*eventsv1.Event
	// last makes each name differ, however coarse the clock.
	last int64
	// sending is true while Publish has taken some out.
	sending bool
}

func (o *outbox) empty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.waiting) == 0 && !o.sending
}

// clip keeps a message within the 1,024 bytes that the API allows.
func clip(message string) string {
	const longest = 1000
	if message = strings.ToValidUTF8(message, "?"); len(message) > longest {
		return strings.ToValidUTF8(message[:longest], "") + "..."
	}
	return message
}

// Rebuilding warns that the checkpoint was of no use.
func (a *Agent) Rebuilding(problem error, remedy string) {
	a.nodeEvent(corev1.EventTypeWarning, eventCheckpointRebuilt, "The agent's state is rebuilt from the running containers, since %v; %s.", problem, remedy)
}

func (a *Agent) podEvent(pod checkpoint.Pod, reason, format string, args ...any) {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	a.event(about, corev1.EventTypeWarning, reason, fmt.Sprintf(format, args...))
}

func (a *Agent) nodeEvent(kind, reason, format string, args ...any) {
	// kubectl finds a node's events by its name in place of its UID, as the kubelet writes them.
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: a.settings.Node, UID: types.UID(a.settings.Node)}
	a.event(about, kind, reason, fmt.Sprintf(format, args...))
}

func (a *Agent) event(about corev1.ObjectReference, kind, reason, note string) {
	o, now := &a.outbox, a.Clock.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last = max(o.last+1, now.UnixNano())
	o.waiting = append(o.waiting[max(len(o.waiting)+1-maxWaiting, 0):], &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault), Name: recordutil.GenerateEventName(about.Name, o.last)},
		EventTime:  metav1.NewMicroTime(now), Regarding: about, Type: kind, Reason: reason, Note: clip(note), Action: "HandOutGPUs",
		ReportingController: "quotient-agent", ReportingInstance: fmt.Sprintf("%.128s", a.settings.Node),
	})
}

// sendEvents drops those that the API server will never take, and keeps the rest if it is away.
func (a *Agent) sendEvents(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	o := &a.outbox
	o.mu.Lock()
	waiting := o.waiting
	o.waiting, o.sending = nil, true
	o.mu.Unlock()
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.sending = false
	}()
	for i, e := range waiting {
		err := a.Client.Create(ctx, e.DeepCopy())
		if err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.waiting = append(waiting[i:], o.waiting...)
			return fmt.Errorf("sending an event: %w", err)
		}
		log.FromContext(ctx).Info("Event", "reason", e.Reason, "namespace", e.Regarding.Namespace, "name", e.Regarding.Name, "note", e.Note, "sent", err == nil)
	}
	return nil
}
