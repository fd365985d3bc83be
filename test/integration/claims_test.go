package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/internal/workload"
	"quotient.dev/quotient/test/objects"
)

// draCluster is nodes whose GPUs NVIDIA's DRA driver would publish. The teams of one test share them, since a price depends on all devices.
type draCluster struct{ nodes *team }

// newDRACluster has the nodes t4, h100 and a10 with whole cards, mig with instances of an H100, and l4 with a card that can be shared.
func newDRACluster(t *testing.T) draCluster {
	t.Helper()
	c := draCluster{newBareTeam(t)}
	name := c.nodes.nodeName
	published := []client.Object{
		objects.GPUSlice(name("t4"), 16, objects.Model("T4")), objects.GPUSlice(name("h100"), 4, objects.Model("H100")), objects.GPUSlice(name("a10"), 3, objects.Model("A10")),
		objects.Slice(name("mig"), objects.MIGDevice(name("mig"), 0, 0, objects.Model("H100"), "1g.10gb")),
		objects.Slice(name("l4"), objects.SharedGPUDevice(name("l4"), 0, objects.Model("L4=121/24Gi"), nil)),
	}
	for _, class := range objects.DeviceClasses() {
		published = append(published, &class)
	}
	for _, object := range published {
		err := admin.Create(t.Context(), object)
		if meta.IsNoMatchError(err) {
			t.Skip("this Kubernetes has no resource.k8s.io/v1")
		}
		must(t, err)
		t.Cleanup(func() { must(t, admin.Delete(context.Background(), object)) })
	}
	for _, node := range []string{"t4", "h100", "a10", "mig", "l4"} {
		c.nodes.addNode(objects.Node(name(node)), nil)
	}
	t.Cleanup(func() { deleteAllClaims(t) }) // That runs while the nodes can still stop their pods.
	c.nodes.addQuota(objects.Quota("q", "total: {gpus: {any: 0}}"))
	onEveryReplica(t, func() error { // The last class was published last.
		err := c.nodes.Create(t.Context(), objects.Claim("probe", objects.Exactly(objects.VFIOClass, 1), objects.Exactly(objects.MIGClass, 1)), client.DryRunAll)
		return forbidden(err, "no device of its DeviceClass is published", "asked 1.")
	})
	return c
}

// deleteAllClaims does not wait for the teams' namespaces to go, since a later test would find claims whose devices have gone.
func deleteAllClaims(t *testing.T) {
	ctx := context.Background()
	eventually(t, func() error {
		var claims resourcev1.ResourceClaimList
		must(t, admin.List(ctx, &claims))
		namespaces := sets.New[string]()
		for i := range claims.Items {
			namespaces.Insert(claims.Items[i].Namespace)
		}
		for namespace := range namespaces {
			must(t, admin.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(namespace)))
			must(t, admin.DeleteAllOf(ctx, &resourcev1.ResourceClaim{}, client.InNamespace(namespace)))
		}
		if len(namespaces) > 0 {
			return fmt.Errorf("claims are left in %v", sets.List(namespaces))
		}
		return nil
	})
}

// pod returns a pod for one of the nodes.
func (c draCluster) pod(name, node string, options ...objects.PodOption) *corev1.Pod {
	pod := objects.Pod(name, options...)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: c.nodes.nodeName(node)}
	return pod
}

func usesClaim(name string) objects.PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: "gpu", ResourceClaimName: &name})
	}
}

func usesTemplate(name string) objects.PodOption {
	return func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: "gpu", ResourceClaimTemplateName: &name})
	}
}

func gpusOf(model string, count int64) resourcev1.DeviceRequest {
	return objects.Exactly(objects.GPUClass, count, objects.AttributeIs("productName", objects.Model(model).Name))
}

func (tm *team) create(all ...client.Object) {
	tm.t.Helper()
	for _, object := range all {
		must(tm.t, tm.Create(tm.ctx, object))
	}
}

func (tm *team) resourceClaims() []resourcev1.ResourceClaim {
	tm.t.Helper()
	var list resourcev1.ResourceClaimList
	must(tm.t, tm.List(tm.ctx, &list))
	return list.Items
}

// editor returns a client that has the role edit in the team's namespace.
func (tm *team) editor() client.Client {
	tm.t.Helper()
	tm.create(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "edit"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "edit"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: tm.name}},
	})
	config := cluster.Config()
	config.Impersonate.UserName = tm.name
	c, err := client.New(config, client.Options{Scheme: scheme, Mapper: admin.RESTMapper()})
	must(tm.t, err)
	c = client.NewNamespacedClient(c, tm.name)
	eventually(tm.t, func() error { return c.List(tm.ctx, &corev1.PodList{}) })
	return c
}

// DeviceClasses are for the whole cluster, so only this test's own parts run beside each other.
func TestResourceClaims(t *testing.T) {
	c := newDRACluster(t)
	t.Run("of other classes do not wait for Quotient", c.otherClasses)
	for name, test := range map[string]func(*testing.T){
		"that race into room for ten are admitted ten times":       c.race,
		"are shown by top as far as each user's rights allow":      c.shownByTop,
		"stay charged while their pods' containers would run on":   c.forced,
		"are charged by every route":                               c.routes,
		"that are shared are charged once, and checked each time":  c.shared,
		"of the scheduler are skipped, and cannot be forged":       c.extendedResource,
		"that were refused are made in the order of the queue":     c.queued,
		"from before a quota count, and Warn only warns":           c.earlier,
		"that something else refuses again and again reserve once": c.retried,
		"count in hours under their pods' users":                   c.hours,
		"that were refused are explained":                          c.explained,
		"that race in five namespaces fill a guarantee exactly":    c.inATeam,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func (c draCluster) otherClasses(t *testing.T) {
	tm := newBareTeam(t)
	tm.addQuota(objects.Quota("q", "total: {gpus: {any: 0}}"))
	c.nodes.addDriver("fpga.example.com", "t4", nil)
	other := objects.Exactly("fpga.example.com", 1)
	ignored := newBareTeam(t, v1alpha1.LabelIgnore, "true")
	whileDown(t, controllers, func() {
		pod := c.pod("p", "t4", usesTemplate("fpga"))
		tm.create(objects.ClaimTemplate("fpga", other), pod)
		tm.awaitRunning(pod)
		ignored.create(objects.Claim("gpu", gpusOf("T4", 1)))
		err := tm.Create(tm.ctx, objects.Claim("gpu", objects.FirstAvailable(other, gpusOf("T4", 1))))
		must(t, contains(fmt.Sprint(err), `failed calling webhook "validate-claim.quotient.dev"`))
	})
}

func (draCluster) race(t *testing.T) {
	tm := newBareTeam(t)
	tm.addQuota(objects.Quota("q", "total: {gpus: {T4: 10}}"))
	create := func(i int) error { return tm.Create(tm.ctx, objects.Claim(fmt.Sprint("c-", i), gpusOf("T4", 1))) }
	onEveryReplica(t, func() error {
		return forbidden(tm.Create(tm.ctx, objects.Claim("large", gpusOf("T4", 11)), client.DryRunAll), "the claim alone is over a cap", "[reason QuotaUnresolvable]")
	})
	for _, err := range concurrently(200, 200, create) {
		if err != nil {
			must(t, forbidden(err, "total.max.gpus.T4", "[reason QuotaExceeded]"))
		}
	}
	if claims := tm.resourceClaims(); len(claims) != 10 {
		t.Errorf("%d claims were admitted, want 10", len(claims))
	}
	tm.awaitGPUsUsed(`{"Tesla T4":"10"}`)
	tm.awaitUsed("", "", 10)
}

func (c draCluster) routes(t *testing.T) {
	monitor := gpusOf("T4", 1)
	monitor.Exactly.AdminAccess = new(true)
	for name, route := range map[string]struct {
		request resourcev1.DeviceRequest
		// The pod goes to node, where the claim costs held. Until then it counts asked against the cap on any GPU.
		node, asked, held string
	}{
		"a template":          {objects.Exactly(objects.GPUClass, 2), "t4", "2", `{"Tesla T4":"2"}`},
		"All":                 {objects.AllDevices(objects.GPUClass, objects.AttributeIs("productName", "NVIDIA A10")), "a10", "3", `{"NVIDIA A10":"3"}`},
		"firstAvailable":      {objects.FirstAvailable(gpusOf("H100", 3), gpusOf("T4", 1)), "t4", "3", `{"Tesla T4":"1"}`},
		"adminAccess":         {monitor, "t4", "1", `{"Tesla T4":"1"}`},
		"MIG":                 {objects.Exactly(objects.MIGClass, 1), "mig", "0.142", `{"NVIDIA H100 80GB HBM3":"142m"}`},
		"consumable capacity": {objects.Consuming(objects.Exactly(objects.GPUClass, 1, objects.AttributeIs("productName", "L4")), "memory", "6Gi"), "l4", "0.25", `{"NVIDIA L4":"250m"}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tm := newBareTeam(t, resourcev1.DRAAdminNamespaceLabelKey, "true")
			template := objects.ClaimTemplate("gpu", *route.request.DeepCopy())
			tm.create(template)
			if asked := route.request.Exactly; asked != nil && asked.Capacity != nil && template.Spec.Spec.Devices.Requests[0].Exactly.Capacity == nil {
				t.Skip("this Kubernetes has no consumable capacity")
			}
			tm.addQuota(objects.Quota("q", "total: {gpus: {any: 0}}"))
			onEveryReplica(t, func() error {
				return forbidden(tm.Create(tm.ctx, objects.Claim("by-hand", route.request), client.DryRunAll), "total.max.gpus.any: asked "+route.asked+",")
			})
			pod := c.pod("p", route.node, usesTemplate("gpu"))
			tm.create(pod)
			tm.awaitEvent("FailedResourceClaimCreation", "exceeded quota: q", "[reason QuotaUnresolvable]")

			must(t, tm.Patch(tm.ctx, tm.quota("q"), merge(`{"spec":{"total":{"gpus":{"any":%q}}}}`, route.asked)))
			tm.awaitRunning(pod)
			tm.awaitGPUsUsed(route.held)
			must(t, tm.Delete(tm.ctx, pod))
			tm.awaitUsed("0", "0", 0)
		})
	}
}

func (c draCluster) shared(t *testing.T) {
	tm := newBareTeam(t)
	tm.addQuota(objects.Quota("q", "total: {gpus: {H100: 1, T4: 4}}"))
	shared := objects.Claim("shared", objects.Exactly(objects.GPUClass, 1))
	a, b := c.pod("a", "t4", usesClaim("shared")), c.pod("b", "t4", usesClaim("shared"))
	tm.create(shared, a, b)
	tm.awaitRunning(a)
	tm.awaitRunning(b)
	tm.awaitGPUsUsed(`{"Tesla T4":"1"}`)
	must(t, forbidden(tm.editor().Patch(tm.ctx, shared, merge(`{"metadata":{"finalizers":null}}`)), "cannot be removed while the claim holds a GPU"))

	// Another claim takes the H100 that this one no longer counts on.
	onH100 := c.pod("h100", "h100", usesClaim("h100"))
	tm.create(objects.Claim("h100", gpusOf("H100", 1)), onH100)
	tm.awaitRunning(onH100)
	must(t, forbidden(tm.Create(tm.ctx, objects.Claim("any", objects.Exactly(objects.GPUClass, 1))),
		"total.max.gpus.H100", `There is room for a claim whose requests have the selector device.attributes["gpu.nvidia.com"].productName == `))
	must(t, tm.Delete(tm.ctx, a))
	must(t, tm.Delete(tm.ctx, b))
	eventually(t, func() error { return contains(asJSON(tm.quota("q").Status.Used), ` or Tesla T4":"1"`) })

	second := c.pod("second", "h100", usesClaim("shared"))
	tm.create(second)
	tm.awaitEvent("FailedScheduling", "total.max.gpus.H100: asked 1, used 1,", "the scheduler chose 1 device of NVIDIA H100")
	must(t, tm.Delete(tm.ctx, second))
	again := c.pod("again", "t4", usesClaim("shared"))
	tm.create(again)
	tm.awaitRunning(again)

	must(t, tm.Delete(tm.ctx, shared)) // Its finalizer keeps it for as long as the pod runs.
	tm.create(objects.Claim("later", gpusOf("T4", 1)))
	tm.awaitGPUsUsed(`{"NVIDIA H100 80GB HBM3":"1","Tesla T4":"2"}`)
	must(t, tm.Delete(tm.ctx, again))
	tm.awaitGPUsUsed(`{"NVIDIA H100 80GB HBM3":"1","Tesla T4":"1"}`)
}

func (c draCluster) extendedResource(t *testing.T) {
	var class resourcev1.DeviceClass
	if must(t, admin.Get(t.Context(), client.ObjectKey{Name: objects.GPUClass}, &class)); class.Spec.ExtendedResourceName == nil {
		t.Skip("this Kubernetes has no extended resources that DRA serves")
	}
	tm := newBareTeam(t, v1alpha1.LabelWholeGPUs, "count")
	tm.addQuota(objects.Quota("q", "total: {gpus: {any: 2}}"))
	own := objects.Claim("own", gpusOf("T4", 1))
	pod := c.pod("p", "t4", objects.Limits("nvidia.com/gpu", "1"))
	tm.create(own, pod)
	eventually(t, func() error {
		must(t, tm.Get(tm.ctx, client.ObjectKeyFromObject(pod), pod))
		return contains(asJSON(pod.Status), `"phase":"Running"`, "extendedResourceClaimStatus")
	})
	tm.awaitUsed("", "", 2)

	const mark = resourcev1.ExtendedResourceClaimAnnotation
	editor := tm.editor()
	forged := objects.Claim("forged", gpusOf("T4", 1))
	forged.Annotations = map[string]string{mark: "true"}
	forged.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))}
	must(t, forbidden(editor.Create(tm.ctx, forged), "only a scheduler may create"))
	must(t, forbidden(tm.Create(tm.ctx, forged), "only a scheduler may create"))
	must(t, forbidden(editor.Patch(tm.ctx, own, merge(`{"metadata":{"annotations":{%q:"true"}}}`, mark)), "cannot be added"))
	made := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: pod.Status.ExtendedResourceClaimStatus.ResourceClaimName}}
	adopt := merge(`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"other","uid":"other","controller":true}]}}`)
	must(t, forbidden(editor.Patch(tm.ctx, made, adopt), "cannot get another owner"))

	template := objects.ClaimTemplate("forged", gpusOf("T4", 1))
	template.Spec.Annotations = forged.Annotations
	tm.create(template, c.pod("from-template", "t4", usesTemplate("forged")))
	tm.awaitEvent("FailedResourceClaimCreation", "only a scheduler may create")

	// A scheduler of another name is known by its rights.
	second := "scheduler-of-" + tm.name
	tm.create(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "scheduler"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:kube-scheduler"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: second}},
	})
	config := cluster.Config()
	config.Impersonate.UserName = second
	scheduler, err := client.New(config, client.Options{Scheme: scheme, Mapper: admin.RESTMapper()})
	must(t, err)
	eventually(t, func() error { return scheduler.Create(tm.ctx, forged, client.DryRunAll) })
}

func (c draCluster) queued(t *testing.T) {
	tm := newTeam(t)
	tm.addQuota(objects.Quota("q", "enforcement: Queue\ntotal: {maxWorkers: 1}"))
	holder := objects.Claim("holder", gpusOf("T4", 1))
	first := c.pod("first", "t4", usesTemplate("gpu"))
	tm.create(holder, objects.ClaimTemplate("gpu", gpusOf("T4", 1)), first)
	awaitHead := func(pod, message string) {
		t.Helper()
		eventually(t, func() error { return contains(asJSON(tm.quota("q").Status.Queued), `"head":"`+pod+`"`, message) })
	}
	awaitHead("first", "The room is held by ResourceClaim holder.")
	gated := tm.admit("gated", objects.VRAM("1Gi"))
	// No webhook stamps a pod that has only claims, so its age has whole seconds.
	time.Sleep(time.Until(workload.QueuedAt(gated).Truncate(time.Second).Add(time.Second)))
	last := c.pod("last", "t4", usesTemplate("gpu"))
	tm.create(last)
	tm.awaitEvent("FailedResourceClaimCreation", "kept for pod first", "the turn of pod last")
	must(t, forbidden(tm.Create(tm.ctx, objects.Claim("by-hand", gpusOf("T4", 1))), reason.RoomKeptForQueue.Tag("")))

	must(t, tm.Delete(tm.ctx, holder))
	tm.awaitRunning(first)
	awaitHead("gated", "ResourceClaim first-gpu-")
	must(t, tm.Delete(tm.ctx, first))
	tm.awaitRunning(gated)
	awaitHead("last", "held by gated")
	must(t, tm.Delete(tm.ctx, gated))
	if woken := tm.awaitRunning(last); !metav1.HasAnnotation(woken.ObjectMeta, v1alpha1.AnnotationRetry) && !metav1.HasAnnotation(first.ObjectMeta, v1alpha1.AnnotationRetry) {
		t.Error("no pod was woken, so both waited out the claim controller's backoff")
	}
}

func (c draCluster) earlier(t *testing.T) {
	tm := newBareTeam(t)
	pod := c.pod("p", "t4", usesClaim("early"))
	tm.create(objects.Claim("early", objects.Exactly(objects.GPUClass, 2)), objects.Claim("unpriced", objects.Exactly(objects.VFIOClass, 1)), pod)
	tm.awaitRunning(pod)
	tm.addQuota(objects.Quota("q", "enforcement: Warn\ntotal: {gpus: {T4: 2}}\nsingle: {maxGPUCount: 1}"))
	tm.awaitGPUsUsed(`{"Tesla T4":"2","unknown":"1"}`)
	tm.awaitEvent(reason.EventUnpricedClaim, "no device of its DeviceClass is published")
	onEveryReplica(t, func() error {
		must(t, tm.Create(tm.ctx, objects.Claim("late", gpusOf("T4", 2)), client.DryRunAll))
		return contains(tm.takeWarnings(), "total.max.gpus.T4", "single.max.", "only warns")
	})
}

func (c draCluster) retried(t *testing.T) {
	tm := newBareTeam(t)
	tm.addQuota(objects.Quota("q", "total: {gpus: {T4: 2}}"))
	none := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "none"}, Spec: corev1.ResourceQuotaSpec{Hard: objects.ResourceList("count/resourceclaims.resource.k8s.io", "0")}}
	tm.create(none)
	eventually(t, func() error {
		return forbidden(tm.Create(tm.ctx, objects.Claim("probe", gpusOf("T4", 1)), client.DryRunAll), "exceeded quota: none")
	})
	tm.create(objects.ClaimTemplate("gpu", gpusOf("T4", 1)), c.pod("p", "t4", usesTemplate("gpu")))
	eventually(t, func() error {
		var ledger v1alpha1.GPULedger
		must(t, admin.Get(tm.ctx, client.ObjectKey{Name: tm.name}, &ledger))
		if tries := len(ledger.Spec.Reservations); tries < 4 {
			return fmt.Errorf("%d tries are reserved", tries)
		}
		return contains(asJSON(tm.quota("q").Status.Reserved), `"Tesla T4":"1"`)
	})
}

func (c draCluster) forced(t *testing.T) {
	tm := newBareTeam(t)
	tm.addQuota(objects.Quota("q", "total: {gpus: {T4: 1}}"))
	slow, ordinary := c.pod("slow", "t4", usesClaim("gpu"), withGrace(daySeconds)), c.pod("ordinary", "t4", usesClaim("gpu"))
	tm.create(objects.Claim("gpu", gpusOf("T4", 1)), slow, ordinary)
	tm.awaitRunning(slow)
	tm.awaitRunning(ordinary)
	tenant := tm.editor()
	eventually(t, func() error {
		return forbidden(tenant.Delete(tm.ctx, slow, client.GracePeriodSeconds(0), client.DryRunAll), "running uncharged")
	})
	must(t, tenant.Delete(tm.ctx, ordinary, client.GracePeriodSeconds(0)))
	must(t, tenant.Delete(tm.ctx, slow, client.GracePeriodSeconds(1)))
}
