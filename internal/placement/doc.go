// Package placement decides where pods go: on which node, and on which of its GPUs, NICs and NUMA nodes.
// It has no client and no clock. docs/concepts/packing.md explains the policy.
//
// It reads best in this order:
//
//   - What there is: Node (node.go, hardware.go, topology.go, nics.go) and Pod (pod.go).
//   - What fits: draft.go has the rules, strict.go and cells.go those for NUMA nodes, and search.go tries every way
//     to meet them. outline.go is a shortcut past nodes that plainly do not.
//   - What is best: Policy (policy.go) compares nodes and prefer.go compares cards, by what the free room is worth
//     (worth.go, holes.go) to the pods that have been arriving (demand.go, market.go).
//   - What to do when nothing fits: Explain (explain.go) and Victims (victims.go).
package placement
