// Package view is the model that `top`, `queue` and the dashboard show: teams, quotas, nodes, pods, claims and what waits, with what is requested against
// what is measured. Build is pure, and Read fetches what it needs. The JSON form is what `-o json` prints.
package view

import (
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/heartbeat"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// Objects is what could be read of a cluster.
type Objects struct {
	// Namespace is the one that the quotas, pods and claims are from. It is empty for all.
	Namespace string
	Teams     []v1alpha1.GPUTeam
	Quotas    []v1alpha1.GPUResourceQuota
	Pods      []corev1.Pod
	GPUNodes  []v1alpha1.GPUNode
	Nodes     []corev1.Node
	Leases    []coordinationv1.Lease
	// Claims, Slices and Classes are those of every driver. They are empty on a cluster without Dynamic Resource Allocation.
	Claims  []resourcev1.ResourceClaim
	Slices  []resourcev1.ResourceSlice
	Classes []resourcev1.DeviceClass
	// Events are those that say what a queued pod waits for.
	Events []corev1.Event
	// Hidden lists the kinds that the user may not read, and Unserved those that the cluster does not have.
	Hidden, Unserved []Kind
}

func (o *Objects) hides(kind Kind) bool { return slices.Contains(o.Hidden, kind) }

// Model is a cluster at one moment. Each list has its fullest or largest item first.
type Model struct {
	// Namespace is set if the quotas, pods and claims are only that namespace's.
	Namespace string  `json:"namespace,omitempty"`
	Quotas    []Quota `json:"quotas"`
	Nodes     []Node  `json:"nodes"`
	Pods      []Pod   `json:"pods"`
	Claims    []Claim `json:"claims"`
	// Teams is an exception: it has the order of their tree. With a Namespace, it has only that one's team and those above it.
	Teams []Team `json:"teams"`
	// Queue is another: it has what waits by namespace, in the order of each queue.
	Queue []Workload `json:"queue"`
	// Notes say what could not be seen, and what follows from that.
	Notes []string `json:"notes"`
}

// Build returns the model. now decides which agents are silent and which pods are no longer charged. It changes none of the objects.
func Build(in *Objects, now time.Time) Model {
	silent := map[string]bool{}
	for i := range in.Leases {
		if node, ok := strings.CutPrefix(in.Leases[i].Name, heartbeat.LeasePrefix); ok {
			silent[node] = heartbeat.Remaining(&in.Leases[i], now) <= 0
		}
	}
	config := cmdutil.DefaultPricing()
	devices := config.Devices(in.Classes, in.Slices)
	inventory := pricing.NewInventoryWithDevices(config, in.Nodes, in.GPUNodes, devices)
	queues := readQueues(in)
	pods := buildPods(in, inventory, queues, silent, now)
	claims := buildClaims(in, inventory)
	facts := gatherNodeFacts(in, inventory, devices, pods, claims, silent)
	nodes := buildNodes(in, facts)
	quotas := buildQuotas(in, pods, claims) // It counts the faults that buildNodes has found.
	queue := buildQueue(in, queues, pods)
	teams := buildTeams(in)
	return Model{Namespace: in.Namespace, Teams: teams, Quotas: quotas, Nodes: nodes, Pods: pods, Claims: claims, Queue: queue, Notes: notes(in, teams, pods, claims, queue)}
}

func notes(in *Objects, teams []Team, pods []Pod, claims []Claim, queue []Workload) []string {
	all := []string{}
	if in.hides(Teams) && len(teams) > 0 {
		all = append(all, "You may not list GPUTeams, so the teams are those that the quota "+v1alpha1.TeamQuotaName+" reports: a namespace's own, and those above it. "+
			"Their figures may lag by some seconds.")
	}
	if in.hides(Quotas) {
		all = append(all, "You may not list GPUResourceQuotas, so no budget is shown. The role view in a namespace allows it.")
	}
	if in.hides(Pods) {
		all = append(all, "You may not list pods, so who holds which GPU is not shown. The role view in a namespace allows it.")
	}
	if in.hides(Events) && slices.ContainsFunc(queue, func(w Workload) bool { return w.Place == 1 && w.ReasonCode == reason.Queued }) {
		all = append(all, "You may not list events, so what a gang waits for is not shown where no quota says it. The role view in a namespace allows it.")
	}
	if in.hides(GPUNodes) {
		all = append(all, "You may not list GPUNodes, so the cards' sizes and health and each pod's measured use are not shown. "+
			"An admin can bind you to the ClusterRole quotient-node-viewer.")
	} else if in.hides(Leases) && len(in.GPUNodes) > 0 {
		all = append(all, "You may not list the agents' Leases, so a silent node's last measurements are shown as if they were current.")
	}
	if in.hides(Nodes) && slices.ContainsFunc(pods, func(p Pod) bool { return p.CountOnly }) {
		all = append(all, "You may not list Nodes, so count-only pods are shown at their price on admission, which can be above what their cards cost.")
	} else if in.hides(Nodes) && !in.hides(GPUNodes) {
		all = append(all, "You may not list Nodes, so those whose GPUs a device plugin hands out are left out.")
	}
	if in.hides(Claims) {
		all = append(all, "You may not list ResourceClaims, so the GPUs that are claimed through DRA are not shown. The role view in a namespace allows it.")
	}
	if in.hidesDevices() && len(claims) > 0 {
		all = append(all, "You may not list ResourceSlices and DeviceClasses, so each claim's model and cost are not shown, though its quota counts them. "+
			"An admin can bind you to the ClusterRole quotient-node-viewer.")
	}
	return all
}

// annotationDescription is Kubernetes' own key for a few words about any object.
const annotationDescription = "kubernetes.io/description"

// maxText is the most characters of a description or a message.
const maxText = 1000

// truncate cuts a text to maxText characters.
func truncate(text string) string {
	characters := 0
	for i := range text {
		if characters == maxText {
			return text[:i] + "…"
		}
		characters++
	}
	return text
}

// readable returns one of Quotient's messages without its reason tags, and cut to maxText characters.
func readable(message string) string { return truncate(reason.Strip(message)) }
