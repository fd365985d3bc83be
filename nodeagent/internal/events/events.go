// Package events queues the node agent's Kubernetes events, and sends them.
package events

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
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/nodeagent/checkpoint"
)

const (
	// maxWaiting limits the events that wait for the API server. The oldest are dropped first.
	maxWaiting = 512
	// sendTimeout is how long events may delay the status. They can have an etcd of their own, which can fail alone.
	sendTimeout = 5 * time.Second
)

// Queue holds events until Send is called. Unlike client-go's recorder, it keeps them through an outage, lets the agent
// send them before the status that they explain, and needs no goroutine for each simulated node.
type Queue struct {
	node  string
	clock clock.PassiveClock

	mu      sync.Mutex
	waiting []*eventsv1.Event
	// lastSuffix keeps names unique when the clock has not moved.
	lastSuffix int64
	// sending is true while Send has taken events out of waiting.
	sending bool
}

// NewQueue returns an empty queue for the agent of a node.
func NewQueue(node string, clock clock.PassiveClock) *Queue {
	return &Queue{node: node, clock: clock}
}

// Truncate returns valid UTF-8 of at most 1,024 bytes, which fits an event's note and each message in a GPUNode.
func Truncate(message string) string {
	return reason.EventNote(strings.ToValidUTF8(message, "?"))
}

// WarnPod queues a warning about a pod.
func (q *Queue) WarnPod(pod checkpoint.Pod, eventReason, format string, args ...any) {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	q.add(about, corev1.EventTypeWarning, eventReason, fmt.Sprintf(format, args...))
}

// WarnNode queues a warning about the node.
func (q *Queue) WarnNode(eventReason, format string, args ...any) {
	q.add(q.nodeReference(), corev1.EventTypeWarning, eventReason, fmt.Sprintf(format, args...))
}

// InformNode queues a normal event about the node.
func (q *Queue) InformNode(eventReason, format string, args ...any) {
	q.add(q.nodeReference(), corev1.EventTypeNormal, eventReason, fmt.Sprintf(format, args...))
}

// nodeReference has the node's name as its UID. The kubelet writes it so, and kubectl looks for that.
func (q *Queue) nodeReference() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: q.node, UID: types.UID(q.node)}
}

func (q *Queue) add(about corev1.ObjectReference, eventType, eventReason, note string) {
	now := q.clock.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lastSuffix = max(q.lastSuffix+1, now.UnixNano())
	q.waiting = append(q.waiting, &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault),
			Name:      recordutil.GenerateEventName(about.Name, q.lastSuffix),
		},
		EventTime: metav1.NewMicroTime(now), Regarding: about, Type: eventType, Reason: eventReason, Note: Truncate(note),
		Action: "HandOutGPUs", ReportingController: "quotient-agent", ReportingInstance: fmt.Sprintf("%.128s", q.node),
	})
	if extra := len(q.waiting) - maxWaiting; extra > 0 {
		q.waiting = q.waiting[extra:]
	}
}

// Empty reports whether no event is waiting or being sent.
func (q *Queue) Empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting) == 0 && !q.sending
}

// Send creates the waiting events in order. It drops those that the API server will never accept, and keeps the rest for
// the next call if the server cannot be reached. Only one call may run at a time.
func (q *Queue) Send(ctx context.Context, api client.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	taken := q.take()
	for i, e := range taken {
		err := api.Create(ctx, e.DeepCopy())
		if err != nil && !isPermanent(err) {
			q.finish(taken[i:])
			return fmt.Errorf("sending an event: %w", err)
		}
		log.FromContext(ctx).Info("Event", "reason", e.Reason, "namespace", e.Regarding.Namespace, "name", e.Regarding.Name, "note", e.Note, "sent", err == nil)
	}
	q.finish(nil)
	return nil
}

func isPermanent(err error) bool {
	return apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err)
}

func (q *Queue) take() []*eventsv1.Event {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.waiting
	q.waiting = nil
	q.sending = true
	return taken
}

// finish ends a Send, and puts the events that it could not send back at the front.
func (q *Queue) finish(unsent []*eventsv1.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(unsent, q.waiting...)
	q.sending = false
}
