package podstream

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"

	"quotient.dev/quotient/internal/dialect"
)

// largeBytes is the encoded size above which a pod, or one field of it, is large.
const largeBytes = 64 << 10

// Field numbers, from the generated.proto of k8s.io/api/core/v1 and k8s.io/apimachinery/pkg/apis/meta/v1.
const (
	podMetadata, podSpec                            = 1, 2
	metadataLabels, metadataAnnotations             = 11, 12
	specContainers, specInitContainers, specGates   = 2, 20, 38
	containerCommand, containerArgs, containerPorts = 3, 4, 6
	containerEnv, containerEnvFrom                  = 7, 19
	containerMounts, containerDevices               = 9, 21
	mapKey                                          = 1
)

// decode returns a pod. If it is large, it lacks every large field that does not decide what it costs, and its
// containers lack their commands, variables, ports and mounts.
func decode(data []byte) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	var err error
	if len(data) > largeBytes {
		data, err = rewrite(data, reducePod)
	}
	if err == nil {
		err = pod.Unmarshal(data)
	}
	if err != nil {
		return nil, fmt.Errorf("decoding a pod: %w", err)
	}
	return pod, nil
}

// A rule returns what to keep of one value of a field, or nil to leave that value out.
type rule func(number protowire.Number, value []byte) ([]byte, error)

func reducePod(number protowire.Number, part []byte) ([]byte, error) {
	sizes := map[protowire.Number]int{}
	err := eachValue(part, func(number protowire.Number, _ protowire.Type, whole, _ []byte) error {
		sizes[number] += len(whole)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return rewrite(part, func(field protowire.Number, value []byte) ([]byte, error) {
		switch {
		case number == podSpec && (field == specContainers || field == specInitContainers):
			return rewrite(value, reduceContainer)
		case sizes[field] <= largeBytes, number == podSpec && field == specGates, number == podMetadata && field == metadataAnnotations:
			return value, nil
		case number == podMetadata && field == metadataLabels:
			return keepAskingLabel(value)
		}
		return nil, nil
	})
}

func reduceContainer(number protowire.Number, value []byte) ([]byte, error) {
	switch number {
	case containerCommand, containerArgs, containerPorts, containerEnv, containerMounts, containerEnvFrom, containerDevices:
		return nil, nil
	}
	return value, nil
}

// askingLabels holds the labels by which a pod can ask for a GPU.
var askingLabels = func() (labels []string) {
	for _, keys := range dialect.AllKeys() {
		labels = append(labels, keys.EnablingLabel)
	}
	return labels
}()

func keepAskingLabel(entry []byte) (kept []byte, err error) {
	err = eachValue(entry, func(number protowire.Number, _ protowire.Type, _, key []byte) error {
		if number == mapKey && slices.Contains(askingLabels, string(key)) {
			kept = entry
		}
		return nil
	})
	return kept, err
}

// rewrite returns a message with a rule applied to each of its strings and messages. Numbers stay.
func rewrite(message []byte, keep rule) ([]byte, error) {
	out := []byte{}
	err := eachValue(message, func(number protowire.Number, kind protowire.Type, whole, value []byte) error {
		if kind != protowire.BytesType {
			out = append(out, whole...)
			return nil
		}
		kept, err := keep(number, value)
		if kept != nil {
			out = protowire.AppendBytes(protowire.AppendTag(out, number, kind), kept)
		}
		return err
	})
	return out, err
}

// eachValue calls visit with each value of a message: whole with its tag, and alone if it is a string or a message.
func eachValue(message []byte, visit func(number protowire.Number, kind protowire.Type, whole, value []byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		var value []byte
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ = protowire.ConsumeBytes(message[tagSize:size])
		}
		if err := visit(number, kind, message[:size], value); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}
