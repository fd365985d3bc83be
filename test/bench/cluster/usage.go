package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

const busyNamespaces, usersEach = 1000, 5

// usage measures what the counting of GPU-hours costs. The baseline is a controller that may not read the records, and so counts nothing.
func usage(ctx context.Context, t *table) {
	r := start(ctx, 100, 1)
	defer r.close()
	pod := func(namespace, user int) error {
		return r.create(nameOf(namespace), objects.Pod(fmt.Sprint("p-", user), objects.VRAM("1Gi"), objects.Labelled(v1alpha1.AnnotationUser, fmt.Sprint("user-", user))))
	}
	check(together(clients, busyNamespaces, func(i int) error { return r.addNamespace(nameOf(i), false) }))
	check(together(clients, busyNamespaces*usersEach, func(i int) error { return pod(i%busyNamespaces, i/busyNamespaces) }))
	check(together(clients, busyNamespaces, func(i int) error { return r.addQuota(nameOf(i), "total: {hours: {gpus: {any: 1000}}}") }))

	// busy restarts the controller, and has a pod of another namespace end ten times a second. It returns the records' writes a second.
	busy := func(user int) float64 {
		check(r.Suspend(leader)(ctx))
		time.Sleep(30 * time.Second)
		before, began := r.writes()["gpuusages"], time.Now()
		for i := range busyNamespaces / 2 {
			time.Sleep(time.Until(began.Add(time.Duration(i) * 100 * time.Millisecond)))
			check(r.typed.CoreV1().Pods(nameOf(i)).Delete(ctx, fmt.Sprint("p-", user), metav1.DeleteOptions{}))
		}
		return (r.writes()["gpuusages"] - before) / time.Since(began).Seconds()
	}
	recordWrites := busy(0)
	counting := r.peakMiB(leader)
	r.profile("usage", leader, "heap?gc=1")

	var role rbacv1.ClusterRole
	check(r.api.Get(ctx, client.ObjectKey{Name: "quotient-controller"}, &role))
	for i := range role.Rules {
		if j := slices.Index(role.Rules[i].Resources, "gpuusages"); j >= 0 {
			role.Rules[i].Resources[j] = "nothing"
		}
	}
	check(r.api.Update(ctx, &role))
	busy(1)
	r.profile("no-usage", leader, "heap?gc=1")

	t.row("Records written a second for 1,000 busy namespaces", samples{recordWrites}, nil, atMost(4))
	t.row("The controller's peak MiB with them, against one that counts no hours", samples{counting}, samples{r.peakMiB(leader)}, target{})
	t.row("  The difference", samples{counting - r.peakMiB(leader)}, nil, atMost(20))
}
