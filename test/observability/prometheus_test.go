package observability

import (
	"context"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"sigs.k8s.io/yaml"

	"quotient.dev/quotient/test/internal/child"
)

// What the dashboards are viewed with.
const (
	timeRange = 10 * time.Minute
	step      = 2 * time.Second
)

// server is a real Prometheus.
type server struct{ promv1.API }

// startPrometheus runs the sandbox's configuration at a faster pace, with the rules as they are shipped.
func startPrometheus(t *testing.T, dir, sandboxConfig string) server {
	t.Helper()
	shipped, err := filepath.Abs(rulesFile)
	must(t, err)
	config := read[map[string]any](t, sandboxConfig)
	config["rule_files"] = []string{shipped}
	config["global"] = map[string]string{"scrape_interval": "2s", "evaluation_interval": "2s"}
	text, err := yaml.Marshal(config)
	must(t, err)
	path := filepath.Join(dir, "prometheus.yml")
	must(t, os.WriteFile(path, text, 0o600))

	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address := free.Addr().String()
	must(t, free.Close())
	log, err := os.Create(filepath.Join(dir, "prometheus.log"))
	must(t, err)
	command := child.Command(t.Context(), "prometheus", "--config.file="+path, "--web.listen-address="+address, "--storage.tsdb.path="+filepath.Join(dir, "tsdb"))
	command.Stdout, command.Stderr = log, log
	must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Wait() // It reports that the test's context has ended.
		must(t, log.Close())
	})
	client, err := api.NewClient(api.Config{Address: "http://" + address})
	must(t, err)
	return server{promv1.NewAPI(client)}
}

// now returns a query's values by their labels, written as in {node="n1"}.
func (s server) now(ctx context.Context, expr string) (map[string]float64, error) {
	result, _, _, err := s.Query(ctx, expr, time.Time{})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", expr, err)
	}
	values := map[string]float64{}
	for _, sample := range result.(model.Vector) {
		values[sample.Metric.String()] = float64(sample.Value)
	}
	return values, nil
}

func (s server) gives(ctx context.Context, expr string, want map[string]float64) error {
	got, err := s.now(ctx, expr)
	if err != nil {
		return err
	}
	return equal(expr, want, got)
}

// drawn returns the series of a dashboard's query that have a number to show.
func (s server) drawn(ctx context.Context, expr string, instant bool) ([]model.Metric, error) {
	span := promv1.Range{Start: time.Now().Add(-timeRange), End: time.Now(), Step: step}
	if instant {
		span.Start = span.End
	}
	result, _, _, err := s.QueryRange(ctx, expr, span)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", expr, err)
	}
	var series []model.Metric
	for _, stream := range result.(model.Matrix) {
		if slices.ContainsFunc(stream.Values, func(p model.SamplePair) bool { return !math.IsNaN(float64(p.Value)) }) {
			series = append(series, stream.Metric)
		}
	}
	return series, nil
}
