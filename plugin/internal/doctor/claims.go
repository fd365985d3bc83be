package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/dra"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/internal/pricing"
	"quotient.dev/quotient/plugin/internal/cmdutil"
	"quotient.dev/quotient/plugin/view"
)

const (
	podWebhook   = "validate-pod.quotient.dev"
	claimWebhook = "validate-claim.quotient.dev"
	// nvidiaDriver publishes only GPUs.
	nvidiaDriver = "gpu.nvidia.com"
)

// draFacts is what a cluster has of Dynamic Resource Allocation.
type draFacts struct {
	// unserved is true if the cluster lacks resource.k8s.io/v1. otherVersion is then the version of that API which it has, if any.
	unserved     bool
	otherVersion string
	classes      seen[resourcev1.DeviceClassList]
	slices       seen[resourcev1.ResourceSliceList]
	claims       seen[resourcev1.ResourceClaimList]
}

func readDRA(r *reader, home string) (f draFacts) {
	f.classes.forbidden = r.try(func() error {
		err := r.List(r.ctx, &f.classes.value)
		f.unserved = view.Classes.Unserved(err)
		return err
	})
	if !f.unserved {
		f.slices.forbidden = r.list(&f.slices.value)
		f.claims.forbidden, f.claims.onlyHome = r.listWidest(&f.claims.value, home)
		return f
	}
	mapping, err := r.RESTMapper().RESTMapping(resourcev1.SchemeGroupVersion.WithKind("ResourceClaim").GroupKind())
	if err == nil {
		f.otherVersion = mapping.GroupVersionKind.Version
	} else if !meta.IsNoMatchError(err) {
		r.try(func() error { return err })
	}
	return f
}

// conditionsOf returns the match conditions of an installed webhook as one text. It is empty if the webhook is missing or hidden.
func (e examination) conditionsOf(name string) string {
	var expressions []string
	if i := slices.IndexFunc(e.webhooks.value, func(h hook) bool { return h.Name == name }); i >= 0 {
		for _, condition := range e.webhooks.value[i].MatchConditions {
			expressions = append(expressions, condition.Expression)
		}
	}
	return strings.Join(expressions, "\n")
}

// pricingConfig returns the default settings, with the classes that the claims' webhook is registered for if it can be read.
func (e examination) pricingConfig() (config pricing.Config, registered bool) {
	config = cmdutil.DefaultPricing()
	classes, registered := manifests.InstalledClasses(e.conditionsOf(claimWebhook))
	if registered {
		config.DeviceClasses = classes
	}
	return config, registered
}

func (e examination) inventory() *pricing.Inventory {
	config, _ := e.pricingConfig()
	return pricing.NewInventoryWithDevices(config, e.nodes.value.Items, e.gpuNodes.value.Items, config.Devices(e.dra.classes.value.Items, e.dra.slices.value.Items))
}

// checkClaims finds the GPUs that DRA hands out uncharged, and those that are charged by a guess.
func (e examination) checkClaims(c *check) {
	if e.dra.unserved {
		c.Summary = "the cluster has no Dynamic Resource Allocation"
		if e.dra.otherVersion != "" {
			c.found(claimAPITooOld, resourcev1.GroupName+"/"+e.dra.otherVersion, "")
		}
		return
	}
	if !visible(c, e.dra.classes, "DeviceClasses") || !visible(c, e.dra.slices, "ResourceSlices") {
		return
	}
	c.Summary = "DRA publishes no device"
	if len(e.dra.slices.value.Items) == 0 && len(e.dra.claims.value.Items) == 0 {
		return
	}
	config, registered := e.pricingConfig()
	if registered {
		e.checkClasses(c, config)
	} else {
		c.skip("the registration of %s says which classes are charged, and it cannot be read", claimWebhook)
	}

	inventory := e.inventory()
	for _, product := range inventory.UnknownProducts() {
		c.found(deviceGuessed, fmt.Sprintf("productName %q", product), "")
	}
	var charged int
	if visible(c, e.dra.claims, "ResourceClaims") {
		for i := range e.dra.claims.value.Items {
			claim := &e.dra.claims.value.Items[i]
			charge := inventory.ChargeClaim(claim)
			charged += int(charge.Current.Total.Workers)
			if charge.Problem != nil && !errors.Is(charge.Problem, pricing.ErrUnknownProduct) && e.hasQuota(claim.Namespace) {
				c.found(claimGuessed, claim.Namespace+"/"+claim.Name, charge.Problem.Error())
			}
		}
	}
	c.Summary = fmt.Sprintf("every class of GPUs is charged, and every model is known; %s for GPUs", english.Plural(charged, "claim", ""))
}

// checkClasses finds the classes, and their extended resources, through which a pod gets a GPU that no webhook sees.
func (e examination) checkClasses(c *check, config pricing.Config) {
	classes, gpus := e.dra.classes.value.Items, e.slicesOfGPUs(config)
	for i := range classes {
		class := &classes[i]
		resource := ptr.Deref(class.Spec.ExtendedResourceName, "")
		if !slices.Contains(config.DeviceClasses, class.Name) {
			if kinds := dra.NewDevices([]string{class.Name}, classes[i:i+1], gpus, nil).Kinds(); len(kinds) > 0 {
				c.found(classNotCharged, class.Name, strings.TrimSpace("it selects GPUs "+describeProduct(kinds[0])))
			}
		} else if resource != "" && !dialect.IsResource(resource) && !strings.Contains(e.conditionsOf(podWebhook), "'"+resource+"'") {
			c.found(resourceNotCharged, class.Name, "its extendedResourceName is "+resource)
		}
	}
}

func describeProduct(k *dra.Kind) string {
	if k.Product == "" {
		return ""
	}
	return "such as " + k.Product
}

// slicesOfGPUs returns the ResourceSlices of NVIDIA's driver, and of any driver from which a charged class selects devices.
func (e examination) slicesOfGPUs(config pricing.Config) []resourcev1.ResourceSlice {
	byDriver := map[string][]resourcev1.ResourceSlice{}
	for i := range e.dra.slices.value.Items {
		slice := &e.dra.slices.value.Items[i]
		byDriver[slice.Spec.Driver] = append(byDriver[slice.Spec.Driver], *slice)
	}
	var gpus []resourcev1.ResourceSlice
	for driver, published := range byDriver {
		if driver == nvidiaDriver || len(config.Devices(e.dra.classes.value.Items, published).Kinds()) > 0 {
			gpus = append(gpus, published...)
		}
	}
	return gpus
}
