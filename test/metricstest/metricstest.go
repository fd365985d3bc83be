// Package metricstest reads metrics as a scraper does. It is for tests.
package metricstest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
)

// Series holds values by `name{label="value",...}`.
type Series = map[string]float64

// Parse reads the text format, and fails on a series that is there twice.
func Parse(text string) (Series, error) {
	all := Series{}
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		split := max(strings.LastIndex(line, " "), 0)
		value, err := strconv.ParseFloat(strings.TrimSpace(line[split:]), 64)
		if _, twice := all[line[:split]]; err != nil || twice {
			return nil, fmt.Errorf("this is not a new series: %s", line)
		}
		all[line[:split]] = value
	}
	return all, nil
}

// Collect scrapes collectors, which must be consistent with what they describe and pass client_golang's linter.
func Collect(t testing.TB, collectors ...prometheus.Collector) Series {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Fatalf("the metrics are faulty: %v %v", err, problems)
	}
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	all, err := Parse(w.Body.String())
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// Where keeps the series that have a label with this value.
func Where(all Series, label, value string) Series {
	kept := Series{}
	for series, v := range all {
		if valueOf(series, label) == value {
			kept[series] = v
		}
	}
	return kept
}

// Sum is PromQL's `sum by (labels) (metric)`. Its keys are the labels' values, joined by spaces.
func Sum(all Series, metric string, labels ...string) Series {
	sums := Series{}
	for series, v := range all {
		if name, _, _ := strings.Cut(series, "{"); name == metric {
			values := make([]string, len(labels))
			for i, label := range labels {
				values[i] = valueOf(series, label)
			}
			sums[strings.Join(values, " ")] += v
		}
	}
	return sums
}

func valueOf(series, label string) string {
	_, rest, _ := strings.Cut(strings.Replace(series, "{", ",", 1), ","+label+`="`)
	value, _, _ := strings.Cut(rest, `"`)
	return value
}
