package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Period is the time after which a budget in hours starts again. A month starts on its first day, and a week on Monday, both at midnight in UTC.
// +kubebuilder:validation:Enum=Month;Week
type Period string

// The periods.
const (
	PeriodMonth Period = "Month"
	PeriodWeek  Period = "Week"
)

// HoursBudget caps the GPU-hours of a period. Once a key is spent, no new pod that needs it starts until the next period. Running pods go on.
type HoursBudget struct {
	// Period is `Month` or `Week`.
	// +optional
	// +kubebuilder:default=Month
	Period Period `json:"period,omitempty"`
	// GPUs caps the GPU-hours by model, with the keys of a quota's `total.gpus`, as in `{H100: 1000, any: 5000}`.
	// +kubebuilder:validation:MinProperties=1
	// +kubebuilder:validation:MaxProperties=32
	GPUs map[string]GPUHours `json:"gpus"`
}

// GPUHours is a number of GPU-hours, such as `1000` or `"0.5"`. It is exact to a thousandth.
// +kubebuilder:validation:Type=""
// +kubebuilder:validation:XIntOrString
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:Pattern=`^ *[0-9]*[.]?[0-9]+([mkMGTPE]|[KMGTPE]i|[eE][0-9][0-9]?)? *$`
// +kubebuilder:validation:XValidation:rule="type(self) in [int] ? self >= 0 : !self.startsWith('-') && self < ':' && !self.endsWith('h')",message="must be a number of GPU-hours, 0 or more and without a unit, such as 1000 or \"0.5\""
type GPUHours struct {
	resource.Quantity `json:"-"`
}

// HoursStatus is the state of a budget in hours.
type HoursStatus struct {
	// Period is that of the spec when this was counted.
	Period Period `json:"period"`
	// Start and End are those of the present period.
	Start metav1.Time `json:"start"`
	// End is when the budget starts again.
	End metav1.Time `json:"end"`
	// CountedAt is the time up to which `used` goes. It moves on every minute, less often where there are many budgets, and at once when a key is spent.
	CountedAt metav1.Time `json:"countedAt"`
	// GPUs has an entry for each key of the budget.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	GPUs []HoursUse `json:"gpus,omitempty"`
}

// HoursUse is the state of one key of a budget in hours.
type HoursUse struct {
	// Key is as in the spec.
	// +kubebuilder:validation:MaxLength=128
	Key string `json:"key"`
	// Allowed is the spec's GPU-hours.
	Allowed ReportedAmount `json:"allowed"`
	// Used is the GPU-hours of this period.
	Used ReportedAmount `json:"used"`
	// RunsOutAt is when the key will be spent if the GPUs that are held now stay so. It is left out if that is after the period's end, or in the past.
	// +optional
	RunsOutAt *metav1.Time `json:"runsOutAt,omitempty"`
}
