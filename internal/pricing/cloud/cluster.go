package cloud

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// LabelGKEAccelerator names the card on GKE.
	LabelGKEAccelerator = "cloud.google.com/gke-accelerator"
	// LabelGKEComputeClass is what a pod selects to have GKE choose its node's hardware.
	LabelGKEComputeClass = "cloud.google.com/compute-class"

	gkeNodePool         = "cloud.google.com/gke-nodepool"
	autopilotNodePrefix = "gk3-"
)

// Cluster is what all of a cluster's nodes, with or without GPUs, say about where it runs.
type Cluster struct {
	// GKE is true if every node is in one of GKE's node pools, and Autopilot if Google also manages them.
	GKE, Autopilot bool
	// OneCloud is true if every node has an instance type, and all of those follow one cloud's naming.
	OneCloud bool

	namings sets.Set[naming]
	// keys holds those of the Labels' keys that some node has.
	keys sets.Set[string]
}

// naming is a way to name instance types. Each cloud has its own.
type naming int

const (
	googleNaming naming = iota // g2-standard-4
	awsNaming                  // g4dn.xlarge
	azureNaming                // Standard_NC4as_T4_v3
)

func namingOf(instanceType string) naming {
	switch {
	case strings.Contains(instanceType, "_"):
		return azureNaming
	case strings.Contains(instanceType, "."):
		return awsNaming
	}
	return googleNaming
}

// ClusterOf reads a cluster's nodes.
func ClusterOf(nodes []corev1.Node) Cluster {
	c := Cluster{GKE: len(nodes) > 0, OneCloud: true, namings: sets.New[naming](), keys: sets.New[string]()}
	for i := range nodes {
		n := &nodes[i]
		c.GKE = c.GKE && n.Labels[gkeNodePool] != ""
		c.Autopilot = c.Autopilot || strings.HasPrefix(n.Name, autopilotNodePrefix)
		if instanceType := n.Labels[corev1.LabelInstanceTypeStable]; instanceType != "" {
			c.namings.Insert(namingOf(instanceType))
		} else {
			c.OneCloud = false
		}
		for _, label := range Labels() {
			if _, ok := n.Labels[label.Key]; ok {
				c.keys.Insert(label.Key)
			}
		}
	}
	c.Autopilot = c.Autopilot && c.GKE
	c.OneCloud = c.OneCloud && c.namings.Len() == 1
	return c
}

// Uses reports whether the cluster has a node of the cloud that an instance type belongs to.
func (c Cluster) Uses(instanceType string) bool { return c.namings.Has(namingOf(instanceType)) }

// Knows reports whether the cluster's own cloud sets the label with this key, which is one of the Labels.
func (c Cluster) Knows(key string) bool {
	return c.keys.Has(key) || c.GKE && key == LabelGKEAccelerator
}
