package objects

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
)

// Quota returns a quota whose spec is written as in a manifest, such as `total: {requests: {vram: 8Gi}}`. It panics if that does not parse.
func Quota(name, spec string) *v1alpha1.GPUResourceQuota {
	quota := &v1alpha1.GPUResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := yaml.UnmarshalStrict([]byte(spec), &quota.Spec); err != nil {
		panic(fmt.Sprintf("quota %s: %v", name, err))
	}
	return quota
}

// VRAMQuota returns a quota that caps only the total of VRAM requests.
func VRAMQuota(name, amount string) *v1alpha1.GPUResourceQuota {
	return Quota(name, "total: {requests: {vram: "+amount+"}}")
}
