package integration

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/manifests"
	"quotient.dev/quotient/test/objects"
)

func TestAnObserverCanOnlyMarkItsOwnGPUNodeObserved(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	tm.addManagedNode("seen", 1, objects.Card)
	own := tm.nodeName("seen")
	write := func(as string, observed bool) error {
		config := cluster.Config()
		config.Impersonate.UserName = manifests.ObserverUser(v1alpha1.DefaultNamespace)
		config.Impersonate.Extra = map[string][]string{manifests.NodeNameExtra: {as}}
		c, err := client.New(config, client.Options{Scheme: scheme, Mapper: admin.RESTMapper(), DryRun: new(true)})
		must(t, err)
		var stored v1alpha1.GPUNode
		must(t, admin.Get(tm.ctx, client.ObjectKey{Name: own}, &stored))
		stored.Status.Observed = observed
		return c.Status().Update(tm.ctx, &stored)
	}
	eventually(t, func() error { return write(own, true) })
	eventually(t, func() error { return forbidden(write(own, false), "marked as observed") })
	eventually(t, func() error { return forbidden(write("another", true), "its own node's GPUNode") })

	wantRights(t, "quotient-observer", map[*authorizationv1.ResourceAttributes]bool{
		{Verb: "patch", Resource: "nodes", Subresource: "status"}: false,
		{Verb: "patch", Resource: "pods", Subresource: "status"}:  false,
	})
}
