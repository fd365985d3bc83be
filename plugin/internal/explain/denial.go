package explain

import (
	"regexp"
	"slices"
	"strings"

	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/internal/reason"
)

var (
	denialPatterns = []pattern{
		when(`failed calling webhook "[a-z-]+\.quotient\.dev"`, reason.WebhookDown),
		when(`quotient\.dev" denied the request: the pod is not as Quotient's mutating webhook leaves it`, reason.AlteredAfterMutation),
		when(`quotient\.dev" denied the request: .*; try again$`, reason.TryAgain),
		when(`quotient\.dev" denied the request: spec\.schedulerName`, reason.ForeignScheduler),
		when(`quotient\.dev" denied the request`, reason.MalformedRequest),
		when(`is forbidden: (exceeded|failed|insufficient) quota|status unknown for quota`, reason.ResourceQuota),
		when(`^namespaces "[^"]*" not found`, reason.NamespaceMissing),
		when(` is invalid|cannot be handled as|strict decoding error|field not declared in schema`, reason.InvalidObject),
	}
	// wrapping is what controllers and the API server put before the reason.
	wrapping   = regexp.MustCompile(`^.*?admission webhook "[a-z-]+\.quotient\.dev" denied the request: |^(\(combined from similar events\): )?Error creating: `)
	quotaPart  = regexp.MustCompile(`exceeded quota: ([^,]+), |([a-zA-Z.]+): asked (\S+), used (\S+), reserved (\S+), allowed ([0-9.]*[0-9][a-zA-Z]*)`)
	pricedPart = regexp.MustCompile(`is priced on (.+)$`)
)

// denialCauses reads a refusal, as a dry run, an event or a condition gives it. A quota is to be raised for this many pods.
func denialCauses(message string, pods int64) []cause {
	c := classify(denialPatterns, message, reason.OtherDenial)
	c.Message = wrapping.ReplaceAllString(message, "")
	if c.Reason != reason.MalformedRequest || !strings.HasPrefix(c.Message, "exceeded quota: ") {
		return []cause{c}
	}
	var causes []cause
	var quota string
	for _, part := range quotaPart.FindAllStringSubmatch(c.Message, -1) {
		if part[1] != "" {
			quota = part[1]
		} else if i := slices.IndexFunc(caps, func(k capKind) bool { return k.name == part[2] }); i >= 0 {
			k := &caps[i]
			b := breach{k, quota, k.read(part[3], true), k.read(part[4], true), k.read(part[5], true), k.read(part[6], false)}
			// The amounts are rounded, and the server's verdict is not.
			if !strings.Contains(c.Message, "Unresolvable") {
				b.asked = min(b.asked, b.allowed)
			} else if b.asked == b.allowed && b.used == 0 && b.reserved == 0 {
				b.asked = gpu.Sum(b.asked, gpu.GiB/100)
			}
			found := b.cause(pods)
			found.Message = "quota " + quota + ", " + part[0]
			causes = append(causes, found)
		}
	}
	if causes == nil { // A cap of a later release.
		return []cause{{Reason: reason.QuotaExceeded, Message: c.Message, Quota: quota}}
	}
	return causes
}

// read undoes describe. With up it returns the most that a rounded amount can stand for, so that advice errs on the safe side.
func (k *capKind) read(text string, up bool) int64 {
	q, _ := gpu.ParseQuantity(text) // What is no amount counts as 0.
	if k.dimension == nil {
		return gpu.Scaled(q, 0)
	}
	v := k.dimension.Value(q)
	if up && strings.Contains(text, ".") && strings.HasSuffix(text, "Gi") {
		v = gpu.Sum(v, gpu.GiB/100)
	}
	return v
}

// modelsIn returns the models that a refusal says the pod was priced on.
func modelsIn(message string) []string {
	if found := pricedPart.FindStringSubmatch(message); found != nil {
		return strings.Split(found[1], ", ")
	}
	return nil
}
