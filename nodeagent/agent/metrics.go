package agent

import (
	"iter"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/metrics"
	"quotient.dev/quotient/nodeagent/checkpoint"
	"quotient.dev/quotient/nodeagent/watchdog"
)

var (
	readyDesc    = prometheus.NewDesc("quotient_agent_ready", "Whether the node takes GPU pods.", []string{"node"}, nil)
	refusalsDesc = prometheus.NewDesc("quotient_agent_refusals_total", "Attempts to create a container that the agent refused.", []string{"node"}, nil)

	mpsReadyDesc  = prometheus.NewDesc("quotient_agent_mps_ready", "Whether MPS takes new shares on all cards that it supports.", []string{"node"}, nil)
	incidentsDesc = prometheus.NewDesc("quotient_agent_mps_incidents_total", "Times that the clients of MPS lost their work.", []string{"node"}, nil)
	breachesDesc  = prometheus.NewDesc("quotient_agent_vram_breaches_total", "Times that a share began to use too much VRAM.", []string{"node", "above"}, nil)
	stopsDesc     = prometheus.NewDesc("quotient_agent_containers_stopped_total", "Containers that were stopped for the VRAM that they used.", []string{"node", "above"}, nil)
	aboveLabels   = byCause[string]{watchdog.OverLimit: "limit", watchdog.Short: "request"}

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
	limitDesc         = prometheus.NewDesc("quotient_container_limit_vram_bytes", "VRAM that a container may use of a GPU.", containerLabels, nil)
	excessDesc        = prometheus.NewDesc("quotient_container_excess_vram_bytes", "VRAM above a limit, or above a request on a GPU that is short.", slices.Concat(containerLabels, []string{"above"}), nil)
)

// amountDescs is a metric for each dimension.
type amountDescs [2]*prometheus.Desc

func describeAmounts(name, help string, labels []string) amountDescs {
	return amountDescs{
		gpu.TFlops: prometheus.NewDesc(name+"_tflops", "TFlops "+help+".", labels, nil),
		gpu.VRAM:   prometheus.NewDesc(name+"_vram_bytes", "VRAM "+help+".", labels, nil),
	}
}

// send leaves out what is unknown.
func (descs amountDescs) send(out chan<- prometheus.Metric, amounts use, labels ...string) {
	for _, d := range gpu.Dimensions {
		if amounts[d] >= 0 {
			metrics.Gauge(out, descs[d], metrics.Amount(d, amounts[d]), labels...)
		}
	}
}

// NewCollector returns the metrics of agents, each of another node. It reads their last sample, and never the driver.
func NewCollector(agents iter.Seq[*Agent]) prometheus.Collector { return collector{agents} }

type collector struct{ agents iter.Seq[*Agent] }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		readyDesc, refusalsDesc, infoDesc, healthyDesc, xidsDesc, unattributedDesc,
		mpsReadyDesc, incidentsDesc, breachesDesc, stopsDesc, limitDesc, excessDesc,
	} {
		out <- desc
	}
	for _, descs := range []amountDescs{capacityDescs, allocatedDescs, cardUseDescs, requestedDescs, containerUseDescs} {
		out <- descs[gpu.TFlops]
		out <- descs[gpu.VRAM]
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	for a := range c.agents {
		a.snapshot().send(out, a.settings.Node)
	}
}

// snapshot is an agent's figures at one time. It is a copy, since no container must wait for a scrape.
type snapshot struct {
	ready               bool
	refused             int64
	cards               []cardFigures
	requested, measured map[namedPart]use
	// limits is nil while they are off.
	limits *limitFigures
}

type limitFigures struct {
	mpsReady        bool
	incidents       int64
	breaches, stops byCause[int64]
	allowed         map[namedPart]int64
	excess          byCause[map[namedPart]int64]
}

type cardFigures struct {
	uuid, model, numaNode, fault  string
	capacity, allocated, measured use
	unattributed, xids            int64
}

// namedPart is a part as labels tell it. A pod and its replacement can have one name for a while, and are then added up.
type namedPart struct{ namespace, pod, container, gpu string }

func (a *Agent) snapshot() snapshot {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := snapshot{ready: a.conditions()[0].Status == metav1.ConditionTrue, refused: a.refused, requested: map[namedPart]use{}, measured: map[namedPart]use{}}
	allocated := map[string]use{}
	for _, e := range checkpoint.Claims(a.Checkpoint.Current().Entries) {
		for _, g := range e.GPUs {
			name := namedPart{e.Pod.Namespace, e.Pod.Name, e.Container, g.UUID}
			s.requested[name], allocated[g.UUID] = s.requested[name].plus(use(g.Amounts)), allocated[g.UUID].plus(use(g.Amounts))
		}
	}
	for p, measured := range a.usage.parts {
		if c := a.containers[p.container]; c != nil {
			name := c.on(p.gpu)
			s.measured[name] = s.measured[name].plus(measured)
		}
	}
	for _, c := range a.cards {
		f := cardFigures{
			uuid: c.UUID, model: c.Model, fault: c.unfit().Reason, xids: c.applicationXids,
			capacity: use(c.Capacity), allocated: allocated[c.UUID], measured: unknownUse, unattributed: unknownUse[gpu.VRAM],
		}
		if c.numaNode != nil {
			f.numaNode = strconv.Itoa(int(*c.numaNode))
		}
		if measured, ok := a.usage.cards[c.UUID]; ok {
			f.measured, f.unattributed = measured, a.usage.unattributed[c.UUID]
		}
		s.cards = append(s.cards, f)
	}
	if a.limited() {
		s.limits = a.limitFigures()
	}
	return s
}

func (a *Agent) limitFigures() *limitFigures {
	reason, _ := a.limitsProblem()
	l := &limitFigures{
		mpsReady: reason != v1alpha1.LimitsReasonNoMPS, incidents: a.incidents, breaches: a.breaches, stops: a.stops,
		allowed: map[namedPart]int64{}, excess: byCause[map[namedPart]int64]{{}, {}},
	}
	for _, e := range checkpoint.Claims(a.Checkpoint.Current().Entries) {
		if c := a.containers[e.ID]; c != nil && c.allocated != nil {
			for i, card := range a.known(c.allocated) {
				l.allowed[c.on(card.UUID)] += min(c.allocated.priceOn(i, card).Limits[gpu.VRAM], card.Capacity[gpu.VRAM])
			}
		}
	}
	for _, f := range a.usage.findings {
		if c := a.containers[f.Container]; c != nil {
			l.excess[f.Cause][c.on(f.GPU)] += f.Used - byCause[int64]{watchdog.OverLimit: f.Share.Limit, watchdog.Short: f.Share.Request}[f.Cause]
		}
	}
	return l
}

func (c *container) on(uuid string) namedPart {
	return namedPart{c.pod.Namespace, c.pod.Name, c.name, uuid}
}

func (l *limitFigures) send(out chan<- prometheus.Metric, node string) {
	metrics.Gauge(out, mpsReadyDesc, metrics.Bool(l.mpsReady), node)
	metrics.Counter(out, incidentsDesc, l.incidents, node)
	for p, bytes := range l.allowed {
		metrics.Gauge(out, limitDesc, float64(bytes), node, p.namespace, p.pod, p.container, p.gpu)
	}
	for cause, above := range aboveLabels {
		metrics.Counter(out, breachesDesc, l.breaches[cause], node, above)
		metrics.Counter(out, stopsDesc, l.stops[cause], node, above)
		for p, bytes := range l.excess[cause] {
			metrics.Gauge(out, excessDesc, float64(bytes), node, p.namespace, p.pod, p.container, p.gpu, above)
		}
	}
}

func (s snapshot) send(out chan<- prometheus.Metric, node string) {
	metrics.Gauge(out, readyDesc, metrics.Bool(s.ready), node)
	metrics.Counter(out, refusalsDesc, s.refused, node)
	if s.limits != nil {
		s.limits.send(out, node)
	}
	for _, c := range s.cards {
		metrics.Gauge(out, infoDesc, 1, node, c.uuid, c.model, c.numaNode)
		metrics.Gauge(out, healthyDesc, metrics.Bool(c.fault == ""), node, c.uuid, c.fault)
		metrics.Counter(out, xidsDesc, c.xids, node, c.uuid)
		capacityDescs.send(out, c.capacity, node, c.uuid)
		allocatedDescs.send(out, c.allocated, node, c.uuid)
		cardUseDescs.send(out, c.measured, node, c.uuid)
		if c.unattributed >= 0 {
			metrics.Gauge(out, unattributedDesc, float64(c.unattributed), node, c.uuid)
		}
	}
	for descs, parts := range map[amountDescs]map[namedPart]use{requestedDescs: s.requested, containerUseDescs: s.measured} {
		for p, amounts := range parts {
			descs.send(out, amounts, node, p.namespace, p.pod, p.container, p.gpu)
		}
	}
}
