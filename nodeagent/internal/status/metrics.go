package status

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/internal/usage"
)

var (
	readyDesc     = prometheus.NewDesc("quotient_agent_ready", "Whether the node takes GPU pods.", []string{"node"}, nil)
	refusalsDesc  = prometheus.NewDesc("quotient_agent_refusals_total", "Attempts to create a container that the agent refused.", []string{"node"}, nil)
	observingDesc = prometheus.NewDesc("quotient_agent_observing", "Whether an observed node is measured.", []string{"node"}, nil)

	cardLabels       = []string{"node", "gpu"}
	infoDesc         = prometheus.NewDesc("quotient_gpu_info", "A GPU's model and NUMA node.", []string{"node", "gpu", "model", "numa_node"}, nil)
	healthyDesc      = prometheus.NewDesc("quotient_gpu_healthy", "Whether a GPU takes pods, and why not.", []string{"node", "gpu", "reason"}, nil)
	xidsDesc         = prometheus.NewDesc("quotient_gpu_application_xids_total", "Xid errors that were an application's fault.", cardLabels, nil)
	unattributedDesc = prometheus.NewDesc("quotient_gpu_unattributed_vram_bytes", "VRAM in use outside the node's containers.", cardLabels, nil)
	capacityDescs    = describeAmounts("quotient_gpu_capacity", "that a GPU has", cardLabels)
	allocatedDescs   = describeAmounts("quotient_gpu_allocated", "that running containers hold of a GPU", cardLabels)
	cardUseDescs     = describeAmounts("quotient_gpu_measured", "in use on a GPU", cardLabels)

	containerLabels   = []string{"node", "namespace", "pod", "container", "gpu"}
	requestedDescs    = describeAmounts("quotient_container_requested", "that a container holds of a GPU", containerLabels)
	containerUseDescs = describeAmounts("quotient_container_measured", "that a container uses on a GPU", containerLabels)
	unchargedDesc     = prometheus.NewDesc("quotient_container_uncharged", "A container of an observed node that uses a GPU which it was not given.", containerLabels, nil)
)

// amountDescs holds a metric for each dimension.
type amountDescs [2]*prometheus.Desc

func describeAmounts(name, help string, labels []string) amountDescs {
	return amountDescs{
		gpu.TFlops: prometheus.NewDesc(name+"_tflops", "TFlops "+help+".", labels, nil),
		gpu.VRAM:   prometheus.NewDesc(name+"_vram_bytes", "VRAM "+help+".", labels, nil),
	}
}

// send sends a gauge for each amount that is known.
func (descs amountDescs) send(out chan<- prometheus.Metric, amounts usage.Amounts, labels ...string) {
	for _, d := range gpu.Dimensions {
		if amounts[d] >= 0 {
			metrics.Gauge(out, descs[d], metrics.Amount(d, amounts[d]), labels...)
		}
	}
}

// Describe sends the descriptions of this package's metrics.
func Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{readyDesc, refusalsDesc, observingDesc, unchargedDesc, infoDesc, healthyDesc, xidsDesc, unattributedDesc} {
		out <- desc
	}
	for _, descs := range []amountDescs{capacityDescs, allocatedDescs, cardUseDescs, requestedDescs, containerUseDescs} {
		out <- descs[gpu.TFlops]
		out <- descs[gpu.VRAM]
	}
}

// Collect sends the metrics of the node, its cards and its containers.
func (r *Report) Collect(out chan<- prometheus.Metric, node string) {
	ready := metrics.Bool(r.Ready().Status == metav1.ConditionTrue)
	if r.Observed {
		metrics.Gauge(out, observingDesc, ready, node)
		r.collectUncharged(out, node)
	} else {
		metrics.Gauge(out, readyDesc, ready, node)
		metrics.Counter(out, refusalsDesc, r.Injection.Refusals, node)
	}
	r.collectCards(out, node)
	r.collectContainers(out, node)
}

func (r *Report) collectCards(out chan<- prometheus.Metric, node string) {
	allocated := checkpoint.Derive(checkpoint.Hardware{}, r.Containers.Entries).GPUs
	for _, card := range r.Hardware.Cards {
		numaNode := ""
		if card.NUMANode != nil {
			numaNode = strconv.Itoa(int(*card.NUMANode))
		}
		metrics.Gauge(out, infoDesc, 1, node, card.UUID, card.Model, numaNode)
		metrics.Gauge(out, healthyDesc, metrics.Bool(card.Healthy()), node, card.UUID, card.Problem().Reason)
		metrics.Counter(out, xidsDesc, card.ApplicationXids, node, card.UUID)
		capacityDescs.send(out, usage.Amounts(card.Capacity), node, card.UUID)
		allocatedDescs.send(out, usage.Amounts(allocated[card.UUID]), node, card.UUID)
		if measured, ok := r.Usage.Cards[card.UUID]; ok {
			cardUseDescs.send(out, measured, node, card.UUID)
		}
		if bytes, ok := r.Usage.UnattributedVRAM[card.UUID]; ok && bytes >= 0 {
			metrics.Gauge(out, unattributedDesc, float64(bytes), node, card.UUID)
		}
	}
}

// seriesKey holds the labels of a container's series. A pod and its replacement can have the same name for a while, and
// are then added up.
type seriesKey struct{ namespace, pod, container, uuid string }

func (r *Report) collectUncharged(out chan<- prometheus.Metric, node string) {
	sent := map[seriesKey]bool{}
	for _, u := range r.Uncharged {
		for _, uuid := range u.GPUs {
			if key := (seriesKey{u.Namespace, u.Name, u.Container, uuid}); !sent[key] {
				sent[key] = true
				metrics.Gauge(out, unchargedDesc, 1, node, u.Namespace, u.Name, u.Container, uuid)
			}
		}
	}
}

func (r *Report) collectContainers(out chan<- prometheus.Metric, node string) {
	requested := map[seriesKey]usage.Amounts{}
	for _, e := range checkpoint.OnePerRequest(r.Containers.Entries) {
		for _, g := range e.GPUs {
			key := seriesKey{e.Pod.Namespace, e.Pod.Name, e.Container, g.UUID}
			requested[key] = requested[key].Add(usage.Amounts(g.Amounts))
		}
	}
	for key, amounts := range requested {
		requestedDescs.send(out, amounts, node, key.namespace, key.pod, key.container, key.uuid)
	}

	measured := map[seriesKey]usage.Amounts{}
	for on, amounts := range r.Usage.Containers {
		if c := r.Containers.Running[on.ID]; c != nil {
			key := seriesKey{c.Pod.Namespace, c.Pod.Name, c.Name, on.UUID}
			measured[key] = measured[key].Add(amounts)
		}
	}
	for key, amounts := range measured {
		containerUseDescs.send(out, amounts, node, key.namespace, key.pod, key.container, key.uuid)
	}
}
