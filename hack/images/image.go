package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// localRegistry is where the images claim to be from until they are pushed. It is the chart's default too.
const localRegistry = "quotient.local"

// program is a command under cmd that has an image of the same name.
type program struct {
	name, description string
	// digestValue is the chart's value that pins the image.
	digestValue string
	// user is numeric, or the kubelet could not check runAsNonRoot.
	user string
	cgo  bool
}

var (
	staticProgram = program{name: "quotient", description: "Quotient's controller and scheduler extender", digestValue: "image.digest", user: "65532:65532"}
	agentProgram  = program{name: "quotient-agent", description: "Quotient's node agent", digestValue: "image.agentDigest", user: "0:0", cgo: true}
	programs      = []program{staticProgram, agentProgram}
)

func (p program) entrypoint() string { return "/usr/local/bin/" + p.name }

func (p program) archive(dir string) string { return filepath.Join(dir, p.name+"-image.tar") }

func (p program) localName(version string) string {
	return localRegistry + "/" + p.name + ":" + version
}

// assemble makes one architecture's image from its layers, the lowest first.
func assemble(p program, version, arch string, layers [][]file) (v1.Image, error) {
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(image, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: epoch}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{p.entrypoint()},
			User:       p.user,
			WorkingDir: "/",
			Env:        []string{"PATH=/usr/local/bin:/usr/bin:/bin"},
			Labels: map[string]string{
				"org.opencontainers.image.title":       p.name,
				"org.opencontainers.image.description": p.description,
				"org.opencontainers.image.version":     version,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	for _, files := range layers {
		layer, err := newLayer(files)
		if err != nil {
			return nil, err
		}
		history := v1.History{Created: v1.Time{Time: epoch}, CreatedBy: "hack/images"}
		if image, err = mutate.Append(image, mutate.Addendum{Layer: layer, History: history}); err != nil {
			return nil, err
		}
	}
	return image, nil
}

func newLayer(files []file) (v1.Layer, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	if err := writeTar(zip, files); err != nil {
		return nil, err
	}
	if err := zip.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}
