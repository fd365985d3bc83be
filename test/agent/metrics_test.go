//go:build linux && cgo

package agent

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"testing"

	"quotient.dev/quotient/test/metricstest"
)

// BenchmarkScrape times a scrape of a full node over HTTPS, and gives the memory of an agent that serves metrics.
func BenchmarkScrape(b *testing.B) {
	n, first := fullNode(b)
	first.stop()
	agent, scrape := n.startScraped()
	eventually(b, "the number of pods that are measured", benchPods, func() int { return len(measuredPods(b, scrape)) })
	for b.Loop() {
		if status, text := scrape(readerToken(b)); status != http.StatusOK {
			b.Fatal(text)
		}
	}
	peak := agent.memory()["VmHWM"]
	fmt.Printf("memory with metrics: VmHWM %.1f MiB; under %d MiB: %s\n", float64(peak)/(1<<20), memoryTarget>>20, verdict(peak < memoryTarget))
	b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
}

func TestTheAgentServesItsMetricsToAReaderOnly(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.installDriver(h100s(1))
	check(t, n.runtime.Start())
	_, scrape := n.startScraped()
	n.await("Ready")
	check(t, n.create(n.pod("a", 0, 2)))
	eventually(t, "the pods that are measured", "map[a:0]", func() string { return fmt.Sprint(measuredPods(t, scrape)) })
	status, _ := scrape("")
	same(t, "the status without a token", status, http.StatusUnauthorized)
}

type scraper func(token string) (status int, text string)

// startScraped starts an agent that serves metrics with a certificate of its own.
func (n *node) startScraped() (*process, scraper) {
	_, address := n.serving()
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	n.Cleanup(transport.CloseIdleConnections)
	return n.startWith("--metrics-bind-address=" + address), func(token string) (int, string) {
		request, err := http.NewRequestWithContext(n.Context(), http.MethodGet, "https://"+address+"/metrics", nil)
		check(n, err)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := transport.RoundTrip(request)
		if err != nil {
			return 0, err.Error()
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		check(n, err)
		return response.StatusCode, string(body)
	}
}

func readerToken(t testing.TB) string {
	return read(t, filepath.Join(filepath.Dir(cluster.PrometheusConfig()), "pki", "prometheus.token"))
}

// measuredPods gives each pod's VRAM, or nothing while the agent does not answer.
func measuredPods(t testing.TB, scrape scraper) metricstest.Series {
	status, text := scrape(readerToken(t))
	if status != http.StatusOK {
		return nil
	}
	all, err := metricstest.Parse(text)
	check(t, err)
	return metricstest.Sum(all, "quotient_container_measured_vram_bytes", "pod")
}
