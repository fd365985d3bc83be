package simnode

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
	"quotient.dev/quotient/test/objects"
)

const (
	// labelSimulated marks the nodes whose pods Nodes looks after.
	labelSimulated = "sandbox.quotient.dev/simulated"
	// annotationHardware marks the nodes that Register made, and says what it gave them.
	annotationHardware = "sandbox.quotient.dev/hardware"
	// annotationGPUs gives a simulated node an agent, and cards for it to find, as GPUS:MODEL.
	annotationGPUs = "sandbox.quotient.dev/gpus"

	workers = 16
)

func (s Spec) hardware() string { return fmt.Sprintf("%d x %s", s.GPUs, s.Model) }

// Node returns a managed node that gets an agent once it is added.
func (s Spec) Node() *corev1.Node {
	node, _ := objects.ManagedNode(s.Name, 0, s.Model)
	size := s.Model.Capacity
	node.Annotations = map[string]string{
		annotationGPUs: fmt.Sprintf("%d:%s=%s/%s", s.GPUs, s.Model.Name, gpu.TFlops.Format(size[gpu.TFlops]), gpu.VRAM.Format(size[gpu.VRAM])),
	}
	return node
}

// Register makes the cluster's simulated nodes those of specs. Nodes that are there already keep what users have changed.
func Register(ctx context.Context, c client.Client, specs []Spec) error {
	var existing corev1.NodeList
	if err := c.List(ctx, &existing); err != nil {
		return err
	}
	wanted := map[string]string{}
	for _, spec := range specs {
		wanted[spec.Name] = spec.hardware()
	}
	for i := range existing.Items {
		node := &existing.Items[i]
		if hardware, ours := node.Annotations[annotationHardware]; ours && hardware != wanted[node.Name] {
			if err := Remove(ctx, c, node.Name); err != nil {
				return err
			}
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, spec := range specs {
		group.Go(func() error {
			node := spec.Node()
			gpus := node.Annotations[annotationGPUs]
			node.Annotations[annotationHardware] = spec.hardware()
			if err := Add(ctx, c, node, nil); err != nil || node.Annotations[annotationGPUs] != "" {
				return err
			}
			// An earlier release's sandbox had no agents.
			before := node.DeepCopy()
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, annotationGPUs, gpus)
			return c.Patch(ctx, node, client.MergeFrom(before))
		})
	}
	return group.Wait()
}

// Add creates what is missing of a simulated node and, unless that is nil, of a GPUNode that no agent looks after.
func Add(ctx context.Context, c client.Client, node *corev1.Node, gpuNode *v1alpha1.GPUNode) error {
	metav1.SetMetaDataLabel(&node.ObjectMeta, labelSimulated, "true")
	if err := createOrGet(ctx, c, node); err != nil || gpuNode == nil {
		return err
	}
	status := gpuNode.Status.DeepCopy()
	gpuNode.Status = v1alpha1.GPUNodeStatus{}
	gpuNode.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	if err := createOrGet(ctx, c, gpuNode); err != nil || len(gpuNode.Status.GPUs) > 0 {
		return err
	}
	gpuNode.Status = *status
	return c.Status().Update(ctx, gpuNode)
}

// Remove deletes a node and its GPUNode, without waiting for the garbage collector.
func Remove(ctx context.Context, c client.Client, name string) error {
	for _, object := range []client.Object{&corev1.Node{}, &v1alpha1.GPUNode{}} {
		object.SetName(name)
		if err := client.IgnoreNotFound(c.Delete(ctx, object)); err != nil {
			return err
		}
	}
	return nil
}

func createOrGet(ctx context.Context, c client.Client, object client.Object) error {
	err := c.Create(ctx, object)
	if err != nil && client.IgnoreAlreadyExists(err) == nil {
		object.SetAnnotations(nil) // Decoding would add to them.
		return c.Get(ctx, client.ObjectKeyFromObject(object), object)
	}
	return err
}

// Joined returns an error while a healthy simulated node still has the taint that every new node starts with.
func Joined(ctx context.Context, c client.Client) error {
	var nodes corev1.NodeList
	if err := c.List(ctx, &nodes, client.HasLabels{labelSimulated}); err != nil {
		return err
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		if isReady(node) && hasTaint(node, corev1.TaintNodeNotReady) {
			return fmt.Errorf("node %s is still tainted as not ready", node.Name)
		}
	}
	return nil
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}
