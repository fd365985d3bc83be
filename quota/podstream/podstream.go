// Package podstream lists and watches pods in bounded memory, whatever their authors have put in them.
//
// A stored pod can have 1.5 MiB and decode to 25 times that, and an ordinary client holds a whole page of pods at once.
// This one decodes a pod at a time, and leaves out the large fields of a large pod.
package podstream

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

const (
	// Pages are sized by the pods of the one before, so that no request takes long.
	firstPage, longestPage, pageBytes = 8, 500, 16 << 20
	// concurrentPages bounds the pages that are read at a time, since HTTP/2 buffers up to 4 MiB of each.
	concurrentPages = 2
	// maxPodBytes is what client-go allows a watch event.
	maxPodBytes = 16 << 20
	// magic starts every object in Kubernetes' binary encoding.
	magic = "k8s\x00"
)

// Field numbers of runtime.Unknown, which is the envelope of every object, and of PodList.
const envelopeRaw, listMetadata, listItems = 2, 1, 2

// Client reads pods.
type Client struct {
	api   rest.Interface
	pages *semaphore.Weighted
}

// New returns a Client.
func New(config *rest.Config, through *http.Client) (*Client, error) {
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
	info.Serializer = podSerializer{info.Serializer}
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = runtime.NewSimpleNegotiatedSerializer(info)
	api, err := rest.RESTClientForConfigAndClient(config, through)
	if err != nil {
		return nil, fmt.Errorf("making a client for pods: %w", err)
	}
	return &Client{api, semaphore.NewWeighted(concurrentPages)}, nil
}

func (c *Client) request(namespace string, options metav1.ListOptions) *rest.Request {
	return c.api.Get().Namespace(namespace).Resource("pods").VersionedParams(&options, scheme.ParameterCodec)
}

// Watch watches the pods of all namespaces.
func (c *Client) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return c.request(metav1.NamespaceAll, options).Watch(ctx)
}

// List calls visit for each pod of a namespace that the field selector matches, as the API server has them now.
// It returns the list's resource version. After an error some pods may not have been visited.
func (c *Client) List(ctx context.Context, namespace, fieldSelector string, visit func(*corev1.Pod)) (string, error) {
	options := metav1.ListOptions{FieldSelector: fieldSelector, Limit: firstPage}
	for {
		p := page{visit: visit}
		if err := c.readPage(ctx, c.request(namespace, options), &p); err != nil {
			return "", err
		}
		if p.Continue == "" {
			return p.ResourceVersion, nil
		}
		options.Limit = min(pageBytes/max(p.largest, 1)+1, longestPage)
		options.Continue = p.Continue
	}
}

func (c *Client) readPage(ctx context.Context, request *rest.Request, p *page) error {
	if err := c.pages.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.pages.Release(1)
	body, err := request.Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := p.read(body); err != nil {
		return fmt.Errorf("reading a list of pods: %w", err)
	}
	return nil
}

// page is one response to a list.
type page struct {
	metav1.ListMeta
	visit func(*corev1.Pod)
	// largest is the size of its largest pod.
	largest int64
	buffer  []byte
}

// read visits the pods of an encoded PodList. A list that is cut short is an error, since the pods that it lacks would go uncounted.
func (p *page) read(body io.Reader) error {
	start := make([]byte, len(magic))
	if _, err := io.ReadFull(body, start); err != nil || string(start) != magic {
		return errors.Join(errors.New("it is not in Kubernetes' binary encoding"), err)
	}
	err := eachField(body, func(number protowire.Number, value *io.LimitedReader) error {
		if number != envelopeRaw {
			return nil
		}
		return eachField(value, p.readField)
	})
	if err == nil && p.ResourceVersion == "" {
		return errors.New("it has no resource version")
	}
	return err
}

func (p *page) readField(number protowire.Number, value *io.LimitedReader) error {
	size := value.N
	if size > maxPodBytes {
		return fmt.Errorf("a pod has %d bytes, and the limit is %d", size, maxPodBytes)
	}
	p.buffer = slices.Grow(p.buffer[:0], int(size))[:size]
	if _, err := io.ReadFull(value, p.buffer); err != nil {
		return err
	}
	switch number {
	case listMetadata:
		return p.Unmarshal(p.buffer)
	case listItems:
		pod, err := decode(p.buffer)
		if err != nil {
			return err
		}
		p.largest = max(p.largest, size)
		p.visit(pod)
	}
	return nil
}

// eachField reads a message whose fields all have a length, to the end of the stream. It skips what read leaves of each.
func eachField(stream io.Reader, read func(protowire.Number, *io.LimitedReader) error) error {
	in := bufio.NewReader(stream)
	for {
		tag, err := binary.ReadUvarint(in)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		number, kind := protowire.DecodeTag(tag)
		size, err := binary.ReadUvarint(in)
		if err != nil || kind != protowire.BytesType || int64(size) < 0 {
			return errors.Join(fmt.Errorf("field %d has no length", number), err)
		}
		value := &io.LimitedReader{R: in, N: int64(size)}
		if err := read(number, value); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, value); err != nil || value.N > 0 {
			return errors.Join(io.ErrUnexpectedEOF, err)
		}
	}
}

// podSerializer has decode read the large pods of a watch.
type podSerializer struct{ runtime.Serializer }

func (s podSerializer) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	var envelope runtime.Unknown
	if len(data) <= largeBytes || envelope.Unmarshal(data[len(magic):]) != nil || envelope.Kind != "Pod" {
		return s.Serializer.Decode(data, defaults, into)
	}
	pod, err := decode(envelope.Raw)
	return pod, new(envelope.GroupVersionKind()), err
}
