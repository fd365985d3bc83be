package apiproxy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/internal/dialect"
	"quotient.dev/quotient/internal/reason"
	"quotient.dev/quotient/scheduler/internal/parking"
)

// gate is the scheduling gate that kube-scheduler sees on a parked pod.
const gate = v1alpha1.KeyPrefix + "parked"

// Field numbers in Kubernetes' protobuf encoding.
const (
	fieldItems                = 2  // of a list
	fieldSpec                 = 2  // of a Pod or a DeviceClass
	fieldSchedulingGates      = 38 // of a PodSpec
	fieldGateName             = 1  // of a PodSchedulingGate
	fieldExtendedResourceName = 4  // of a DeviceClassSpec
)

// magic starts each object that the API server sends as protobuf.
const magic = "k8s\x00"

// editors change an encoded object of their kind. They append to it, and a decoder merges that with what came before.
// Encoding it again would drop the fields of a Kubernetes that is newer than this program.
var editors = map[string]func(object []byte) ([]byte, error){"Pod": gateIfParked, "DeviceClass": hideManagedResource}

func gateIfParked(object []byte) ([]byte, error) {
	if !bytes.Contains(object, []byte(reason.ParkingMarkPrefix)) {
		return object, nil
	}
	var pod corev1.Pod
	if err := pod.Unmarshal(object); err != nil {
		return nil, err
	}
	if _, parked := parking.Parked(&pod); !parked {
		return object, nil
	}
	return slices.Concat(object, field(fieldSpec, field(fieldSchedulingGates, field(fieldGateName, []byte(gate))))), nil
}

func hideManagedResource(object []byte) ([]byte, error) {
	var class resourcev1.DeviceClass
	if err := class.Unmarshal(object); err != nil {
		return nil, err
	}
	if name := class.Spec.ExtendedResourceName; name == nil || !slices.Contains(dialect.ManagedResources(), *name) {
		return object, nil
	}
	return slices.Concat(object, field(fieldSpec, field(fieldExtendedResourceName, nil))), nil
}

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// editResponse edits a list or a watch. kube-scheduler asks for protobuf, and any other answer passes as it is.
func editResponse(response *http.Response) error {
	mediaType, parameters, _ := mime.ParseMediaType(response.Header.Get("Content-Type")) // The type is empty after an error.
	if response.StatusCode != http.StatusOK || mediaType != runtime.ContentTypeProtobuf {
		return nil
	}
	response.ContentLength = -1
	response.Header.Del("Content-Length")
	if parameters["stream"] == "watch" {
		response.Body = &editedWatch{ReadCloser: response.Body}
		return nil
	}
	defer response.Body.Close()
	list, err := io.ReadAll(response.Body)
	if err == nil {
		list, err = editMessage(list)
	}
	response.Body = io.NopCloser(bytes.NewReader(list))
	return err
}

// editMessage edits an object or a list in the envelope that names its kind.
func editMessage(message []byte) ([]byte, error) {
	body, found := bytes.CutPrefix(message, []byte(magic))
	if !found {
		return nil, errors.New("the API server's answer is not Kubernetes' protobuf")
	}
	var envelope runtime.Unknown
	err := envelope.Unmarshal(body)
	kind, isList := strings.CutSuffix(envelope.Kind, "List")
	edit := editors[kind]
	switch {
	case err != nil || edit == nil:
		return message, err
	case isList:
		envelope.Raw, err = editItems(envelope.Raw, edit)
	default:
		envelope.Raw, err = edit(envelope.Raw)
	}
	if err != nil {
		return nil, err
	}
	body, err = envelope.Marshal()
	return append([]byte(magic), body...), err
}

func editItems(list []byte, edit func([]byte) ([]byte, error)) ([]byte, error) {
	out := make([]byte, 0, len(list))
	for len(list) > 0 {
		number, wireType, length := protowire.ConsumeField(list)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		next := list[:length]
		list = list[length:]
		if number == fieldItems && wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(next)
			item, _ := protowire.ConsumeBytes(next[tagLength:])
			item, err := edit(item)
			if err != nil {
				return nil, err
			}
			next = field(fieldItems, item)
		}
		out = append(out, next...)
	}
	return out, nil
}

// editedWatch edits each event of a watch as it arrives. An event follows its length, which takes four bytes.
type editedWatch struct {
	io.ReadCloser
	// pending is what has not been read yet of the last event.
	pending []byte
}

func (w *editedWatch) Read(p []byte) (int, error) {
	if len(w.pending) == 0 {
		event, err := w.next()
		if err != nil {
			return 0, err
		}
		w.pending = append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...)
	}
	n := copy(p, w.pending)
	w.pending = w.pending[n:]
	return n, nil
}

func (w *editedWatch) next() ([]byte, error) {
	var length uint32
	if err := binary.Read(w.ReadCloser, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	var frame bytes.Buffer // It grows with what arrives, whatever the length says.
	if _, err := io.CopyN(&frame, w.ReadCloser, int64(length)); err != nil {
		return nil, err
	}
	var event metav1.WatchEvent
	err := event.Unmarshal(frame.Bytes())
	if err == nil {
		event.Object.Raw, err = editMessage(event.Object.Raw)
	}
	if err != nil {
		return nil, err
	}
	return event.Marshal()
}
