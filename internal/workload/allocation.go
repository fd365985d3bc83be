package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// Allocation is what a bound pod was given. Its assignments are in the order of the pod's RequestSet.
type Allocation struct {
	Assignments []Assignment `json:"claims"`
	// Revision is that of the last RequestSet that the allocation has met in full.
	Revision int64 `json:"revision,omitempty"`
}

// ResizePending says what the scheduler waits for to give a pod a larger allocation, if anything.
func ResizePending(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1alpha1.PodConditionResizePending {
			return c.Message
		}
	}
	return ""
}

// Assignment is the devices of one request.
type Assignment struct {
	Containers []string       `json:"containers"`
	GPUs       []AllocatedGPU `json:"gpus"`
	// CardSet holds the sorted UUIDs of the cards whose MPS server a share joins. It is set only if they are more than GPUs.
	CardSet []string `json:"cardSet,omitempty"`
	// NICs is set for a request that asked for RDMA.
	NICs []AllocatedNIC `json:"nics,omitempty"`
	// NUMA is set for a strict request, and lists the NUMA nodes that its containers are pinned to.
	NUMA []AllocatedNUMA `json:"numa,omitempty"`
}

// ServerCards returns the sorted UUIDs of the cards whose MPS server the assignment joins, if it is a share. The caller may change them.
func (a Assignment) ServerCards() []string {
	if len(a.CardSet) > 0 {
		return slices.Clone(a.CardSet)
	}
	uuids := make([]string, len(a.GPUs))
	for i, g := range a.GPUs {
		uuids[i] = g.UUID
	}
	slices.Sort(uuids)
	return uuids
}

// AllocatedNIC is a request's part of one RDMA network card.
type AllocatedNIC struct {
	Name string `json:"name"`
	// PPM is that part in parts per million.
	PPM int64 `json:"ppm"`
}

// AllocatedNUMA is what a request reserves on one NUMA node.
type AllocatedNUMA struct {
	ID int32 `json:"id"`
	// Resources holds CPU in thousandths, and memory and hugepages in bytes.
	Resources map[corev1.ResourceName]int64 `json:"resources,omitempty"`
}

// AllocatedGPU is what a request reserves on one card.
type AllocatedGPU struct {
	UUID     string
	Requests gpu.Amounts
}

// MarshalJSON writes {"uuid":"GPU-…","tflops":"40","vram":"8Gi"}.
func (g AllocatedGPU) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		UUID   string `json:"uuid"`
		TFlops string `json:"tflops"`
		VRAM   string `json:"vram"`
	}{g.UUID, gpu.TFlops.Format(g.Requests[gpu.TFlops]), gpu.VRAM.Format(g.Requests[gpu.VRAM])})
}

// UnmarshalJSON reads what MarshalJSON writes.
func (g *AllocatedGPU) UnmarshalJSON(data []byte) error {
	var identity struct {
		UUID string `json:"uuid"`
	}
	if err := jsonv2.Unmarshal(data, &identity); err != nil {
		return err
	}
	if g.UUID = identity.UUID; g.UUID == "" {
		return errors.New("a GPU has no uuid")
	}
	return g.Requests.UnmarshalJSON(data)
}

type storedAllocation struct {
	header
	Allocation
}

// Encode returns the text of the allocation annotation.
func (a Allocation) Encode() (string, error) {
	data, err := json.Marshal(storedAllocation{header{formatVersion}, a})
	return string(data), err
}

// DecodeAllocation reads the allocation annotation of a pod with these requests.
func DecodeAllocation(text string, gpuRequests []GPURequest) (Allocation, error) {
	var stored storedAllocation
	if err := unmarshal(text, &stored, &stored.header); err != nil {
		return Allocation{}, err
	}
	a := stored.Allocation
	if !slices.EqualFunc(a.Assignments, gpuRequests, func(got Assignment, c GPURequest) bool {
		return len(got.GPUs) == c.Count && slices.Equal(got.Containers, c.Containers)
	}) {
		return Allocation{}, errors.New("its containers and GPU counts are not those of the pod's claims")
	}
	for i := range a.Assignments {
		if err := a.Assignments[i].validate(); err != nil {
			return Allocation{}, fmt.Errorf("claim %d %w", i, err)
		}
	}
	return a, nil
}

func (a Assignment) validate() error {
	for i, g := range a.GPUs {
		if slices.ContainsFunc(a.GPUs[:i], func(earlier AllocatedGPU) bool { return earlier.UUID == g.UUID }) {
			return fmt.Errorf("has the GPU %.64q twice", g.UUID)
		}
	}
	for _, nic := range a.NICs {
		if nic.Name == "" || nic.PPM < 0 || nic.PPM > gpu.WholeShare {
			return fmt.Errorf("has %d parts per million of the NIC %.64q", nic.PPM, nic.Name)
		}
	}
	for _, numa := range a.NUMA {
		for name, amount := range numa.Resources {
			if amount < 0 {
				return fmt.Errorf("has a negative amount of %.64q on NUMA node %d", name, numa.ID)
			}
		}
	}
	return a.validateCardSet()
}

func (a Assignment) validateCardSet() error {
	if len(a.CardSet) == 0 {
		return nil
	}
	if len(a.CardSet) > MaxCount {
		return fmt.Errorf("has %d GPUs in its card set, and a node may have %d", len(a.CardSet), MaxCount)
	}
	previous := ""
	for _, uuid := range a.CardSet {
		if uuid <= previous {
			return fmt.Errorf("has a card set in which %.64q is empty, repeated or out of order", uuid)
		}
		previous = uuid
	}
	for _, g := range a.GPUs {
		if !slices.Contains(a.CardSet, g.UUID) {
			return fmt.Errorf("has a card set without its GPU %.64q", g.UUID)
		}
	}
	return nil
}
