package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// printer lays a result out for people. Every line passes through cmdutil.Text.
type printer struct {
	strings.Builder
	// wide has every node and pod named.
	wide bool
	// printed holds what a workload's report has shown, which its pods do not repeat.
	printed []string
}

// text returns the result for people. ifEmpty is what it says if there are no items.
func (r *result) text(wide bool, ifEmpty string) string {
	p := &printer{wide: wide}
	for i, item := range r.Items {
		p.printed = nil
		if i > 0 {
			p.line("")
		}
		heading := fmt.Sprintf("%s/%s in %s: %s", strings.ToLower(item.Kind), item.Name, item.Namespace, item.Verdict)
		if item.Summary != "" {
			heading += "; " + item.Summary
		}
		p.line(heading)
		p.report("  ", item)
	}
	if len(r.Items) == 0 {
		p.line(ifEmpty)
	}
	if len(r.NotChecked) > 0 {
		p.line("")
		p.line("Not checked:")
	}
	for _, text := range r.NotChecked {
		p.line("  - " + text)
	}
	return p.String()
}

func (p *printer) line(text string) { p.WriteString(cmdutil.Text(text) + "\n") }

// firstTime reports whether the item in hand has not shown this yet, and notes that it now has.
func (p *printer) firstTime(shown string) bool {
	if slices.Contains(p.printed, shown) {
		return false
	}
	p.printed = append(p.printed, shown)
	return true
}

// field writes lines under one label.
func (p *printer) field(indent, label string, lines ...string) {
	for _, line := range lines {
		p.line(fmt.Sprintf("%s%-11s%s", indent, label, line))
		label = ""
	}
}

func (p *printer) names(names []string) string {
	if p.wide {
		return strings.Join(names, ", ")
	}
	return cmdutil.Some(names)
}

func (p *printer) report(indent string, r *report) {
	if r.Source != nil {
		p.field(indent, "From:", r.Source.String())
	}
	var why, change []string
	for _, c := range r.Causes {
		if len(c.Nodes) > 0 {
			c.Message += " (" + p.names(c.Nodes) + ")"
		}
		if !slices.Contains(why, c.Message) {
			why = append(why, c.Message)
		}
		if c.Remedy != "" && !slices.Contains(change, c.Remedy) {
			change = append(change, c.Remedy)
		}
	}
	if len(r.Alike) > 0 {
		p.field(indent, "Also:", p.names(r.Alike))
	}
	if r.Gang != nil && p.firstTime(r.Gang.describe()) {
		p.field(indent, "Gang:", r.Gang.describe())
	}
	p.team(indent, r.Team)
	p.hours(indent, r.Hours)
	p.field(indent, "Why:", why...)
	p.field(indent, "Held by:", p.describeHolders(r.HeldBy, r.Namespace)...)
	p.field(indent, "To do:", change...)
	p.field(indent, "Would fit:", r.WouldFit...)
	if r.Request != nil {
		asks, keys, costs := describeRequest(r.Request), describeKeys(r.Request.Keys), describeCost(r.Cost)
		if p.firstTime(fmt.Sprint(asks, keys)) {
			p.field(indent, "Asks for:", asks...)
			p.field(indent, "By keys:", keys...)
			p.field(indent, "Costs:", costs...)
		}
	}
	for i := range r.Claims {
		p.claim(indent, &r.Claims[i])
	}
	if r.Placement != nil {
		p.field(indent, "Placed on:", describeLocation(r.Placement)...)
		p.field(indent, "Measured:", describeMeasured(r.Placement.Measured)...)
	}
	p.field(indent, "Warning:", r.Warnings...)
	for _, g := range r.Pods {
		p.line("")
		heading := fmt.Sprintf("%s%s %s: %s", indent, english.Plural(len(g.Names), "pod", ""), g.Example.Verdict, p.names(g.Names))
		if len(g.Names) > 1 {
			heading += "; the first is shown"
		}
		p.line(heading)
		p.report(indent+"  ", g.Example)
	}
}

// claim writes a claim, unless a report above has shown the same.
func (p *printer) claim(indent string, c *claimReport) {
	heading := c.Name
	if c.Template != "" {
		heading = strings.TrimPrefix(heading+", from the template "+c.Template, ", ")
	}
	lines := []string{heading + ": " + cmp.Or(strings.Join(c.Requests, "; and "), "it does not exist")}
	if len(c.Devices) > 0 {
		lines = append(lines, "it has "+p.names(c.Devices))
	}
	if costs := describeCost(c.Cost); costs != nil {
		lines = append(append(lines, "it costs "+costs[0]), costs[1:]...)
	}
	if p.firstTime(fmt.Sprint(lines)) {
		p.field(indent, "Claim:", lines...)
	}
}

// describeHolders names the largest few, each with its namespace if that is another one.
func (p *printer) describeHolders(all *holders, namespace string) []string {
	if all == nil {
		return nil
	}
	shown := all.Pods
	if !p.wide {
		shown = shown[:min(len(shown), 3)]
	}
	var lines []string
	for i := range shown {
		h := &shown[i]
		line := h.Name
		if h.Namespace != namespace {
			line = h.Namespace + "/" + h.Name
		}
		if h.Kind == kindClaim {
			line = "claim " + line
		}
		switch {
		case h.GPUs == nil:
		case all.inGPUs:
			line += ": " + describeCards(gpu.CardsFromAPI(h.GPUs))
		default:
			line += ": " + describeAmounts(gpu.AmountsFromAPI(h.Requests))
		}
		if h.Kind == kindClaim {
			line += ", used by " + cmp.Or(p.names(h.UsedBy), "no pod")
		}
		if h.Node != "" {
			line += ", on node " + h.Node
		}
		lines = append(lines, line)
	}
	if more := all.Count - len(shown); more > 0 {
		rest := english.Plural(more, "more pod", "")
		if slices.ContainsFunc(all.Pods, func(h holder) bool { return h.Kind == kindClaim }) {
			rest = fmt.Sprint(more, " more")
		}
		lines = append(lines, "and "+rest)
	}
	if all.OtherNamespaces {
		lines = append(lines, "the rest is held in other namespaces")
	}
	return lines
}

func describeRequest(r *request) []string {
	if len(r.GPURequests) == 0 && len(r.Keys) == 0 {
		return []string{"no GPU, so Quotient neither charges nor delays it"}
	}
	var lines []string
	for i := range r.GPURequests {
		c := &r.GPURequests[i]
		text := fmt.Sprintf("%s for %s, in the %s dialect: requests %s", english.Plural(c.Count, "GPU", ""), strings.Join(c.Containers, " and "), c.Dialect, describeSizes(c.Requests))
		if c.Limits != c.Requests {
			text += "; limits " + describeSizes(c.Limits)
		}
		if c.Count > 1 {
			text += ", on each"
		}
		lines = append(lines, strings.Join(append([]string{text}, describeConstraints(c)...), "; "))
	}
	if r.CountOnly {
		lines = append(lines, "count-only: its own scheduler and a device plugin serve it, not Quotient")
	}
	return lines
}

func describeConstraints(c *workload.GPURequest) []string {
	var all []string
	for _, list := range []struct {
		name  string
		items []string
	}{{"model", c.Models}, {"not model", c.ExcludedModels}, {"card", c.UUIDs}, {"not card", c.ExcludedUUIDs}} {
		if len(list.items) > 0 {
			all = append(all, list.name+" "+strings.Join(list.items, " or "))
		}
	}
	if c.NUMA == workload.NUMAStrict {
		all = append(all, "strict NUMA")
	}
	if c.RDMA {
		all = append(all, "RDMA")
	}
	if c.Placement == workload.PlacementSpread {
		all = append(all, "spread")
	}
	return all
}

func describeSizes(sizes gpu.Sizes) string {
	if sizes == (gpu.Sizes{gpu.Whole, gpu.Whole}) {
		return "the whole card"
	}
	order := []gpu.Dimension{gpu.TFlops, gpu.VRAM}
	if sizes[gpu.TFlops].Kind == gpu.Proportional {
		slices.Reverse(order)
	}
	var parts []string
	for _, d := range order {
		switch size, name := sizes[d], dimensionNames[d]; size.Kind {
		case gpu.Proportional:
			parts = append(parts, "the same share of the card's "+name)
		case gpu.Share:
			parts = append(parts, d.FormatSize(size)+" of the "+name)
		case gpu.AtLeast:
			parts = append(parts, d.Describe(size.Value)+" "+name+" or its request")
		case gpu.Slices:
			parts = append(parts, english.Plural(int(size.Value), "MIG slice", ""))
		default:
			parts = append(parts, d.Describe(size.Value)+" "+name)
		}
	}
	return strings.Join(parts, " and ")
}

func describeKeys(keys []key) []string {
	var lines []string
	for _, k := range keys {
		line := fmt.Sprintf("%s: %.120q", k.Name, k.Value)
		if k.Container != "" {
			line += " in container " + k.Container
		}
		lines = append(lines, line)
	}
	return lines
}

func describeAmounts(a gpu.Amounts) string {
	return fmt.Sprintf("%s TFlops and %s VRAM", gpu.TFlops.Describe(a[gpu.TFlops]), gpu.VRAM.Describe(a[gpu.VRAM]))
}

func describeCost(c *cost) []string {
	if c == nil {
		return nil
	}
	usage := gpu.UsageFromAPI(c.Usage)
	text := describeAmounts(usage.Requests)
	switch {
	case usage.Workers == 0:
		text = "nothing"
	case usage.Limits != usage.Requests:
		text += " in requests, and " + describeAmounts(usage.Limits) + " in limits"
	}
	return append([]string{text}, c.Notes...)
}

func describeLocation(l *location) []string {
	lines := []string{"node " + l.Node}
	for _, c := range l.Claims {
		who := strings.Join(c.Containers, " and ")
		for _, g := range c.GPUs {
			line := fmt.Sprintf("%s: %s of %s", who, describeAmounts(gpu.AmountsFromAPI(g.Reserved)), g.UUID)
			if g.Model != "" {
				line += ", " + g.Model
			}
			if g.NUMANode != nil {
				line += fmt.Sprintf(", NUMA node %d", *g.NUMANode)
			}
			lines = append(lines, line)
		}
		if len(c.NICs) > 0 {
			lines = append(lines, who+": RDMA through "+strings.Join(c.NICs, ", "))
		}
		if len(c.NUMANodes) > 0 {
			lines = append(lines, who+": pinned to NUMA node "+strings.ReplaceAll(strings.Trim(fmt.Sprint(c.NUMANodes), "[]"), " ", " and "))
		}
	}
	return lines
}

func describeMeasured(measured *v1alpha1.Measurement) []string {
	if measured == nil {
		return nil
	}
	var parts []string
	for _, d := range gpu.Dimensions {
		if value, known := d.ValueIn(v1alpha1.Resources(*measured)); known {
			parts = append(parts, d.Describe(value)+" "+dimensionNames[d])
		}
	}
	if parts == nil {
		return nil
	}
	return []string{strings.Join(parts, " and ")}
}
