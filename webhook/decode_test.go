package webhook

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/randfill"
)

func TestAPodIsDecodedAsTheAPIServerDecodesIt(t *testing.T) {
	texts := []string{
		`{"Spec":{"nodeName":"a"},"spec":{"NodeName":"b","unknown":1}}`,
		`{"metadata":{"name":"a","name":"b","creationTimestamp":null,"labels":null},"spec":{"containers":null}}`,
	}
	filler := randfill.NewWithSeed(1).NilChance(0.3).NumElements(0, 2).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(1e9), resource.DecimalSI)
		},
		func(f *metav1.FieldsV1, _ randfill.Continue) { *f = *metav1.NewFieldsV1(`{"f:spec":{}}`) },
	)
	for range 50 {
		var pod corev1.Pod
		filler.Fill(&pod)
		text, err := json.Marshal(&pod)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	for _, text := range texts {
		var got, want corev1.Pod
		if err := json.Unmarshal([]byte(text), &want); err != nil {
			t.Fatal(err)
		}
		if err := decode([]byte(text), &got); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("%.200s (-want +got):\n%s", text, diff)
		}
	}
}
