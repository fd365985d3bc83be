package usage

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
)

// DefaultUserKeys returns the annotations and labels that name a pod's user: Quotient's, and JupyterHub's.
func DefaultUserKeys() []string { return []string{v1alpha1.AnnotationUser, "hub.jupyter.org/username"} }

// UserOf returns the value of the first of these keys that a pod has, cut to MaxUserLength.
// An annotation comes before the label with its key, since a label cannot hold every name.
func UserOf(pod metav1.Object, keys []string) string {
	for _, key := range keys {
		if user := cmp.Or(strings.TrimSpace(pod.GetAnnotations()[key]), pod.GetLabels()[key]); user != "" {
			return strings.Clone(strings.ToValidUTF8(user[:min(len(user), MaxUserLength)], ""))
		}
	}
	return ""
}
