package explain

import (
	"slices"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/manifest"
)

// result is what -o json prints. Scripts read it, so its fields, verdicts and reasons keep their names.
type result struct {
	Items []*report `json:"items"`
	// NotChecked says what could not be seen or tried.
	NotChecked []string `json:"notChecked,omitempty"`
}

// verdict is the state of a pod or workload in a word.
type verdict string

const (
	verdictRunning     verdict = "Running"
	verdictWaiting     verdict = "Waiting"
	verdictDenied      verdict = "Denied"
	verdictFailed      verdict = "Failed"
	verdictSucceeded   verdict = "Succeeded"
	verdictTerminating verdict = "Terminating"
	verdictGone        verdict = "Gone"
	// verdictIdle is a workload that wants no pod just now.
	verdictIdle verdict = "Idle"
	// verdictAdmitted is a document that the server would take, and verdictUnverified one that it could not be asked about.
	verdictAdmitted   verdict = "Admitted"
	verdictUnverified verdict = "Unverified"
)

// report is the explanation of one object.
type report struct {
	Kind      string          `json:"kind"`
	Namespace string          `json:"namespace,omitempty"`
	Name      string          `json:"name"`
	Source    *manifest.Where `json:"source,omitempty"`
	Verdict   verdict         `json:"verdict"`
	Summary   string          `json:"summary,omitempty"`
	Causes    []cause         `json:"causes,omitempty"`
	// WouldFit lists changes, any one of which would let the pod run now.
	WouldFit []string `json:"wouldFit,omitempty"`
	// HeldBy names the pods that hold the room which it lacks.
	HeldBy *holders `json:"heldBy,omitempty"`
	// Alike names the other pods of its controller that wait for the same reasons, where all waiting pods are explained.
	Alike   []string    `json:"alike,omitempty"`
	Queue   *place      `json:"queue,omitempty"`
	Gang    *gangReport `json:"gang,omitempty"`
	Team    *teamReport `json:"team,omitempty"`
	Request *request    `json:"request,omitempty"`
	Cost    *cost       `json:"cost,omitempty"`
	// Hours holds the budgets in hours of its namespace and its teams.
	Hours []hoursReport `json:"hours,omitempty"`
	// Claims holds a pod's ResourceClaims for GPUs, or the claim that the report is about.
	Claims    []claimReport `json:"resourceClaims,omitempty"`
	Placement *location     `json:"placement,omitempty"`
	Replicas  *replicas     `json:"replicas,omitempty"`
	Pods      []group       `json:"pods,omitempty"`
	Warnings  []string      `json:"warnings,omitempty"`
}

// cause is one thing that stands in a pod's way.
type cause struct {
	Reason  reason.Code `json:"reason"`
	Message string      `json:"message"`
	Remedy  string      `json:"remedy,omitempty"`
	Quota   string      `json:"quota,omitempty"`
	Cap     string      `json:"cap,omitempty"`
	Nodes   []string    `json:"nodes,omitempty"`
	// Team stands in place of Quota for a team's cap. That is in its guarantee if Guarantee is true, and else in its max.
	Team      string `json:"team,omitempty"`
	Guarantee bool   `json:"guarantee,omitempty"`
}

// request is what a pod asks for. Its set is empty if that is no GPU.
type request struct {
	workload.RequestSet
	Keys []key `json:"keys,omitempty"`
}

// key is a GPU key that the pod's author wrote. Container is empty for an annotation or a label.
type key struct {
	Container string `json:"container,omitempty"`
	Name      string `json:"name"`
	Value     string `json:"value"`
}

// cost is what one pod is charged, and why.
type cost struct {
	v1alpha1.Usage
	Notes []string `json:"notes,omitempty"`
}

// claimReport is a ResourceClaim for GPUs. It has no Requests if it is missing, and no Name if it is still to be made from its Template.
type claimReport struct {
	// Entry is its name in the pod.
	Entry    string   `json:"entry,omitempty"`
	Name     string   `json:"name,omitempty"`
	Template string   `json:"template,omitempty"`
	Requests []string `json:"requests,omitempty"`
	// Devices holds those that it is allocated, each as POOL/DEVICE.
	Devices []string `json:"devices,omitempty"`
	UsedBy  []string `json:"usedBy,omitempty"`
	Cost    *cost    `json:"cost,omitempty"`
}

// location is where a pod runs.
type location struct {
	Node     string                `json:"node"`
	Claims   []placedClaim         `json:"claims,omitempty"`
	Measured *v1alpha1.Measurement `json:"measured,omitempty"`
}

type placedClaim struct {
	Containers []string `json:"containers"`
	GPUs       []card   `json:"gpus"`
	NICs       []string `json:"nics,omitempty"`
	// NUMANodes are those that a strict request is pinned to.
	NUMANodes []int32 `json:"numaNodes,omitempty"`
}

type card struct {
	UUID     string           `json:"uuid"`
	Model    string           `json:"model,omitempty"`
	NUMANode *int32           `json:"numaNode,omitempty"`
	Reserved v1alpha1.Amounts `json:"reserved"`
}

// replicas counts a workload's pods. Admitted and Placed are for a document: those that the quotas, and then the nodes, have room for.
type replicas struct {
	Wanted   int64  `json:"wanted"`
	Existing int64  `json:"existing"`
	Admitted *int64 `json:"admitted,omitempty"`
	Placed   *int64 `json:"placed,omitempty"`
	// Guaranteed and Borrowing divide Admitted, in a team's namespace.
	Guaranteed *int64 `json:"guaranteed,omitempty"`
	Borrowing  *int64 `json:"borrowing,omitempty"`
}

// group is the pods of a workload that are in the same state for the same reasons, with the report of the first.
type group struct {
	Names   []string `json:"names"`
	Example *report  `json:"example"`
}

func (r *report) deny(causes ...cause) {
	r.Verdict = verdictDenied
	r.Causes = causes
}

func (r *report) warn(texts ...string) {
	for _, text := range texts {
		if !slices.Contains(r.Warnings, text) {
			r.Warnings = append(r.Warnings, text)
		}
	}
}

func hasReason(causes []cause, reasons ...reason.Code) bool {
	return slices.ContainsFunc(causes, func(c cause) bool { return slices.Contains(reasons, c.Reason) })
}
