package doctor

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"

	"github.com/dustin/go-humanize/english"
)

// expiryNotice is how long before its expiry a CA gets a warning, or the last quarter of its life if that is shorter. Issuers renew
// earlier.
const expiryNotice = 30 * 24 * time.Hour

// registered reports whether any webhook is known to be registered. If not, it notes why on the check.
func (e examination) registered(c *check) bool {
	if visible(c, e.webhooks, "webhook configurations") && len(e.webhooks.value) == 0 {
		c.skip("it needs the webhooks' registrations")
	}
	return len(e.webhooks.value) > 0
}

func (e examination) checkService(c *check) {
	if !e.registered(c) {
		return
	}
	var healthy []string
	for i := range e.services {
		s := &e.services[i]
		if !visible(c, s.object, "Services in "+s.key.Namespace) {
			continue
		}
		ready := 0
		for _, slice := range s.slices.value.Items {
			for _, endpoint := range slice.Endpoints {
				if ptr.Deref(endpoint.Conditions.Ready, true) {
					ready++
				}
			}
		}
		switch {
		case s.object.value.Name == "":
			c.found(serviceMissing, s.key.String(), "")
		case s.object.value.Spec.Type == corev1.ServiceTypeExternalName:
			healthy = append(healthy, s.key.String()+" is an external name")
		case !visible(c, s.slices, "EndpointSlices in "+s.key.Namespace):
		case ready > 0:
			healthy = append(healthy, s.key.String()+" has "+english.Plural(ready, "ready endpoint", ""))
		case e.has(controllerDown):
			c.skip("it needs a controller")
		default:
			c.found(serviceWithoutEndpoints, s.key.String(), "")
		}
	}
	c.Summary = strings.Join(healthy, "; ")
	if len(e.services) == 0 {
		c.Summary = "none is needed: the webhooks are registered by URL"
	}
}

func (e examination) checkCertificates(c *check) {
	var ends []time.Time
	if e.registered(c) {
		for i := range e.webhooks.value {
			ends = append(ends, e.checkBundle(c, &e.webhooks.value[i]))
		}
	}
	if c.Status == fault { // With a bad bundle the API server rejects every certificate.
		return
	}
	for _, p := range e.probes {
		if p.outcome == untrusted {
			c.found(certificateRejected, p.failed, p.cause)
			return
		}
	}
	if !slices.ContainsFunc(e.probes, func(p *probe) bool { return p.outcome == passed && p.webhook }) {
		c.skip("no webhook answered a dry run, which would show that its certificate is accepted")
	} else if len(ends) > 0 {
		c.Summary = "the API server trusts the webhooks, and their CA lasts until " + slices.MinFunc(ends, time.Time.Compare).UTC().Format(time.DateOnly)
	}
}

// checkBundle returns the end of a webhook's longest-lived CA. A bundle keeps the old one for a while after a rotation.
func (e examination) checkBundle(c *check, h *hook) time.Time {
	if len(h.ClientConfig.CABundle) == 0 {
		c.found(caBundleMissing, h.Name, "")
		return time.Time{}
	}
	all, err := cert.ParseCertsPEM(h.ClientConfig.CABundle)
	if err != nil {
		c.found(caBundleInvalid, h.Name, err.Error())
		return time.Time{}
	}
	last := slices.MaxFunc(all, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	from, until := last.NotBefore.UTC().Format(time.RFC3339), last.NotAfter.UTC().Format(time.RFC3339)
	switch {
	case !slices.ContainsFunc(all, func(ca *x509.Certificate) bool { return !e.now.Before(ca.NotBefore) && e.now.Before(ca.NotAfter) }):
		c.found(caExpired, h.Name, fmt.Sprintf("the latest holds from %s until %s", from, until))
	case last.NotAfter.Sub(e.now) < min(expiryNotice, last.NotAfter.Sub(last.NotBefore)/4):
		c.found(caExpiring, h.Name, "it ends at "+until)
	}
	return last.NotAfter
}
