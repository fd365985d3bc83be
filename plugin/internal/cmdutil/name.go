package cmdutil

import (
	"fmt"
	"slices"
	"strings"
)

// PodName reads NAME, or pod/NAME as `kubectl get -o name` prints it.
func PodName(arg string) (string, error) {
	kind, name, typed := strings.Cut(strings.TrimSpace(arg), "/")
	if !typed {
		kind, name = "pod", kind
	}
	if name == "" || !slices.Contains([]string{"pod", "pods", "po"}, strings.ToLower(kind)) {
		return "", fmt.Errorf("%.64q is not a pod; write NAME or pod/NAME, and change a workload through its pod template", arg)
	}
	return name, nil
}
