package sandbox

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"quotient.dev/quotient/config"
)

// install applies the manifests that a real install has.
func (s *Sandbox) install(ctx context.Context) error {
	manifests := s.options.Manifests
	if manifests == nil {
		manifests = config.Manifests
	}
	return s.Apply(ctx, manifests, "crd", "rbac", "admission")
}

// Apply installs or upgrades what these folders hold, with the webhooks reached through the balancer instead of their Service.
func (s *Sandbox) Apply(ctx context.Context, manifests fs.FS, folders ...string) error {
	for _, folder := range folders {
		objects, err := readManifests(manifests, folder)
		if err != nil {
			return err
		}
		for _, object := range objects {
			redirectWebhooks(object, s.webhookURL, s.authority.certPEM)
			if err := s.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("quotient-sandbox"), client.ForceOwnership); err != nil {
				return fmt.Errorf("installing %s %s: %w", object.GetKind(), object.GetName(), err)
			}
		}
		// A policy with parameters and the garbage collector would take half a minute to notice types that came after them.
		if err := await(ctx, s.typesServed); err != nil {
			return err
		}
	}
	return nil
}

func readManifests(manifests fs.FS, folder string) ([]*unstructured.Unstructured, error) {
	files, err := fs.Glob(manifests, folder+"/*.yaml")
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	for _, file := range files {
		data, err := fs.ReadFile(manifests, file)
		for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(data)); err == nil; {
			object := &unstructured.Unstructured{}
			if err = decoder.Decode(&object.Object); len(object.Object) > 0 {
				objects = append(objects, object)
			}
		}
		if !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("reading %s: %w", file, err)
		}
	}
	return objects, nil
}

func redirectWebhooks(object *unstructured.Unstructured, url string, ca []byte) {
	webhooks, _ := object.Object["webhooks"].([]any)
	for _, item := range webhooks {
		if webhook, ok := item.(map[string]any); ok {
			path, _, _ := unstructured.NestedString(webhook, "clientConfig", "service", "path")
			webhook["clientConfig"] = map[string]any{"url": url + path, "caBundle": base64.StdEncoding.EncodeToString(ca)}
		}
	}
}
