package webhook

import (
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/test/objects"
)

const requiredPlugins = "required-plugins.noderesource.dev"

var (
	void          = corev1.EnvVar{Name: "NVIDIA_VISIBLE_DEVICES", Value: "void"}
	gpuToleration = corev1.Toleration{Key: "nvidia.com/gpu", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}
)

func TestNodeNameBecomesAnAffinity(t *testing.T) {
	type terms = []corev1.NodeSelectorTerm
	n1, linux, named := in("metadata.name", "n1"), in(corev1.LabelOSStable, "linux"), in("metadata.name", "n2")
	for name, tc := range map[string]struct{ have, want terms }{
		"alone": {want: terms{{MatchFields: n1}}},
		"in every alternative": {
			have: terms{{MatchExpressions: linux}, {MatchFields: named}},
			want: terms{{MatchExpressions: linux, MatchFields: n1}, {MatchFields: append(named, n1...)}},
		},
		"once, in a copied pod":           {have: terms{{MatchFields: n1}}, want: terms{{MatchFields: n1}}},
		"not in a term that matches none": {have: terms{{}, {MatchExpressions: linux}}, want: terms{{}, {MatchExpressions: linux, MatchFields: n1}}},
	} {
		t.Run(name, func(t *testing.T) {
			c, options := newCluster(t), []objects.PodOption{objects.VRAM("4Gi"), objects.OnNode("n1")}
			if tc.have != nil {
				options = append(options, requiring(tc.have...))
			}
			got, warnings := c.admitted(options...)
			wantWarning(t, warnings, `spec.nodeName "n1"`)
			c.wantVRAM("4Gi")
			if diff := cmp.Diff(requiredAffinity(tc.want...), got.Spec.Affinity); diff != "" || got.Spec.NodeName != "" {
				t.Errorf("nodeName = %q, want none; affinity (-want +got):\n%s", got.Spec.NodeName, diff)
			}
		})
	}
}

func TestEveryContainerStartsWithoutGPUs(t *testing.T) {
	other := corev1.EnvVar{Name: "MODE", Value: "fast"}
	fromMap := &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{Key: "devices"}}
	for name, tc := range map[string]struct {
		have, want []corev1.EnvVar
		warning    string
	}{
		"unset":            {have: []corev1.EnvVar{other}, want: []corev1.EnvVar{other, void}},
		"void already":     {have: []corev1.EnvVar{void, other}, want: []corev1.EnvVar{void, other}},
		"all":              {have: []corev1.EnvVar{{Name: void.Name, Value: "all"}, other}, want: []corev1.EnvVar{void, other}, warning: "became void"},
		"from a ConfigMap": {have: []corev1.EnvVar{{Name: void.Name, ValueFrom: fromMap}}, want: []corev1.EnvVar{void}, warning: "became void"},
		"set twice":        {have: []corev1.EnvVar{void, {Name: void.Name, Value: "0"}}, want: []corev1.EnvVar{void, void}, warning: "became void"},
	} {
		t.Run(name, func(t *testing.T) {
			got, warnings := newCluster(t).admitted(objects.VRAM("4Gi"), withEnv(tc.have...), objects.InitContainer("init"))
			wantWarning(t, warnings, tc.warning)
			if diff := cmp.Diff([][]corev1.EnvVar{{void}, tc.want}, [][]corev1.EnvVar{got.Spec.InitContainers[0].Env, got.Spec.Containers[0].Env}); diff != "" {
				t.Errorf("variables of init and main (-want +got):\n%s", diff)
			}
		})
	}
}

func TestTheGPUTolerationIsAddedUnlessOneCoversIt(t *testing.T) {
	for name, tc := range map[string]struct {
		have   corev1.Toleration
		covers bool
	}{
		"the same":       {gpuToleration, true},
		"everything":     {corev1.Toleration{Operator: "Exists"}, true},
		"another key":    {corev1.Toleration{Key: "team", Operator: "Exists"}, false},
		"one value":      {corev1.Toleration{Key: "nvidia.com/gpu", Value: "present"}, false},
		"another effect": {corev1.Toleration{Key: "nvidia.com/gpu", Operator: "Exists", Effect: "NoExecute"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			want := []corev1.Toleration{tc.have}
			got, _ := newCluster(t).admitted(objects.VRAM("4Gi"), func(pod *corev1.Pod) { pod.Spec.Tolerations = want })
			if !tc.covers {
				want = append(want, gpuToleration)
			}
			if diff := cmp.Diff(want, got.Spec.Tolerations); diff != "" {
				t.Errorf("tolerations (-want +got):\n%s", diff)
			}
		})
	}
}

func TestTheNRIPluginJoinsEveryList(t *testing.T) {
	const key = requiredPlugins
	type lists = map[string]string
	for name, tc := range map[string]struct{ have, want lists }{
		"JSON":           {lists{key: `["audit"]`}, lists{key: `["audit","quotient"]`}},
		"YAML":           {lists{key: "- audit\n- net\n"}, lists{key: `["audit","net","quotient"]`}},
		"blank":          {lists{key: ""}, lists{key: `["quotient"]`}},
		"listed already": {lists{key: "[quotient, audit]"}, lists{key: "[quotient, audit]"}},
		"narrower keys": {
			lists{key + "/pod": "[]", key + "/container.main": "[audit]"},
			lists{key: `["quotient"]`, key + "/pod": `["quotient"]`, key + "/container.main": `["audit","quotient"]`},
		},
		"another's key": {lists{key + "ops/x": "text"}, lists{key: `["quotient"]`, key + "ops/x": "text"}},
	} {
		t.Run(name, func(t *testing.T) {
			got, _ := newCluster(t).admitted(objects.VRAM("4Gi"), func(pod *corev1.Pod) { maps.Copy(pod.Annotations, tc.have) })
			maps.DeleteFunc(got.Annotations, func(k, _ string) bool { return !strings.HasPrefix(k, key) })
			if diff := cmp.Diff(tc.want, got.Annotations); diff != "" {
				t.Errorf("annotations (-want +got):\n%s", diff)
			}
		})
	}
	for name, text := range map[string]string{"an alias": "[&a " + strings.Repeat("x", 300) + ",*a,*a]", "a long list": "[" + strings.Repeat("a,", 600) + "]"} {
		t.Run(name, func(t *testing.T) {
			newCluster(t).denied(podWith(objects.VRAM("4Gi"), objects.Annotated(key, text)), key, "at most 1024 characters and no YAML alias")
		})
	}
	t.Run("not a list", func(t *testing.T) {
		newCluster(t).denied(podWith(objects.VRAM("4Gi"), objects.Annotated(key+"/pod", "audit")), key+"/pod", `"audit"`, "valid example")
	})
}

func TestALimitTooSmallForACUDAContextIsAdmittedWithAWarning(t *testing.T) {
	for name, tc := range map[string]struct {
		asks    objects.PodOption
		warning string
	}{
		"a request that is its own limit": {objects.VRAM("256Mi"), `"main" has a VRAM limit of 256Mi`},
		"a share of the card":             {objects.VRAM("0.5%"), "CUDA may fail to start"},
		"HAMi's MiB":                      {objects.Limits("nvidia.com/gpumem", "767"), "limit of 767Mi"},
		"a second container":              {all(objects.Limits("quotient.dev/vram", "4Gi"), objects.Container("probe", "quotient.dev/vram", "64Mi")), `"probe"`},
		"a small request, a larger limit": {own("vram-request", "256Mi", "vram-limit", "768Mi"), ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, warnings := newCluster(t).admitted(tc.asks)
			wantWarning(t, warnings, tc.warning)
		})
	}
}
