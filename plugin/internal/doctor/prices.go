package doctor

import (
	"fmt"

	"github.com/dustin/go-humanize/english"

	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/plugin/internal/cmdutil"
)

// checkPrices finds the nodes whose card is not known. Someone who may not read nodes is told of the quotas that pay for such a node.
func (e examination) checkPrices(c *check) {
	if !visible(c, e.nodes, "Nodes") {
		for i := range e.quotas.value.Items {
			if q := &e.quotas.value.Items[i]; q.Status.GuessedPods > 0 {
				c.found(priceGuessed, q.Namespace+"/"+q.Name, "it is charged so for "+english.Plural(int(q.Status.GuessedPods), "pod", ""))
			}
		}
		return
	}
	inventory := pricing.NewInventory(cmdutil.DefaultPricing(), e.nodes.value.Items, e.gpuNodes.value.Items)
	c.Summary = "the card of every node with a device plugin is known"
	for _, name := range inventory.UnknownNodes() {
		detail := "no label names its card"
		if card := inventory.CardOf(name); card != "" {
			detail = fmt.Sprintf("%q is not in the catalogue", card)
		}
		c.found(priceGuessed, name, detail)
	}
}
