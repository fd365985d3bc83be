package inject

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/nodeagent/checkpoint"
)

// errNoNamespaces refuses GPUs while the agent cannot tell whether a namespace is ignored.
var errNoNamespaces = errors.New("the agent has not reached the API server yet to list the ignored namespaces; see its log")

// IgnoredNamespaces holds the namespaces whose containers Quotient leaves alone. It keeps them in the checkpoint, so that
// they are known while the API server is down.
type IgnoredNamespaces struct {
	// Own is Quotient's namespace. It and kube-system are always ignored.
	Own        string
	Checkpoint *checkpoint.Manager
}

// Set records the namespaces that have the label to be ignored.
func (n *IgnoredNamespaces) Set(labelled []string) {
	all := slices.Concat(labelled, []string{metav1.NamespaceSystem, n.Own})
	slices.Sort(all)
	n.Checkpoint.SetIgnored(slices.Compact(all))
}

// Has reports whether a namespace is ignored.
func (n *IgnoredNamespaces) Has(namespace string) bool {
	return namespace == metav1.NamespaceSystem || namespace == n.Own || slices.Contains(n.Checkpoint.Current().Ignored, namespace)
}

// Known is false only if the agent has never reached the API server, or has lost its checkpoint since it did.
func (n *IgnoredNamespaces) Known() bool { return len(n.Checkpoint.Current().Ignored) > 0 }

// Problem says that no GPU is injected until the namespaces are known. It is empty once they are.
func (n *IgnoredNamespaces) Problem() string {
	if n.Known() {
		return ""
	}
	return fmt.Sprintf("No GPU is handed out, since %v.", errNoNamespaces)
}
