package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// LedgerState says whether a ledger takes reservations.
// +kubebuilder:validation:Enum=Closed;Opening;Open
type LedgerState string

const (
	// LedgerClosed is a ledger that may replace a lost one, whose reservations could still become pods.
	LedgerClosed LedgerState = "Closed"
	// LedgerOpening is a namespace's first ledger. It opens as soon as a quota is marked Ready.
	LedgerOpening LedgerState = "Opening"
	// LedgerOpen is a ledger that takes reservations.
	LedgerOpen LedgerState = "Open"
)

// GPULedger is the record against which pods and ResourceClaims are admitted. It is named after, and owned by, a namespace that has a quota or a team.
// Only Quotient writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.spec.state`
// +kubebuilder:printcolumn:name="Workers",type=integer,JSONPath=`.spec.used.workers`
// +kubebuilder:printcolumn:name="Watermark",type=string,JSONPath=`.spec.watermark`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type GPULedger struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the whole record, so that one compare-and-swap covers all of it.
	Spec GPULedgerSpec `json:"spec"`
}

// GPULedgerSpec is a namespace's use and reservations.
type GPULedgerSpec struct {
	// State says whether the ledger takes reservations: only when `Open`.
	State LedgerState `json:"state"`

	// Quotas holds the UIDs of the quotas that were present at the last count. If none of them is left, pods may have been
	// admitted without a reservation since, and the ledger takes none until it is counted again.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:Type=string
	// +kubebuilder:validation:items:MaxLength=64
	Quotas []types.UID `json:"quotas,omitempty"`

	// Used is what the pods and ResourceClaims that the syncer has seen cost.
	Used Usage `json:"used"`

	// Teams names the namespace's team, and then those above it. Its use and reservations count against these.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=4
	// +kubebuilder:validation:items:MaxLength=63
	Teams []string `json:"teams,omitempty"`
	// Borrowed is the part of `used` that is for pods which are marked as borrowers.
	// +optional
	Borrowed *Usage `json:"borrowed,omitempty"`
	// Watermark is the pods' resource version at that count. No older view of the pods may replace it.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[1-9][0-9]*$`
	Watermark string `json:"watermark,omitempty"`

	// Claims is set once the namespace's ResourceClaims are included in `used`. Until then the ledger takes no reservation for one.
	// +optional
	Claims *LedgerClaims `json:"claims,omitempty"`

	// Stamp is the `metadata.generation` that Quotient's last write produced. If the two differ, someone else has edited the
	// ledger, and it is replaced like a lost one.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Stamp int64 `json:"stamp,omitempty"`

	// Reservations holds the pods and ResourceClaims that were admitted but are not in `used` yet.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=2048
	Reservations []Reservation `json:"reservations,omitempty"`
}

// LedgerClaims is what a ledger records of a namespace's ResourceClaims.
type LedgerClaims struct {
	// Watermark is the highest resource version of a claim that has been counted, or 1. No older view of the claims may replace that count.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[1-9][0-9]*$`
	Watermark string `json:"watermark"`

	// Unallocated is the part of `used` that is for claims which hold no device. An allocation is checked against the rest.
	// +optional
	Unallocated *Usage `json:"unallocated,omitempty"`
}

// ReservedClaimPrefix starts the name of a ResourceClaim in a reservation, and among the holders of a QueueWait. No pod's name has a slash.
const ReservedClaimPrefix = "resourceclaim/"

// Reservation is the charge of one admitted pod or ResourceClaim.
type Reservation struct {
	// UID is that of the pod or claim.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	UID types.UID `json:"uid"`

	// Name is the pod's name, or `resourceclaim/` and what identifies the claim. Reservations under one name count as their maximum,
	// since only one of them can exist at a time.
	// +kubebuilder:validation:MaxLength=267
	Name string `json:"name"`

	// Requests is what the pod reserves on all its GPUs.
	Requests Amounts `json:"requests"`

	// Limits is the sum of the pod's limits.
	Limits Amounts `json:"limits"`

	// GPUs is what the pod counts by model. It is left out while the namespace has no cap in GPUs, and so is `used.gpus` once such
	// a reservation has moved into `used`. A ledger that lacks either takes no reservation under such a cap until it is counted again.
	// +optional
	GPUs GPUCounts `json:"gpus,omitzero"`

	// Borrowed is true if the pod is marked as a borrower.
	// +optional
	Borrowed bool `json:"borrowed,omitempty"`
	// Update is set for a pod that exists. The amounts are then what the update adds to its cost.
	// For a claim it is the allocation, and the amounts are the whole cost of the devices.
	// +optional
	Update ReservedUpdate `json:"update,omitzero"`
}

// ReservedUpdate is a lifted gate, a resize or a claim's allocation that was admitted.
type ReservedUpdate struct {
	// Version is the pod's resource version that the update applies to. Once the pod has a later one, the update has been stored or never will be.
	// It is empty for a creation in a team, which has only an attempt.
	// +kubebuilder:validation:MaxLength=128
	Version string `json:"version"`

	// Attempt tells the updates of one version apart, so that each has its 90 s. They count as their maximum.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	Attempt types.UID `json:"attempt"`

	// Resize is true if the pod counts as a worker already.
	// +optional
	Resize bool `json:"resize,omitempty"`
}

// GPULedgerList is a list of GPULedgers.
//
// +kubebuilder:object:root=true
type GPULedgerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []GPULedger `json:"items"`
}
