// Package simnode simulates GPU nodes: it registers them, stands in for their kubelets, and runs the real agent's logic on simulated cards.
package simnode

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
)

// maxNodes is the most that Kubernetes supports.
const maxNodes = 5000

// Spec is one simulated node.
type Spec struct {
	Name  string
	GPUs  int
	Model gpu.Model
}

// Parse reads a comma list of NODES:GPUS:MODEL. Nodes are named after the model as it was typed: h100-0, h100-1.
func Parse(text string) ([]Spec, error) {
	var specs []Spec
	named := map[string]int{}
	for group := range strings.SplitSeq(text, ",") {
		if group = strings.TrimSpace(group); group == "" {
			continue
		}
		fields := strings.Split(group, ":")
		if len(fields) != 3 {
			return nil, fmt.Errorf("%.80q is not NODES:GPUS:MODEL, such as 2:8:H100", group)
		}
		nodes, err := strconv.Atoi(strings.TrimSpace(fields[0]))
		if err != nil || nodes < 0 || nodes > maxNodes-len(specs) {
			return nil, fmt.Errorf("%.80q must start with a number of nodes, and there can be %d in all; an example is 2:8:H100", group, maxNodes)
		}
		gpus, model, err := parseCards(group, fields[1], fields[2], "2:8:H100")
		if err != nil {
			return nil, err
		}
		typed, _, _ := strings.Cut(fields[2], "=")
		prefix := strings.Join(gpu.Words(typed), "-")
		if len(validation.IsDNS1123Label(prefix+"-0000")) > 0 {
			return nil, fmt.Errorf("the model in %.80q cannot name a node: use up to 58 ASCII letters, digits and dashes", group)
		}
		for range nodes {
			specs = append(specs, Spec{fmt.Sprintf("%s-%d", prefix, named[prefix]), gpus, model})
			named[prefix]++
		}
	}
	return specs, nil
}

// parseCards reads the number and the model of a node's cards, which are part of text.
func parseCards(text, count, model, example string) (int, gpu.Model, error) {
	gpus, err := strconv.Atoi(strings.TrimSpace(count))
	if err != nil || gpus < 1 || gpus > workload.MaxCount {
		return 0, gpu.Model{}, fmt.Errorf("%.80q needs from 1 to %d GPUs on each node; an example is %s", text, workload.MaxCount, example)
	}
	m, err := gpu.ParseModel(model)
	return gpus, m, err
}
