package objects

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
)

// Team returns a team whose spec is written as in a manifest, such as `guaranteed: {gpus: {H100: 8}}, parent: research`. It panics if that does not parse.
func Team(name, spec string) *v1alpha1.GPUTeam {
	team := &v1alpha1.GPUTeam{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &team.Spec); err != nil {
		panic(fmt.Sprintf("team %s: %v", name, err))
	}
	return team
}
