package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// GPUUsage is what one namespace's GPUs were used for in one month. It is named `NAMESPACE.YYYY-MM`, outlives its namespace, and is kept for 13 months.
// Only Quotient writes it, and `kubectl quotient usage` reads it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:printcolumn:name="Namespace",type=string,JSONPath=`.spec.namespace`
// +kubebuilder:printcolumn:name="Month",type=string,JSONPath=`.spec.month`
// +kubebuilder:printcolumn:name="GPU-Hours",type=string,JSONPath=`.spec.gpuHours`
// +kubebuilder:printcolumn:name="Counted-Until",type=string,JSONPath=`.spec.countedUntil`
type GPUUsage struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the whole record, so that one compare-and-swap covers all of it.
	Spec GPUUsageSpec `json:"spec"`
}

// GPUUsageSpec is one month of a namespace's usage.
type GPUUsageSpec struct {
	// Namespace is the name that the namespace had.
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`
	// Month is written as `2026-11`. Months and days are those of UTC.
	// +kubebuilder:validation:MaxLength=7
	Month string `json:"month"`
	// CountedUntil is a time in RFC 3339. Nothing before it is ever added, so no hour counts twice.
	// +kubebuilder:validation:MaxLength=64
	CountedUntil string `json:"countedUntil"`
	// GPUHours is the sum of all series as `kubectl get` shows it. It is rounded, and meant for people.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	GPUHours string `json:"gpuHours,omitempty"`
	// Series has an entry for each team, model and user.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=384
	Series []UsageSeries `json:"series,omitempty"`
	// Versions has, by UID, the version at `countedUntil` of each resized pod and each allocated ResourceClaim. Neither says since when it has
	// had its size, so a new leader counts the time since then only for those that still have this version.
	// +optional
	// +kubebuilder:validation:MaxProperties=1024
	Versions map[string]string `json:"versions,omitempty"`
}

// UsageSeries is the use of one model by one user, while the namespace was in one team.
type UsageSeries struct {
	// Teams names the namespace's team, and then those above it.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=4
	// +kubebuilder:validation:items:MaxLength=63
	Teams []string `json:"teams,omitempty"`
	// Model is named as in a quota's `status.used.gpus`.
	// +kubebuilder:validation:MaxLength=256
	Model string `json:"model"`
	// User is left out for the pods that name none. Past 250 users, the others are summed as `other`.
	// +optional
	// +kubebuilder:validation:MaxLength=128
	User string `json:"user,omitempty"`
	// Days has an entry for each day with any use, and a semicolon between two. An entry is the day of the month and up to eight whole
	// numbers, with spaces in between. Each is an amount times seconds, and those that are 0 at the end are left out. They are, in thousandths of a GPU,
	// thousandths of a TFlop and MiB: the GPUs, TFlops and VRAM that were held, the GPUs whose use was known and those that were idle,
	// and the GPUs, TFlops and VRAM that were measured.
	// +kubebuilder:validation:MaxLength=8192
	Days string `json:"days"`
}

// GPUUsageList is a list of GPUUsages.
//
// +kubebuilder:object:root=true
type GPUUsageList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GPUUsage `json:"items"`
}
