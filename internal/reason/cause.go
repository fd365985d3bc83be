package reason

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Cause is a code with its numbers. A denial carries one or more in Status.Details.Causes, where they reach the client unchanged.
type Cause struct {
	Code Code `json:"-"`

	// Quota and Cap name the cap that a pod breaks. The amounts are in the cap's unit: milli-TFlops, bytes, thousandths of a GPU or a plain number.
	Quota    string `json:"quota,omitempty"`
	Cap      string `json:"cap,omitempty"`
	Asked    int64  `json:"asked,omitempty"`
	Used     int64  `json:"used,omitempty"`
	Reserved int64  `json:"reserved,omitempty"`
	Allowed  int64  `json:"allowed,omitempty"`
	// Team stands in place of Quota for a team's cap. That is in its guarantee if Guarantee is true, and else in its max.
	Team      string `json:"team,omitempty"`
	Guarantee bool   `json:"guarantee,omitempty"`
	// PricedOn names the models on which the pod was priced.
	PricedOn []string `json:"pricedOn,omitempty"`
}

// causeField tells Quotient's causes from those of the API server and of other webhooks.
const causeField = "quotient.dev"

// StatusCauses encodes causes for a denial. Each has its code as the type, and its numbers as JSON in the message.
func StatusCauses(causes []Cause) []metav1.StatusCause {
	encoded := make([]metav1.StatusCause, len(causes))
	for i, c := range causes {
		numbers, _ := json.Marshal(c) // Strings and integers always encode.
		encoded[i] = metav1.StatusCause{Type: metav1.CauseType(c.Code), Field: causeField, Message: string(numbers)}
	}
	return encoded
}

// CausesOf returns the causes that Quotient put into a status.
func CausesOf(status metav1.Status) []Cause {
	if status.Details == nil {
		return nil
	}
	var causes []Cause
	for _, encoded := range status.Details.Causes {
		c := Cause{Code: Code(encoded.Type)}
		if encoded.Field == causeField && json.Unmarshal([]byte(encoded.Message), &c) == nil {
			causes = append(causes, c)
		}
	}
	return causes
}
