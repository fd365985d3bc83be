package usage

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"quotient.dev/quotient/internal/gpu"
)

// price is that of one GPU-hour of the models that a key matches.
type price struct {
	key     gpu.Key
	perHour float64
}

// prices has the most specific key first.
type prices []price

const maxPrices = 256

// priceText allows a currency's sign on either side, and a unit.
var priceText = regexp.MustCompile(`^\p{Sc}? *(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12}) *\p{Sc}?(?: */ *(?:h|hr|hour))?$`)

// parsePrices reads a list such as "H100=2.50,other=1".
func parsePrices(text string) (prices, error) {
	const example = "write the price of a GPU-hour with a decimal point, as in --price H100=2.50,T4=0.35,other=1"
	var all prices
	seen := map[string]bool{}
	for entry := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		name, amount, _ := strings.Cut(entry, "=")
		name = strings.TrimSpace(name)
		words := strings.Join(slices.Sorted(slices.Values(gpu.Words(name))), " ")
		number := priceText.FindStringSubmatch(strings.TrimSpace(amount))
		switch {
		case words == "" || number == nil:
			return nil, fmt.Errorf("--price: %.64q is not MODEL=PRICE; %s", entry, example)
		case seen[words]:
			return nil, fmt.Errorf("--price names %.64q twice; give it one price", name)
		case len(all) == maxPrices:
			return nil, fmt.Errorf("--price has more than %d prices; the key other gives the remaining models one", maxPrices)
		}
		seen[words] = true
		perHour, _ := strconv.ParseFloat(number[1], 64) // The pattern has checked it.
		all = append(all, price{gpu.Key{Name: name}, perHour})
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("--price is empty; %s", example)
	}
	slices.SortStableFunc(all, func(a, b price) int { return specificity(b.key) - specificity(a.key) })
	return all, nil
}

// specificity puts a pattern of more words before one of fewer, then `other`, and then `any`.
func specificity(key gpu.Key) int {
	switch {
	case key.IsAny():
		return -2
	case !key.IsPattern():
		return -1
	}
	return len(slices.DeleteFunc(gpu.Words(key.Name), func(word string) bool { return gpu.Matches(word, "") }))
}

// matches differs from a quota's rule in one case. A quota counts an unknown model against every key, which is no ground for a bill.
func (p price) matches(model string) bool {
	return !p.key.IsPattern() || gpu.Matches(p.key.Name, model)
}

// of returns the price of a record's model. GPUs that were of one of several models have a price only if all of those have the same.
func (all prices) of(models string) (perHour float64, known bool) {
	for _, model := range gpu.ModelSet(models).Names() {
		i := slices.IndexFunc(all, func(p price) bool { return p.matches(model) })
		if i < 0 || known && all[i].perHour != perHour {
			return 0, false
		}
		perHour, known = all[i].perHour, true
	}
	return perHour, known
}

// unused returns the patterns that match none of these models.
func (all prices) unused(models []string) (keys []string) {
	for _, p := range all {
		if p.key.IsPattern() && !slices.ContainsFunc(models, func(set string) bool { return slices.ContainsFunc(gpu.ModelSet(set).Names(), p.matches) }) {
			keys = append(keys, p.key.Name)
		}
	}
	return keys
}
