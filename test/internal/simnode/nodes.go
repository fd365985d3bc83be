package simnode

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/nodeagent/agent"
)

const byNode = "node"

// Agents sample and report more often than real ones do, but no more than 33 times a second between them.
const (
	shortestPace = 2 * time.Second
	pacePerNode  = 30 * time.Millisecond
)

// Nodes stands in for all simulated nodes. They share their watches and a few workers, so that a node costs only its state.
type Nodes struct {
	api kubernetes.Interface
	// asAgent has the agents' rights.
	asAgent                        client.Client
	pods, nodes, ignored, gpuNodes cache.SharedIndexInformer
	queue                          workqueue.TypedRateLimitingInterface[task]
	pace                           time.Duration
	out                            io.Writer
	// agents holds a *nodeAgent by node name, and problems the last error of each node's.
	agents, problems sync.Map
}

// task is a node's name or a pod's key.
type task struct{ node, pod string }

// New makes the nodes of a cluster that has about this many. It tells out of annotations that it cannot read.
func New(admin *rest.Config, count int, out io.Writer) (*Nodes, error) {
	typed := rest.CopyConfig(admin)
	typed.ContentType = runtime.ContentTypeProtobuf
	api, err := kubernetes.NewForConfig(typed)
	if err != nil {
		return nil, err
	}
	names, err := metadata.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	n := &Nodes{
		api: api, out: out, pace: max(shortestPace, time.Duration(count)*pacePerNode),
		pods: coreinformers.NewFilteredPodInformer(api, metav1.NamespaceAll, 0, cache.Indexers{byNode: nodeOf},
			func(o *metav1.ListOptions) { o.FieldSelector = "spec.nodeName!=" }),
		nodes:    coreinformers.NewFilteredNodeInformer(api, 0, nil, func(o *metav1.ListOptions) { o.LabelSelector = labelSimulated }),
		ignored:  coreinformers.NewFilteredNamespaceInformer(api, 0, nil, func(o *metav1.ListOptions) { o.LabelSelector = v1alpha1.LabelIgnore + "=true" }),
		gpuNodes: metadatainformer.NewFilteredMetadataInformer(names, v1alpha1.GroupVersion.WithResource("gpunodes"), metav1.NamespaceAll, 0, nil, nil).Informer(),
		queue:    workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[task](10*time.Millisecond, 2*time.Second)),
	}
	n.asAgent, err = agentClient(admin)
	return n, err
}

// Run lasts until ctx ends. Meanwhile the nodes' pods become Running and go when deleted, and their agents report.
func (n *Nodes) Run(ctx context.Context) error {
	for informer, handler := range map[cache.SharedIndexInformer]cache.ResourceEventHandlerFuncs{
		n.pods:     {AddFunc: n.podChanged, UpdateFunc: func(_, pod any) { n.podChanged(pod) }},
		n.nodes:    {AddFunc: n.nodeAdded, UpdateFunc: n.nodeUpdated, DeleteFunc: n.nodeChanged},
		n.gpuNodes: {DeleteFunc: n.gpuNodeDeleted},
	} {
		if _, err := informer.AddEventHandler(handler); err != nil {
			return err
		}
	}
	var running sync.WaitGroup
	for _, informer := range []cache.SharedIndexInformer{n.pods, n.nodes, n.ignored, n.gpuNodes} {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	if cache.WaitForCacheSync(ctx.Done(), n.pods.HasSynced, n.nodes.HasSynced, n.ignored.HasSynced) {
		for range workers {
			running.Go(func() { n.work(ctx) })
		}
	}
	<-ctx.Done()
	n.queue.ShutDown()
	running.Wait()
	return nil
}

// Published returns an error until the agent of each of these nodes has written its GPUNode, or is staged as dead.
func (n *Nodes) Published(specs []Spec) error {
	for _, spec := range specs {
		if a, node := n.agent(spec.Name), n.node(spec.Name); node == nil || !isDead(node) && (a == nil || !a.published.Load()) {
			problem, _ := n.problems.Load(spec.Name)
			return fmt.Errorf("the agent of node %s has not published its GPUs: %v", spec.Name, problem)
		}
	}
	return nil
}

// Collector returns the metrics of every agent that is not staged as dead.
func (n *Nodes) Collector() prometheus.Collector {
	return agent.NewCollector(func(yield func(*agent.Agent) bool) {
		for _, name := range n.nodes.GetStore().ListKeys() {
			if a, node := n.agent(name), n.node(name); a != nil && node != nil && !isDead(node) && !yield(a.Agent) {
				return
			}
		}
	})
}

func nodeOf(object any) ([]string, error) {
	if pod, ok := object.(*corev1.Pod); ok {
		return []string{pod.Spec.NodeName}, nil
	}
	return nil, nil
}

func keyOf(object any) string {
	key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(object) // It fails only for what is no object.
	return key
}

func stored[T any](informer cache.SharedIndexInformer, key string) *T {
	object, _, _ := informer.GetStore().GetByKey(key) // A store in memory cannot fail.
	typed, _ := object.(*T)
	return typed
}

func (n *Nodes) pod(key string) *corev1.Pod    { return stored[corev1.Pod](n.pods, key) }
func (n *Nodes) node(name string) *corev1.Node { return stored[corev1.Node](n.nodes, name) }

func (n *Nodes) agent(node string) *nodeAgent {
	value, _ := n.agents.Load(node)
	a, _ := value.(*nodeAgent)
	return a
}

func (n *Nodes) podsOn(node string) []*corev1.Pod {
	objects, _ := n.pods.GetIndexer().ByIndex(byNode, node) // It fails only for an unknown index.
	pods := make([]*corev1.Pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*corev1.Pod)
	}
	return pods
}

func (n *Nodes) podChanged(pod any)   { n.queue.Add(task{pod: keyOf(pod)}) }
func (n *Nodes) nodeChanged(node any) { n.queue.Add(task{node: keyOf(node)}) }

func (n *Nodes) nodeAdded(node any) {
	n.nodeChanged(node)
	for _, pod := range n.podsOn(keyOf(node)) {
		n.podChanged(pod)
	}
}

// nodeUpdated has a kubelet that was dead catch up with its pods.
func (n *Nodes) nodeUpdated(old, node any) {
	if kubeletIsDead(old.(*corev1.Node)) {
		n.nodeAdded(node)
	} else {
		n.nodeChanged(node)
	}
}

func (n *Nodes) gpuNodeDeleted(gpuNode any) {
	if a := n.agent(keyOf(gpuNode)); a != nil {
		a.GPUNodeChanged("")
		n.nodeChanged(gpuNode)
	}
}

func (n *Nodes) work(ctx context.Context) {
	for {
		next, stopped := n.queue.Get()
		if stopped {
			return
		}
		var err error
		if next.pod != "" {
			err = client.IgnoreNotFound(n.syncPod(ctx, next.pod))
		} else if err = n.syncNode(ctx, next.node); err != nil {
			n.problems.Store(next.node, err)
		}
		if err != nil {
			n.queue.AddRateLimited(next)
		} else {
			n.queue.Forget(next)
		}
		n.queue.Done(next)
	}
}

func (n *Nodes) syncNode(ctx context.Context, name string) error {
	node := n.node(name)
	if node == nil {
		n.agents.Delete(name)
		return nil
	}
	if err := n.reportReady(ctx, node); err != nil || isDead(node) {
		return err
	}
	gpus := node.Annotations[annotationGPUs]
	a := n.agent(name)
	if a == nil || a.uid != node.UID || a.gpus != gpus {
		var err error
		if n.agents.Delete(name); gpus == "" {
			return nil
		} else if a, err = newNodeAgent(node, n.asAgent, n.pace); err != nil {
			fmt.Fprintln(n.out, err)
			return nil
		}
		a.boot(ctx, n.podsOn(name))
		n.agents.Store(name, a)
	}
	a.reap(n.pod)
	a.SetIgnored(n.ignored.GetStore().ListKeys())
	n.queue.AddAfter(task{node: name}, wait.Jitter(n.pace, 0.2))
	return a.tick(ctx, node, beatEvery*n.pace)
}
