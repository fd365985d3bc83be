package simulate

import (
	"context"
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"quotient.dev/quotient/internal/placement"
)

// Result is the outcome of a Run.
type Result struct {
	cluster    *Cluster
	pods       []Pod
	placements []Placement
	// first is the first pod that was refused, if any.
	first *firstRefusal
}

type firstRefusal struct {
	pod     *Pod
	arrived float64
	why     []placement.Refusal
}

// Run places the pods in their order. None leaves. After each it calls progress with the number that are done.
func Run(ctx context.Context, c *Cluster, pods []Pod, progress func(done int)) (*Result, error) {
	r := &Result{cluster: c, pods: pods}
	var arrived float64
	for i := range pods {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		p := &pods[i]
		where := c.Place(p)
		arrived += p.Demand()
		if where.Node == Nowhere && r.first == nil {
			r.first = &firstRefusal{p, arrived, c.explain(p)}
		}
		r.placements = append(r.placements, where)
		progress(i + 1)
	}
	return r, nil
}

func (c *Cluster) explain(p *Pod) []placement.Refusal {
	return placement.Explain(p.forPlacement(), c.nodes)
}

func (c *Cluster) gpus() int {
	sum := 0
	for _, n := range c.rows {
		sum += n.GPUs
	}
	return sum
}

// percent returns thousandths of a GPU as a part of all GPUs.
func (c *Cluster) percent(milli float64) float64 {
	return milli / WholeGPU / float64(max(c.gpus(), 1)) * 100
}

// WritePlacements writes a CSV file with a row for each pod: pod,node,gpus.
func (r *Result) WritePlacements(w io.Writer) error {
	rows := [][]string{{"pod", "node", "gpus"}}
	for i, where := range r.placements {
		var node string
		if where.Node != Nowhere {
			node = r.cluster.rows[where.Node].Name
		}
		gpus := make([]string, len(where.GPUs))
		for k, index := range where.GPUs {
			gpus[k] = strconv.Itoa(index)
		}
		rows = append(rows, []string{asText(r.pods[i].Name), asText(node), strings.Join(gpus, "|")})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// asText keeps a spreadsheet from running a name as a formula. No Kubernetes name starts like one.
func asText(name string) string {
	if strings.IndexAny(name, "=+-@") == 0 {
		return "'" + name
	}
	return name
}
