package doctor

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/config"
)

const oldestKubernetes = "1.32"

func (e examination) checkKubernetes(c *check) {
	c.Summary = e.kubernetes
	v, err := version.ParseGeneric(e.kubernetes)
	switch {
	case err != nil:
		c.skip("the API server gives its version as %q", e.kubernetes)
	case v.LessThan(version.MustParseGeneric(oldestKubernetes)):
		c.found(kubernetesTooOld, "kube-apiserver", e.kubernetes)
	}
}

// crd is the part of a CustomResourceDefinition that is compared.
type crd struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Names struct {
			Kind string `json:"kind"`
		} `json:"names"`
		Versions []crdVersion `json:"versions"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

type crdVersion struct {
	Name   string `json:"name"`
	Served bool   `json:"served"`
	Schema struct {
		Root schema `json:"openAPIV3Schema"`
	} `json:"schema"`
}

type schema struct {
	Properties map[string]schema `json:"properties"`
	Items      *schema           `json:"items"`
	Enum       []any             `json:"enum"`
}

// installedCRD pairs one of the plugin's own CRDs with the cluster's CRD of the same name.
type installedCRD struct {
	want crd
	have seen[crd]
	// discovered is true if the API server lists the kind, which anyone may ask.
	discovered bool
}

func readCRDs(r *reader) ([]installedCRD, error) {
	files, err := fs.Glob(config.Manifests, "crd/*.yaml")
	if err != nil {
		return nil, err
	}
	all := make([]installedCRD, len(files))
	for i, file := range files {
		c := &all[i]
		data, err := config.Manifests.ReadFile(file)
		if err == nil {
			err = yaml.Unmarshal(data, &c.want)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the plugin's own %s: %w", file, err)
		}
		c.have.forbidden = r.getAs(c.want.TypeMeta, c.want.Name, &c.have.value)
		r.try(func() error {
			_, err := r.RESTMapper().RESTMapping(v1alpha1.GroupVersion.WithKind(c.want.Spec.Names.Kind).GroupKind(), v1alpha1.GroupVersion.Version)
			c.discovered = err == nil
			return err
		})
	}
	return all, nil
}

// The other checks can run without these CRDs, which an older install lacks.
const teamCRD, usageCRD = "gputeams.quotient.dev", "gpuusages.quotient.dev"

func (f *facts) servesTeams() bool {
	return slices.ContainsFunc(f.crds, func(c installedCRD) bool { return c.want.Name == teamCRD && c.discovered })
}

func (e examination) checkCRDs(c *check) {
	c.Summary = fmt.Sprintf("%d are established, with every field that this plugin knows", len(e.crds))
	for i := range e.crds {
		installed := &e.crds[i]
		name, have := installed.want.Name, &installed.have.value
		established := meta.FindStatusCondition(have.Status.Conditions, "Established")
		switch {
		case installed.have.forbidden && installed.discovered:
			c.skip("you may not read CustomResourceDefinitions, so only a missing one would show")
		case have.Name == "" && (name == teamCRD || name == usageCRD) && slices.ContainsFunc(e.crds, func(other installedCRD) bool { return other.discovered }):
			c.found(optionalCRDMissing, name, "")
		case have.Name == "":
			c.found(crdMissing, name, "")
		case have.DeletionTimestamp != nil:
			c.found(crdNotEstablished, name, "it is being deleted")
		case established == nil:
			c.found(crdNotEstablished, name, "it has no condition Established")
		case established.Status != metav1.ConditionTrue:
			c.found(crdNotEstablished, name, established.Message)
		default:
			if lacks := have.lacks(&installed.want); len(lacks) > 0 {
				c.found(crdOutdated, name, fmt.Sprintf("it lacks %s (%d in all)", lacks[0], len(lacks)))
			}
		}
	}
}

// lacks returns the versions, fields and values that are in want but not in c. A newer CRD has more, which does no harm.
func (c *crd) lacks(want *crd) []string {
	var all []string
	for _, w := range want.Spec.Versions {
		if i := slices.IndexFunc(c.Spec.Versions, func(v crdVersion) bool { return v.Name == w.Name && v.Served }); i < 0 {
			all = append(all, "the version "+w.Name)
		} else {
			all = append(all, c.Spec.Versions[i].Schema.Root.lacks(w.Schema.Root, "")...)
		}
	}
	return all
}

func (s schema) lacks(want schema, path string) []string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(want.Properties)) {
		if have, ok := s.Properties[name]; ok {
			all = append(all, have.lacks(want.Properties[name], path+"."+name)...)
		} else {
			all = append(all, path+"."+name)
		}
	}
	if want.Items != nil && s.Items != nil {
		all = append(all, s.Items.lacks(*want.Items, path+"[]")...)
	}
	for _, value := range want.Enum {
		if len(s.Enum) > 0 && !slices.Contains(s.Enum, value) {
			all = append(all, fmt.Sprintf("the value %v of %s", value, path))
		}
	}
	return all
}
