package webhook

import (
	"crypto/tls"

	"github.com/prometheus/client_golang/prometheus"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/routing"
	"quotient.dev/quotient/internal/teamwatch"
	"quotient.dev/quotient/quota"
	"quotient.dev/quotient/quota/inventory"
)

// Options configures the webhooks.
type Options struct {
	// Namespace is Quotient's own, which it leaves alone.
	Namespace string
	// Policy says who places pods.
	routing.Policy
	// Dialects reads pods.
	Dialects dialect.Options
	// Inventory prices them.
	Inventory *inventory.Watcher
	// Quotas admits them.
	Quotas *quota.Store
	// Teams says which team each namespace has.
	Teams *teamwatch.Watcher
	// Metrics, if set, gets the webhooks' metrics.
	Metrics prometheus.Registerer
	// Certificate, if set, gives what the webhooks' server presents, for the metric of its expiry.
	Certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
}
