package syncer

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"

	"quotient.dev/quotient/internal/reason"
)

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// eventAction is the action of the syncer's own events.
const eventAction = "Count"

// boundedRecorder records every event of the syncer and the queue. It cuts each note to the API server's limit, since a longer event is lost.
type boundedRecorder struct{ next events.EventRecorder }

func (r boundedRecorder) Eventf(regarding, related runtime.Object, kind, eventReason, action, format string, args ...any) {
	r.next.Eventf(regarding, related, kind, eventReason, action, "%s", reason.EventNote(fmt.Sprintf(format, args...)))
}
