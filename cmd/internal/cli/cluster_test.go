package cli

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"quotient.dev/quotient/internal/metrics"
)

func parsed(t *testing.T, line string) *ClusterFlags {
	t.Helper()
	f, set := &ClusterFlags{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	f.Bind(set)
	if err := set.Parse(strings.Fields(line)); err != nil {
		t.Fatal(err)
	}
	return f
}

func TestMetricsAreOffUnlessAskedForAndThenSecure(t *testing.T) {
	for line, want := range map[string]metrics.Endpoint{
		"":                             {},
		"--metrics-bind-address=":      {},
		"--metrics-cert-dir=/tls":      {},
		"--metrics-bind-address=:8443": {Address: ":8443"},
		"--metrics-bind-address=:8443 --metrics-cert-dir=/tls": {Address: ":8443", CertDir: "/tls"},
		"--metrics-bind-address=:8080 --metrics-secure=false":  {Address: ":8080", Insecure: true},
	} {
		if got := parsed(t, line).Metrics(); got != want {
			t.Errorf("%q gave %+v, want %+v", line, got, want)
		}
	}
}

func TestBadAddressesAreRefusedBeforeAnythingRuns(t *testing.T) {
	for line, want := range map[string]string{
		"--metrics-bind-address=8443":   `--metrics-bind-address "8443" is not HOST:PORT`,
		"--pprof-bind-address=6060":     `--pprof-bind-address "6060" is not HOST:PORT`,
		"--metrics-bind-address=:70000": `--metrics-bind-address ":70000" is not HOST:PORT`,
		"--metrics-bind-address=:8080 --metrics-secure=false --metrics-cert-dir=/tls": "leave one of them out",
	} {
		if err := parsed(t, line+" --kubeconfig="+t.TempDir()).Run(t.Context(), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", line, err, want)
		}
	}
}
