package manifests

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
)

// ExtenderAddress is where the extender listens unless it is told otherwise.
const ExtenderAddress = "127.0.0.1:9444"

// The extender's routes, below its address.
const (
	VerbFilter     = "filter"
	VerbPrioritize = "prioritize"
	VerbPreempt    = "preempt"
	VerbBind       = "bind"
)

// KubeScheduler returns the configuration of the stock kube-scheduler that calls the extender at this URL. It is unstructured
// because the Go type would also write fields that an older kube-scheduler rejects.
func KubeScheduler(url string) *unstructured.Unstructured {
	type fields = map[string]any
	return &unstructured.Unstructured{Object: fields{
		"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
		// The extenders elect the leader, and the default lease is that of the cluster's own scheduler.
		"leaderElection": fields{"leaderElect": false},
		// A sample of the nodes would miss the best place, or the only one.
		"percentageOfNodesToScore": 100,
		// A pod that has failed a few times would otherwise leave a freed share idle for 10 s.
		"podMaxBackoffSeconds": 2,
		"profiles": []fields{{
			"schedulerName": v1alpha1.SchedulerName,
			// These two spread pods, against the extender's ranking.
			"plugins":      fields{"score": fields{"disabled": []fields{{"name": "NodeResourcesFit"}, {"name": "NodeResourcesBalancedAllocation"}}}},
			"pluginConfig": []fields{{"name": "NodeResourcesFit", "args": fields{"ignoredResources": slices.Sorted(slices.Values(dialect.ManagedResources()))}}},
		}},
		// With no managed resources listed it is called for every pod, since a request may be in annotations alone.
		"extenders": []fields{{
			"urlPrefix": url, "filterVerb": VerbFilter, "prioritizeVerb": VerbPrioritize, "preemptVerb": VerbPreempt, "bindVerb": VerbBind,
			// At 1 its ranking counts half as much as each of a pod's own preferences.
			"weight": 1, "nodeCacheCapable": true, "httpTimeout": "15s",
		}},
	}}
}
