package integration

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/test/objects"
)

// addDriver publishes a DeviceClass and two devices of a DRA driver on one of the team's nodes.
func (tm *team) addDriver(driver, node string, extendedResource *string) {
	tm.t.Helper()
	class := &resourcev1.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: resourcev1.DeviceClassSpec{
		Selectors:            []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: "device.driver == '" + driver + "'"}}},
		ExtendedResourceName: extendedResource,
	}}
	slice := &resourcev1.ResourceSlice{ObjectMeta: metav1.ObjectMeta{Name: driver}, Spec: resourcev1.ResourceSliceSpec{
		Driver: driver, NodeName: new(tm.nodeName(node)), Pool: resourcev1.ResourcePool{Name: node, ResourceSliceCount: 1},
		Devices: []resourcev1.Device{{Name: "first"}, {Name: "second"}},
	}}
	for _, object := range []client.Object{class, slice} {
		err := admin.Create(tm.ctx, object)
		if meta.IsNoMatchError(err) {
			tm.t.Skip("this Kubernetes has no resource.k8s.io/v1, and so no DeviceClass that backs a resource")
		}
		must(tm.t, err)
		tm.t.Cleanup(func() { must(tm.t, client.IgnoreNotFound(admin.Delete(context.Background(), object))) })
	}
}

// A DeviceClass is for the whole cluster, so this test runs alone.
func TestADeviceClassThatBacksTheGPUResourceLeavesManagedPodsAlone(t *testing.T) {
	tm := newTeam(t)
	tm.addDriver("gpu.nvidia.com", "n1", new("nvidia.com/gpu"))
	tm.addDriver("nic.example.com", "n1", nil)
	nic := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Name: "nic"}, Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{
		Requests: []resourcev1.DeviceRequest{{Name: "nic", Exactly: &resourcev1.ExactDeviceRequest{DeviceClassName: "nic.example.com"}}},
	}}}
	must(t, tm.Create(tm.ctx, nic))
	withNIC := func(pod *corev1.Pod) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "nic", ResourceClaimName: &nic.Name}}
	}

	// The first pod needs the later class, so kube-scheduler has seen both once it runs.
	for _, pod := range []*corev1.Pod{
		tm.pod("with-nic", objects.Limits("nvidia.com/gpu", "1"), objects.VRAM("4Gi"), withNIC),
		tm.pod("hami", objects.Limits("nvidia.com/gpu", "1", "nvidia.com/gpumem", "4096")),
	} {
		must(t, tm.Create(tm.ctx, pod))
		pod = tm.awaitRunning(pod)
		must(t, contains(asJSON(pod.Spec.Containers[0].Resources.Limits), `"nvidia.com/gpu":"1"`))
		if status := pod.Status.ExtendedResourceClaimStatus; status != nil {
			t.Errorf("pod %s has a whole card through DRA: %s", pod.Name, asJSON(status))
		}
	}
	tm.awaitCardUse("n1", "8Gi")
	var claims resourcev1.ResourceClaimList
	must(t, tm.List(tm.ctx, &claims))
	if len(claims.Items) != 1 || claims.Items[0].Status.Allocation == nil {
		t.Errorf("want only the claim for the NIC, and that allocated: %s", asJSON(claims.Items))
	}
}
