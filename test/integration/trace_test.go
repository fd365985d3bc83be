package integration

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/util/retry"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

// tracePod is a row of Alibaba's cluster-trace-gpu-v2023.
type tracePod struct {
	name        string
	gpus, milli int64
}

func readTrace(t *testing.T, n int) []tracePod {
	t.Helper()
	dir := os.Getenv("QUOTIENT_TRACES")
	if dir == "" {
		t.Skip("set TRACES to the folder of Alibaba's GPU traces; see docs/contributing.md")
	}
	file, err := os.Open(filepath.Join(dir, "openb_pod_list_default.csv"))
	must(t, err)
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	must(t, err)
	var pods []tracePod
	for _, row := range rows[1:] {
		gpus, err := strconv.ParseInt(row[3], 10, 64)
		must(t, err)
		milli, err := strconv.ParseInt(row[4], 10, 64)
		must(t, err)
		if gpus > 0 {
			pods = append(pods, tracePod{row[0], gpus, milli})
		}
	}
	return pods[:n]
}

// The card makes every thousandth a whole number, so the test needs none of the product's arithmetic.
const traceCard, milliTFlopsPerMilli, bytesPerMilli = "TraceGPU=100/24000Mi", 100, 24 << 20

// ask writes the row in one of three dialects.
func (p tracePod) ask(i int) objects.PodOption {
	count, percent := strconv.FormatInt(p.gpus, 10), fmt.Sprintf("%g%%", float64(p.milli)/10)
	switch {
	case p.milli == 1000:
		return objects.Limits("nvidia.com/gpu", count)
	case i%2 == 0:
		return objects.Annotated("gpu-fraction", fmt.Sprint(float64(p.milli)/1000))
	}
	return objects.Annotated(v1alpha1.AnnotationVRAMRequest, percent, v1alpha1.AnnotationTFlopsRequest, percent)
}

func TestATraceLeavesUsedEqualToTheSumOfItsPods(t *testing.T) {
	pods := readTrace(t, 1000)
	teams, demand, rows := make([]*team, 3), make([]int64, 3), map[string]tracePod{}
	for i, p := range pods {
		demand[i%3] += p.gpus * p.milli
		rows[p.name] = p
	}
	for i := range teams {
		teams[i] = newBareTeam(t)
		for n := range 4 {
			teams[i].addManagedNode(fmt.Sprint("n", n), 48, objects.Model(traceCard))
		}
		teams[i].addQuota(objects.Quota("q", fmt.Sprintf("total: {requests: {tflops: %dm, vram: %d}}", demand[i]/2*milliTFlopsPerMilli, demand[i]/2*bytesPerMilli)))
	}
	for _, err := range concurrently(32, len(pods), func(i int) error {
		tm := teams[i%3]
		return retry.OnError(retry.DefaultRetry, apierrors.IsServiceUnavailable, func() error { return tm.Create(tm.ctx, tm.pod(pods[i].name, pods[i].ask(i))) })
	}) {
		if err != nil {
			must(t, forbidden(err, "exceeded quota: q"))
		}
	}

	for i, tm := range teams {
		stored, milli, annotated := tm.pods(), int64(0), int64(0)
		for j := range stored {
			row := rows[stored[j].Name]
			milli += row.gpus * row.milli
			annotated += storedVRAM(t, &stored[j])
		}
		t.Logf("namespace %d: %d pods hold %d of %d thousandths of a card", i, len(stored), milli, demand[i]/2)
		if room := demand[i]/2 - milli; room < 0 || room > milli/10 || annotated != milli*bytesPerMilli {
			t.Errorf("namespace %d has room for %d thousandths, want it nearly full; its claims add up to %d bytes, want %d", i, room, annotated, milli*bytesPerMilli)
		}
		tm.awaitUsed(fmt.Sprint(milli*milliTFlopsPerMilli, "m"), fmt.Sprint(milli*bytesPerMilli), int32(len(stored)))
	}
}

func storedVRAM(t *testing.T, pod *corev1.Pod) int64 {
	t.Helper()
	var stored struct {
		Claims []struct {
			Count int64
			Price struct {
				Requests struct{ VRAM resource.Quantity }
			}
		}
	}
	must(t, json.Unmarshal([]byte(pod.Annotations[v1alpha1.AnnotationClaims]), &stored))
	return stored.Claims[0].Count * stored.Claims[0].Price.Requests.VRAM.Value()
}
