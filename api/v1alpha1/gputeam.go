package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TeamQuotaName names the GPUResourceQuota that Quotient keeps in each namespace of a team. It has no caps.
// Its status has the namespace's queue and the state of its team, for those who may read only that namespace.
const TeamQuotaName = "team.quotient.dev"

// ConditionGuaranteeBacked is true while the cluster's healthy GPUs are enough for all guarantees in the amounts that a team names.
// A GPUTeam also has ConditionReady and ConditionAlertThresholdReached.
const ConditionGuaranteeBacked = "GuaranteeBacked"

// Reasons of a GPUTeam's conditions, beside those that a quota has too.
const (
	ReasonSelectorsOverlap    = "SelectorsOverlap"
	ReasonBeingCounted        = "BeingCounted"
	ReasonParentMissing       = "ParentMissing"
	ReasonParentHasNamespaces = "ParentHasNamespaces"
	ReasonAncestorNotReady    = "AncestorNotReady"
	ReasonCycle               = "Cycle"
	ReasonTooDeep             = "TooDeep"
	ReasonInvalidSelector     = "InvalidSelector"
	ReasonGuaranteeAboveMax   = "GuaranteeAboveMax"
	ReasonChildrenExceed      = "ChildrenExceedGuarantee"
	ReasonEnoughGPUs          = "EnoughGPUs"
	ReasonTooFewGPUs          = "TooFewGPUs"
)

// GPUTeam is a budget for several namespaces. The team always gets `guaranteed`, and never passes `max`.
// In between it borrows idle GPUs, and the pods that do so may be evicted.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:scope=Cluster,categories=quotient
// +kubebuilder:selectablefield:JSONPath=`.spec.parent`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 63",message="the name of a team may have at most 63 characters"
// +kubebuilder:printcolumn:name="Parent",type=string,JSONPath=`.spec.parent`
// +kubebuilder:printcolumn:name="Used",type=string,JSONPath=`.status.summary.used`
// +kubebuilder:printcolumn:name="Guaranteed",type=string,JSONPath=`.status.summary.guaranteed`
// +kubebuilder:printcolumn:name="Borrowed",type=string,JSONPath=`.status.summary.borrowed`
// +kubebuilder:printcolumn:name="Max",type=string,JSONPath=`.status.summary.max`
// +kubebuilder:printcolumn:name="Queued",type=integer,JSONPath=`.status.queued.workers`,description="Pods that wait for room"
// +kubebuilder:printcolumn:name="Namespaces",type=integer,JSONPath=`.status.namespaces`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Backed",type=string,JSONPath=`.status.conditions[?(@.type=="GuaranteeBacked")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Lent",type=string,JSONPath=`.status.summary.lent`,priority=1
// +kubebuilder:printcolumn:name="Weight",type=integer,JSONPath=`.spec.weight`,priority=1
// +kubebuilder:printcolumn:name="Alert",type=string,JSONPath=`.status.conditions[?(@.type=="AlertThresholdReached")].status`,priority=1
type GPUTeam struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec holds the team's members and amounts.
	// +optional
	// +kubebuilder:default={}
	Spec GPUTeamSpec `json:"spec,omitzero"`
	// Status reports use. Each figure includes the team's children.
	// +optional
	Status GPUTeamStatus `json:"status,omitzero"`
}

// GPUTeamSpec holds a team's members and amounts.
type GPUTeamSpec struct {
	// Parent names the team whose amounts include this one's. A tree has at most four levels.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Parent string `json:"parent,omitempty"`
	// NamespaceSelector chooses the team's namespaces by their labels. `{}` takes those that no other team does.
	// A team that has children cannot have one.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// Guaranteed is what the team always gets, if need be by evicting borrowers. If it is left out, the team can only borrow.
	// Where `gpus` is set, a model that no key matches has no guarantee.
	// +optional
	Guaranteed TeamAmounts `json:"guaranteed,omitzero"`
	// Max is what the team never passes. An amount that is left out has no cap.
	// +optional
	Max TeamAmounts `json:"max,omitzero"`
	// Hours caps the GPU-hours that the team and its children use in a week or a month, inside the guarantee or not.
	// +optional
	Hours *HoursBudget `json:"hours,omitempty"`
	// Weight divides idle GPUs among the teams of one parent. A team with twice the weight borrows twice as much where they compete.
	// +optional
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Weight int32 `json:"weight,omitempty"`
	// Preemption, set to `LowerPriority`, lets a pod take the guarantee from the team's pods of lower priority that can borrow.
	// +optional
	// +kubebuilder:default=Never
	Preemption Preemption `json:"preemption,omitempty"`
	// AlertThresholdPercent turns the alert on while any use is at or over this share of `max` or of `hours`. It blocks nothing.
	// +optional
	// +kubebuilder:default=95
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	AlertThresholdPercent *int32 `json:"alertThresholdPercent,omitempty"`
}

// TeamAmounts is a guarantee or a max. Its TFlops and VRAM are those that pods request.
type TeamAmounts struct {
	Resources `json:",inline"`

	// GPUs is a number of GPUs by model, with the keys of a quota's `total.gpus`, as in `{H100: 8, T4: 4}` or `{any: 16}`.
	// +optional
	// +kubebuilder:validation:MaxProperties=32
	GPUs map[string]GPUCap `json:"gpus,omitempty"`
}

// GPUTeamStatus reports the use of a team and its children.
type GPUTeamStatus struct {
	// Used is what the team's pods and ResourceClaims cost.
	// +optional
	Used *Usage `json:"used,omitempty"`
	// Borrowed is the part of `used` that is outside the team's guarantee.
	// +optional
	Borrowed *Usage `json:"borrowed,omitempty"`
	// Queued is what waits, uncharged. Its head is `NAMESPACE/POD`. Each namespace's quota `team.quotient.dev` says what its own workloads wait for.
	// +optional
	Queued *QueueStatus `json:"queued,omitempty"`
	// QueuedInGuarantee is the number of pods that the team's guarantee has room for, and that wait for a node or for evictions.
	// +optional
	// +kubebuilder:validation:Minimum=0
	QueuedInGuarantee int32 `json:"queuedInGuarantee,omitempty"`
	// Namespaces is the number of the team's namespaces.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Namespaces *int32 `json:"namespaces,omitempty"`
	// Amounts sets the use beside each amount that `guaranteed` or `max` names. If they name none, it has the GPUs of all models.
	// It also has `gpus.other` while the team holds or waits for a model that none of its keys matches.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=68
	Amounts []TeamAmount `json:"amounts,omitempty"`
	// Hours is the state of the spec's `hours`.
	// +optional
	Hours *HoursStatus `json:"hours,omitempty"`
	// Summary is the same as `kubectl get` shows it. It is rounded, and meant for people.
	// +optional
	Summary *TeamSummary `json:"summary,omitempty"`
	// Conditions are `Ready`, `GuaranteeBacked` and `AlertThresholdReached`.
	// +optional
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=8
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// TeamAmount is a team's state in one amount.
type TeamAmount struct {
	// Resource is `requests.tflops`, `requests.vram`, or `gpus.` and a key.
	// +kubebuilder:validation:MaxLength=128
	Resource string `json:"resource"`
	// Guaranteed is left out unless the team's guarantee names this amount.
	// +optional
	Guaranteed *ReportedAmount `json:"guaranteed,omitempty"`
	// Max is left out unless the team's max names this amount.
	// +optional
	Max *ReportedAmount `json:"max,omitempty"`
	// Used includes `borrowed`.
	Used ReportedAmount `json:"used"`
	// Borrowed is what is used outside the guarantee.
	Borrowed ReportedAmount `json:"borrowed"`
	// Lent is the part of the unused guarantee that borrowers hold. Where several guarantees are idle, each has lent the same share.
	Lent ReportedAmount `json:"lent"`
	// Queued is what the waiting pods ask for.
	Queued ReportedAmount `json:"queued"`
}

// ReportedAmount is TFlops, bytes or GPUs as Quotient reports them, such as `62500m`, `160Gi` or `2`.
// +kubebuilder:validation:Type=""
// +kubebuilder:validation:XIntOrString
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:Pattern=`^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i|e[0-9]{1,2})?$`
type ReportedAmount struct {
	resource.Quantity `json:"-"`
}

// TeamSummary holds texts such as "H100=8,vram=640Gi". It shows "-" for nothing.
type TeamSummary struct {
	// Used is the use of each entry of `amounts`.
	// +kubebuilder:validation:MaxLength=8192
	Used string `json:"used"`
	// Guaranteed is the spec's.
	// +kubebuilder:validation:MaxLength=8192
	Guaranteed string `json:"guaranteed"`
	// Borrowed leaves out the amounts of which nothing is borrowed.
	// +kubebuilder:validation:MaxLength=8192
	Borrowed string `json:"borrowed"`
	// Lent leaves out the amounts of which nothing is lent.
	// +kubebuilder:validation:MaxLength=8192
	Lent string `json:"lent"`
	// Max is the spec's.
	// +kubebuilder:validation:MaxLength=8192
	Max string `json:"max"`
}

// TeamReport is what the users of a namespace are told of its team, or of one above that. It names no other namespace and no pod.
type TeamReport struct {
	// Name is that of the GPUTeam.
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Amounts is as in the team's status.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=68
	Amounts []TeamAmount `json:"amounts,omitempty"`
	// Hours is as in the team's status.
	// +optional
	Hours *HoursStatus `json:"hours,omitempty"`
	// QueuedPods is the number of the team's pods that wait.
	// +optional
	// +kubebuilder:validation:Minimum=0
	QueuedPods int32 `json:"queuedPods,omitempty"`
	// NotReady is the reason of the team's condition `Ready`, if that is false.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	NotReady string `json:"notReady,omitempty"`
	// NotBacked is true if the team's condition `GuaranteeBacked` is false.
	// +optional
	NotBacked bool `json:"notBacked,omitempty"`
}

// GPUTeamList is a list of GPUTeams.
//
// +kubebuilder:object:root=true
type GPUTeamList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GPUTeam `json:"items"`
}
