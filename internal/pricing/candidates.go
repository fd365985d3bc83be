package pricing

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"quotient.dev/quotient/internal/claim"
	"quotient.dev/quotient/internal/gpu"
)

// candidate is one way for a pod to land, and what its claims would cost there.
type candidate struct {
	models []gpu.Model
	prices []claim.Price
	// product is the label by which a node affinity can tell a count-only candidate from the others. It is empty for nodes without one.
	product string
	// unwanted is true if the claims' model lists rule it out. The scheduler of a count-only pod does not know those.
	unwanted bool
	// barred is true if a taint or the number of GPUs keeps the pod off, either of which can change.
	barred bool
}

// merge raises c to cover other as well.
func (c *candidate) merge(other candidate) {
	if c.prices == nil {
		c.prices = make([]claim.Price, len(other.prices))
	}
	for i, price := range other.prices {
		c.prices[i] = c.prices[i].Max(price)
	}
	for _, m := range other.models {
		if !slices.Contains(c.models, m) {
			c.models = append(c.models, m)
		}
	}
}

func mergeAll(candidates []candidate) candidate {
	var all candidate
	for _, c := range candidates {
		all.merge(c)
	}
	return all
}

// paidBy reports whether prices cover the candidate.
func (c *candidate) paidBy(prices []claim.Price) bool {
	return slices.EqualFunc(prices, c.prices, claim.Price.Covers)
}

// onModel gives the candidate of all claims landing on one model.
func onModel(claims []claim.Claim, m gpu.Model) candidate {
	c := candidate{models: []gpu.Model{m}, product: m.ProductLabel()}
	for i := range claims {
		c.prices = append(c.prices, claims[i].On(m))
		c.unwanted = c.unwanted || !claims[i].AllowsModel(m.Name)
	}
	return c
}

// holds reports whether a card of model m could serve a claim that Quotient places.
func holds(c *claim.Claim, m gpu.Model) bool {
	_, aboveLimit := c.AboveLimitOn(m)
	return c.AllowsModel(m.Name) && c.FitsOn(m) && !aboveLimit
}

func holdsAll(claims []claim.Claim, m gpu.Model) bool {
	return !slices.ContainsFunc(claims, func(c claim.Claim) bool { return !holds(&c, m) })
}

// search finds the candidates of one pod.
type search struct {
	inv      *Inventory
	pod      *corev1.Pod
	claims   []claim.Claim
	affinity nodeaffinity.RequiredNodeAffinity
	// products is the part of that affinity that is about the product label, which is all there is to know of a node that does not exist yet.
	products nodeaffinity.RequiredNodeAffinity
	// namesModel is true if the pod says which models it wants, as opposed to which it does not.
	namesModel bool
}

func (inv *Inventory) search(pod *corev1.Pod, claims []claim.Claim) *search {
	s := &search{inv: inv, pod: pod, claims: claims, affinity: nodeaffinity.GetRequiredNodeAffinity(pod)}
	s.products, s.namesModel = productAffinity(&pod.Spec)
	s.namesModel = s.namesModel || slices.ContainsFunc(claims, func(c claim.Claim) bool { return len(c.Models) > 0 })
	return s
}

// productAffinity also reports whether the pod requires a product by name.
func productAffinity(spec *corev1.PodSpec) (nodeaffinity.RequiredNodeAffinity, bool) {
	var selector map[string]string
	product, named := spec.NodeSelector[LabelProduct]
	if named {
		selector = map[string]string{LabelProduct: product}
	}
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil || spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nodeaffinity.NewRequiredNodeAffinity(selector, nil), named
	}
	required, allNamed := &corev1.NodeSelector{}, true
	for _, term := range spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		kept := []corev1.NodeSelectorRequirement{{Key: LabelProduct, Operator: corev1.NodeSelectorOpExists}}
		for _, expression := range term.MatchExpressions {
			if expression.Key == LabelProduct {
				kept = append(kept, expression)
			}
		}
		allNamed = allNamed && slices.ContainsFunc(kept, func(e corev1.NodeSelectorRequirement) bool { return e.Operator == corev1.NodeSelectorOpIn })
		required.NodeSelectorTerms = append(required.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: kept})
	}
	affinity := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
	return nodeaffinity.NewRequiredNodeAffinity(selector, affinity), named || allNamed
}

// selectsProduct reports whether the pod could go to a node of model m that does not exist yet.
func (s *search) selectsProduct(m gpu.Model) bool {
	future := &corev1.Node{}
	future.Labels = map[string]string{LabelProduct: m.ProductLabel()}
	ok, _ := s.products.Match(future) // The API server refuses an affinity that does not parse.
	return ok
}

// selects reports whether the pod's node name, selector, affinity and UUID lists allow n.
func (s *search) selects(n *node) bool {
	if name := s.pod.Spec.NodeName; name != "" && name != n.object.Name {
		return false
	}
	for i := range s.claims {
		if len(n.pool) > 0 && !n.plugin && !slices.ContainsFunc(n.pool, s.claims[i].AllowsUUID) {
			return false
		}
	}
	ok, _ := s.affinity.Match(n.object) // As above.
	return ok
}

// tolerates reports whether n's lasting taints let the pod on. Whoever lifts a pod's scheduling gate may add tolerations, as Kueue does.
func (s *search) tolerates(n *node) bool {
	if s.pod.Spec.NodeName != "" || len(s.pod.Spec.SchedulingGates) > 0 {
		return true
	}
	_, found := schedulinghelpers.FindMatchingUntoleratedTaint(logr.Discard(), n.object.Spec.Taints, s.pod.Spec.Tolerations, lasting, true)
	return !found
}

// passingTaints start the keys of taints that mark a node as starting, cordoned or unwell. A pod waits those out.
var passingTaints = []string{"node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "ToBeDeletedByClusterAutoscaler"}

func lasting(taint *corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
		!slices.ContainsFunc(passingTaints, func(prefix string) bool { return strings.HasPrefix(taint.Key, prefix) })
}

// onNodes gathers what offers makes of each kind of node that the pod selects.
func (s *search) onNodes(offers func(*node) []candidate) []candidate {
	var all []candidate
	for _, kind := range s.inv.kinds {
		candidates := offers(kind[0])
		if len(candidates) == 0 || !slices.ContainsFunc(kind, s.selects) {
			continue
		}
		tolerated := slices.ContainsFunc(kind, func(n *node) bool { return s.tolerates(n) && s.selects(n) })
		for _, c := range candidates {
			c.barred = c.barred || !tolerated
			all = append(all, c)
		}
	}
	return all
}

// onModels gives a candidate for each of these models that the pod would accept on a node that does not exist yet.
func (s *search) onModels(models []gpu.Model, accept func(gpu.Model) bool) []candidate {
	var all []candidate
	for _, m := range models {
		if accept(m) && s.selectsProduct(m) {
			all = append(all, onModel(s.claims, m))
		}
	}
	return all
}

// pools lists the models of the node pools that could still grow a node for the pod.
func (s *search) pools() []gpu.Model {
	if s.pod.Spec.NodeName != "" {
		return nil
	}
	return s.inv.config.Pools
}

// guess gives the candidates where no model is known: those of the catalogue that the pod names, else the reference model.
func (s *search) guess() []candidate {
	if s.namesModel {
		wanted := func(m gpu.Model) bool { return !onModel(s.claims, m).unwanted }
		for _, accept := range []func(gpu.Model) bool{func(m gpu.Model) bool { return holdsAll(s.claims, m) }, wanted} {
			if found := s.onModels(gpu.Catalogue(), accept); len(found) > 0 {
				return found
			}
		}
	}
	reference := onModel(s.claims, s.inv.config.Reference)
	reference.product, reference.unwanted = "", false // It stands for whatever model turns up.
	return []candidate{reference}
}

// managed gives the candidates of a pod that Quotient places, and reports whether any of them is there or in a pool.
func (s *search) managed() ([]candidate, bool) {
	holds := func(m gpu.Model) bool { return holdsAll(s.claims, m) }
	if found := append(s.onNodes(s.onStock), s.onModels(s.pools(), holds)...); len(found) > 0 {
		return found, true
	}
	// No node is handed over yet, so those that have a device plugin are the best guess at the ones that will be.
	if found := s.onNodes(func(n *node) []candidate {
		if n.product == "" || !holds(n.card) {
			return nil
		}
		return []candidate{onModel(s.claims, n.card)}
	}); len(found) > 0 {
		return found, false
	}
	return s.guess(), false
}

// onStock gives the candidates among the cards that Quotient hands out on n.
func (s *search) onStock(n *node) []candidate {
	models := slices.SortedFunc(maps.Keys(n.stock), func(a, b gpu.Model) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), slices.Compare(a.Capacity[:], b.Capacity[:]))
	})
	// Claims that no one model holds may still fit a node that has several.
	mixed := candidate{prices: make([]claim.Price, len(s.claims))}
	for i := range s.claims {
		c, cards := &s.claims[i], 0
		for _, m := range models {
			if holds(c, m) {
				cards += n.stock[m]
				mixed.prices[i] = mixed.prices[i].Max(c.On(m))
				mixed.merge(candidate{models: []gpu.Model{m}})
			}
		}
		if cards == 0 {
			return nil
		}
		mixed.barred = mixed.barred || cards < c.Count
	}
	var found []candidate
	for _, m := range models {
		if holdsAll(s.claims, m) {
			c := onModel(s.claims, m)
			c.barred = mixed.barred
			found = append(found, c)
		}
	}
	if len(found) == 0 {
		return []candidate{mixed}
	}
	return found
}

// counted gives the candidates of a count-only pod, one for each product label.
func (s *search) counted() []candidate {
	wantsMIG := slices.ContainsFunc(s.claims, func(c claim.Claim) bool { return strings.HasPrefix(c.Resource, claim.ResourceMIGPrefix) })
	found := append(s.onNodes(s.onDevices), s.onModels(s.pools(), func(m gpu.Model) bool { return !wantsMIG || m.MayHaveMIG() })...)
	if !slices.ContainsFunc(found, func(c candidate) bool { return !c.unwanted }) {
		found = append(found, s.guess()...)
	}
	var byProduct []candidate
	for _, c := range found {
		i := slices.IndexFunc(byProduct, func(other candidate) bool { return other.product == c.product })
		if i < 0 {
			byProduct = append(byProduct, c)
			continue
		}
		same := &byProduct[i]
		same.merge(c)
		same.barred, same.unwanted = same.barred && c.barred, same.unwanted && c.unwanted
	}
	return byProduct
}

// onDevices gives the candidate among the resources that a device plugin offers on n, if it offers all that the pod asks for.
func (s *search) onDevices(n *node) []candidate {
	if !n.plugin {
		return nil
	}
	c := candidate{product: n.product}
	for i := range s.claims {
		wanted := &s.claims[i]
		capacity, offered := n.devices[wanted.Resource]
		if !offered && len(n.devices) > 0 {
			return nil
		}
		c.barred = c.barred || offered && capacity < int64(wanted.Count)
		c.unwanted = c.unwanted || n.product != "" && !wanted.AllowsModel(n.card.Name)
		c.prices = append(c.prices, wanted.On(n.unit(wanted.Resource)))
	}
	if n.product == "" {
		guessed := mergeAll(s.guess())
		c.models, c.prices = guessed.models, guessed.prices
	} else {
		c.models = []gpu.Model{n.card}
	}
	return []candidate{c}
}

// candidates gives all the pod's candidates, of which at least one is wanted and not barred.
// It reports whether the cluster, as it is, seems able to run the pod; that is not for Quotient to judge of a count-only pod.
func (s *search) candidates(countOnly bool) ([]candidate, bool) {
	var found []candidate
	runnable := true
	if countOnly {
		found = s.counted()
	} else {
		found, runnable = s.managed()
	}
	if !slices.ContainsFunc(found, candidate.likely) {
		runnable = countOnly
		for i := range found {
			found[i].barred = false
		}
	}
	return found, runnable
}

func (c candidate) likely() bool { return !c.unwanted && !c.barred }
