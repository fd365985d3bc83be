package pricing

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/pricing/affinity"
)

const (
	// maxObservedHosts bounds the names in a Pin. In a cluster with more such nodes, new pods are priced by the labels alone.
	maxObservedHosts = 500
	// labelKarpenterPool is on the nodes that Karpenter has created.
	labelKarpenterPool = "karpenter.sh/nodepool"
)

// identifyObserved gives the nodes that no label describes the card that their observer reports. A Pin keeps a pod to those by
// their host names, so a node is left out unless it has a name of its own and cards of one model. All are left out under GKE's
// autoscaler and Karpenter, which add no node for a pod that names such a label.
func (inv *Inventory) identifyObserved() {
	if inv.cluster.GKE {
		return
	}
	var unlabelled []*node
	for _, n := range inv.byName {
		if n.observed && n.plugin && !n.labelled() && len(n.models) == 1 {
			unlabelled = append(unlabelled, n)
		}
	}
	if len(unlabelled) == 0 || len(unlabelled) > maxObservedHosts {
		return
	}
	bearers := map[string]int{}
	for _, n := range inv.byName {
		if _, ok := n.object.Labels[labelKarpenterPool]; ok {
			return
		}
		bearers[n.object.Labels[corev1.LabelHostname]]++
	}
	distinct := map[string]*hardware{}
	for _, n := range unlabelled {
		host := n.object.Labels[corev1.LabelHostname]
		if host == "" || bearers[host] > 1 {
			continue
		}
		id := fmt.Sprintf("%#v %s", n.models[0], labelsID(n.hardware.labels))
		if distinct[id] == nil {
			distinct[id] = (&hardware{labels: n.hardware.labels, source: fromObserver, whole: n.models[0]}).complete(inv.guess)
		}
		n.hardware = distinct[id]
		n.hardware.hosts = append(n.hardware.hosts, host)
	}
	for _, id := range slices.Sorted(maps.Keys(distinct)) {
		slices.Sort(distinct[id].hosts)
		inv.observed = append(inv.observed, distinct[id])
	}
}

// exampleLabels returns the labels that a Pin can name of one node with this hardware.
func (h *hardware) exampleLabels() map[string]string {
	if len(h.hosts) == 0 {
		return h.labels
	}
	labels := maps.Clone(h.labels)
	labels[corev1.LabelHostname] = h.hosts[0]
	return labels
}

// notObserved returns the requirement that keeps a pod which may use unknown cards off the observed ones that are not allowed.
func (p pinner) notObserved() []affinity.Requirement {
	var hosts []string
	for _, h := range p.inv.observed {
		if !p.allowed(h) {
			hosts = append(hosts, h.hosts...)
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	return []affinity.Requirement{affinity.NotIn(corev1.LabelHostname, hosts...)}
}
