package nodeagent

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"quotient.dev/quotient/nodeagent/agent"
)

// The metrics endpoint asks who is scraping.
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create
// +kubebuilder:rbac:groups=authorization.k8s.io,resources=subjectaccessreviews,verbs=create

// newRegistry returns the metrics of the agent, and of its process.
func newRegistry(a *agent.Agent) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(agent.NewCollector(slices.Values([]*agent.Agent{a})), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}
