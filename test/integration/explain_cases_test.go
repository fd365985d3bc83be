package integration

import (
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/test/objects"
)

func TestExplainNamesMaxUnavailableForARolloutThatWaitsForItself(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"Enforce", "Queue"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			tm := newBareTeam(t)
			tm.addManagedNode("n1", 3, objects.Card)
			boss, editor, viewer := tm.explainers()
			tm.addQuota(objects.Quota("q", "{enforcement: "+mode+", total: {requests: {vram: 50Gi}}}"))
			serve := tm.explainDeployment("serve", 2, objects.VRAM("20Gi"))
			must(t, tm.Create(tm.ctx, serve))
			tm.awaitUsed("", "40Gi", 2)
			must(t, tm.Patch(tm.ctx, serve, merge(`{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":"now"}}}}}`)))

			advice := []string{"maxUnavailable to 1", "Held by:   serve-", "!Wait for other GPU pods", "!Wait: pods leave", "![reason"}
			editor.of("deploy/serve", advice...)
			viewer.of("--all", advice...)
			boss.of("-A", "in "+tm.name+": ", "maxUnavailable to 1", "exit 0")

			// The advice works.
			must(t, tm.Patch(tm.ctx, serve, merge(`{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":1}}}}`)))
			eventually(t, func() error { // After many denials a ReplicaSet waits for minutes before it tries again, unless it changes.
				var sets appsv1.ReplicaSetList
				must(t, tm.List(tm.ctx, &sets))
				for i := range sets.Items {
					must(t, tm.Patch(tm.ctx, &sets.Items[i], merge(`{"metadata":{"annotations":{"poked":"%d"}}}`, time.Now().Unix())))
				}
				must(t, tm.Get(tm.ctx, client.ObjectKeyFromObject(serve), serve))
				if serve.Status.UpdatedReplicas != 2 {
					return fmt.Errorf("%d of 2 replicas are updated", serve.Status.UpdatedReplicas)
				}
				return nil
			})
			viewer.of("deploy/serve", "Running; it has 2 of 2 pods", "!lacks", "!Why:")
		})
	}
}

func TestExplainTellsAFullQueueAndAResizeOverTheQuotaFromOtherDenials(t *testing.T) {
	t.Parallel()
	tm := newTeam(t)
	_, editor, viewer := tm.explainers()
	tm.addQueue("10Gi", "queue: {maxPods: 1}")
	amounts := func(vram string) objects.PodOption {
		return objects.Annotated(v1alpha1.AnnotationVRAMRequest, vram, v1alpha1.AnnotationVRAMLimit, "12Gi")
	}
	tm.awaitRunning(tm.admit("first", amounts("4Gi")))
	tm.awaitQueue()
	tm.awaitRunning(tm.admit("second", objects.VRAM("4Gi")))
	tm.awaitUsed("", "8Gi", 2)
	editor.denies(tm.explainFile(tm.pod("first", amounts("8Gi"))), "QuotaExceeded", "add at most 2Gi", "raise spec.total.requests.vram to 12Gi", "!NameTaken")
	editor.denies(tm.explainFile(tm.pod("first", amounts("11Gi"))), "QuotaUnresolvable")

	job := batchv1.JobSpec{Template: tm.explainDeployment("nightly", 1, objects.VRAM("4Gi")).Spec.Template}
	job.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	nightly := &batchv1.CronJob{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}, Spec: batchv1.CronJobSpec{Schedule: "0 0 29 2 *", JobTemplate: batchv1.JobTemplateSpec{Spec: job}}}
	editor.ofFile(tm.explainFile(nightly.DeepCopy()), ": Admitted", "1 pod would wait in the queue", "exit 0")
	must(t, tm.Create(tm.ctx, nightly))
	viewer.of("cj/nightly", "would wait in the queue", "!denied")

	tm.admit("queued", objects.VRAM("4Gi"))
	tm.awaitQueue("queued")
	for _, e := range []explainer{editor, viewer} {
		e.denies(tm.explainFile(tm.pod("more", objects.VRAM("1Gi"))), "QueueFull", "spec.queue.maxPods")
	}
	misplaced := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "serve", Annotations: map[string]string{v1alpha1.AnnotationVRAMRequest: "1Gi"}}}
	misplaced.Spec = tm.explainDeployment("serve", 1).Spec
	editor.ofFile(tm.explainFile(misplaced), "does nothing there", "no GPU")
}

func TestExplainForecastsTheReplicasThatFitCapsInGPUs(t *testing.T) {
	t.Parallel()
	tm := newMixedTeam(t, true)
	tm.addQuota(objects.Quota("q", mixedCaps))
	clusterAdmin, editor, viewer := tm.explainers()
	d := tm.explainDeployment("serve", 8, objects.Limits("nvidia.com/gpu", "1"))
	file := tm.explainFile(d)
	clusterAdmin.ofFile(file, "Denied; 6 of 8 replicas fit; there is room now on", "exit 1")
	editor.ofFile(file, "Denied; 6 of 8 replicas fit", "exit 1")

	must(t, tm.Create(tm.ctx, d))
	tm.awaitPodsByNode(map[string]int{"h100": 2, "t4": 4})
	clusterAdmin.of("deploy/serve", "it has 6 of 8 pods", "total.max.gpus.T4: asked 1, used 4", "1 of Tesla T4, on node", "HBM3 has no room for it either")
	viewer.of("deploy/serve -o json", `"cap": "total.max.gpus.`)
	editor.ofFile(tm.explainFile(tm.explainDeployment("serve", 6, objects.Limits("nvidia.com/gpu", "1"))), "Admitted; 6 of 6 replicas fit, in place of the 6 pods")
}

func (c draCluster) explained(t *testing.T) {
	tm := newBareTeam(t)
	tm.addQuota(objects.Quota("q", "total: {gpus: {T4: 1}}"))
	clusterAdmin, editor, viewer := tm.explainers()
	tm.create(objects.Claim("idle", gpusOf("T4", 1)), objects.ClaimTemplate("one", gpusOf("T4", 1)), c.pod("next", "t4", usesTemplate("one")))
	for _, e := range []explainer{clusterAdmin, editor, viewer} {
		e.of("--all", "pod/next", "its claim is refused", "total.max.gpus.T4: asked 1", "claim idle", "used by no pod", "!no GPU")
	}
	clusterAdmin.of("claim/idle", "Idle", "it costs 65 TFlops")

	file := tm.explainFile(objects.ClaimTemplate("large", gpusOf("H100", 1)), tm.explainDeployment("serve", 3, usesTemplate("large")), objects.Claim("more", gpusOf("T4", 1)))
	clusterAdmin.ofFile(file, "Admitted; 3 of 3 replicas fit", "resourceclaim/more in "+tm.name+": Denied", "exit 1")
	editor.ofFile(file, "Unverified; 3 of 3 replicas fit", "resourceclaim/more in "+tm.name+": Denied")

	greedy := c.pod("greedy", "a10", usesTemplate("many"))
	tm.create(objects.ClaimTemplate("many", gpusOf("A10", 4)), greedy)
	viewer.of("greedy -o json", `"reason": "NoDeviceForClaim"`)
}
