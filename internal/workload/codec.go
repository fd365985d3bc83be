package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	jsonv2 "github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/gpu"
)

// formatVersion is the version of both annotations. Readers skip fields they do not know, so only a change of meaning raises it.
const formatVersion = 1

// header starts both annotations.
type header struct {
	Version int `json:"version"`
}

type storedSet struct {
	header
	RequestSet
	// CountedOn names the models that the requests count on, where those are not the ones that defaultModels returns.
	CountedOn []string `json:"countedOn,omitempty"`
}

// defaultModels returns the models that a pod counts on if it names no others. Those of most pods, and of all that c4795de admitted, are these.
func (s RequestSet) defaultModels() gpu.ModelSet {
	if s.Guessed {
		return gpu.UnknownModel
	}
	return gpu.SetOf(s.PricedOn...)
}

// Encode returns the text of the claims annotation. Equal sets give equal text.
func (s RequestSet) Encode() (string, error) {
	stored := storedSet{header: header{formatVersion}, RequestSet: s}
	var cards gpu.Cards
	for i := range s.GPURequests {
		cards = cards.Add(s.GPURequests[i].Cards)
	}
	if models := cards.Models(); cards != "" && models != s.defaultModels() {
		stored.CountedOn = models.Names()
	}
	data, err := json.Marshal(stored)
	return string(data), err
}

// StoreOn writes the set into a pod's claims annotation.
func (s RequestSet) StoreOn(pod *corev1.Pod) error {
	text, err := s.Encode()
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, v1alpha1.AnnotationClaims, text)
	return err
}

// Decode reads the claims annotation of the pod with this spec. It refuses requests that admission could not have written for it.
func Decode(text string, spec *corev1.PodSpec) (RequestSet, error) {
	set, err := DecodeAlone(text)
	if err != nil {
		return RequestSet{}, err
	}
	containers := Containers(spec)
	for i := range set.GPURequests {
		for _, name := range set.GPURequests[i].Containers {
			if !slices.ContainsFunc(containers, func(c *corev1.Container) bool { return c.Name == name }) {
				return RequestSet{}, fmt.Errorf("claim %d: the pod has no container %.64q", i, name)
			}
		}
	}
	return set, nil
}

func decodeSet(text string) (RequestSet, error) {
	var stored storedSet
	if err := unmarshal(text, &stored, &stored.header); err != nil {
		return RequestSet{}, err
	}
	if n := len(stored.GPURequests); n == 0 || n > MaxGPURequests {
		return RequestSet{}, fmt.Errorf("it holds %d claims, not 1 to %d", n, MaxGPURequests)
	}
	models := stored.defaultModels()
	if len(stored.CountedOn) > 0 {
		models = gpu.SetOf(stored.CountedOn...)
	}
	for i := range stored.GPURequests {
		request := &stored.GPURequests[i]
		if err := request.validate(); err != nil {
			return RequestSet{}, fmt.Errorf("claim %d: %w", i, err)
		}
		request.Cards = gpu.CardsOf(models, cmp.Or(request.Part, gpu.WholeCard)*int64(request.Count))
	}
	return stored.RequestSet, nil
}

func (r *GPURequest) validate() error {
	switch {
	case r.Count < 1 || r.Count > MaxCount:
		return fmt.Errorf("count %d is not from 1 to %d", r.Count, MaxCount)
	case len(r.Containers) == 0:
		return errors.New("it has no container")
	case r.Resource != "" && len(content.IsPrefixedLabelKey(r.Resource)) > 0:
		return fmt.Errorf("%.64q is not a device plugin's resource", r.Resource)
	case r.NUMA != NUMAPrefer && r.NUMA != NUMAStrict:
		return fmt.Errorf("numa %.64q is not known", r.NUMA)
	case r.Placement != PlacementPack && r.Placement != PlacementSpread:
		return fmt.Errorf("placement %.64q is not known", r.Placement)
	case r.CardPlacement != "" && r.CardPlacement != PlacementPack && r.CardPlacement != PlacementSpread:
		return fmt.Errorf("card placement %.64q is not known", r.CardPlacement)
	case r.Requests[gpu.TFlops].Value == 0 && r.Requests[gpu.VRAM].Value == 0:
		return errors.New("it requests nothing")
	case r.Limits[gpu.TFlops].IsZero() || r.Limits[gpu.VRAM].IsZero():
		return errors.New("it has a limit of 0")
	case r.Part < 0 || r.Part >= gpu.WholeCard:
		return fmt.Errorf("part %d is not from 0 to %d", r.Part, gpu.WholeCard-1)
	case !r.pricePlausible():
		return errors.New("its price is below what it asks for")
	}
	return nil
}

// pricePlausible checks as much of the price as can be checked without knowing the card.
func (r *GPURequest) pricePlausible() bool {
	p := r.Price
	// A tiny share of TFlops can round down to nothing, and a share of VRAM cannot.
	if r.Requests[gpu.VRAM].Value > 0 && p.Requests[gpu.VRAM] == 0 {
		return false
	}
	return p.Limits != gpu.Amounts{} && p.Limits.Covers(p.Requests) && p.Covers(r.On(gpu.Model{}))
}

// unmarshal decodes either annotation into a value that has this header. A newer format is reported as that, and not as damage.
func unmarshal(text string, into any, h *header) error {
	err := jsonv2.Unmarshal([]byte(text), into)
	if err != nil && jsonv2.Unmarshal([]byte(text), h) != nil {
		return fmt.Errorf("it is not JSON with a version: %w", err)
	}
	if h.Version != formatVersion {
		return fmt.Errorf("it has format version %d, and this release reads version %d", h.Version, formatVersion)
	}
	return err
}

// Revision returns how often a pod was resized, without parsing most pods. It is 0 for requests that cannot be read, which cannot be resized either.
func Revision(annotations map[string]string) int64 {
	text := annotations[v1alpha1.AnnotationClaims]
	if !strings.Contains(text, `"revision"`) { // Few pods are resized, so this saves decoding nearly all.
		return 0
	}
	set, _ := DecodeAlone(text)
	return set.Revision
}

// WasResized reports whether a pod, or the one that it is a copy of, has been resized. It reads no more of the requests than that takes.
func WasResized(annotations map[string]string) bool {
	var set struct {
		Revision int64 `json:"revision"`
	}
	text := annotations[v1alpha1.AnnotationClaims]
	return strings.Contains(text, `"revision"`) && jsonv2.Unmarshal([]byte(text), &set) == nil && set.Revision > 0
}
