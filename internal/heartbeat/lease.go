// Package heartbeat tells node agents that are alive from those that have gone silent. Each agent renews a Lease in
// Quotient's namespace, which costs the cluster far less than a write to its GPUNode.
package heartbeat

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LeasePrefix is followed by the node's name in the name of its agent's Lease.
const LeasePrefix = "agent."

// missed is how many renewals in a row an agent must miss to be silent.
const missed = 4

// Lease returns the Lease of an agent that renews it at this interval, as of now.
func Lease(namespace string, node *corev1.Node, interval time.Duration, now time.Time) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: LeasePrefix + node.Name,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
		},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &node.Name,
			LeaseDurationSeconds: new(int32((missed*interval + time.Second - 1) / time.Second)),
			RenewTime:            &metav1.MicroTime{Time: now},
		},
	}
}
