//go:build linux

package realnode

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// ImportArchive returns containerd the images in an OCI or Docker archive. They are kept, and unpacked, in memory.
func (n *Node) ImportArchive(ctx context.Context, path string) error {
	_, err := n.Ctr(ctx, "images", "import", path)
	return err
}

// Tag returns an image a further name. Both names are in full, with registry and tag.
func (n *Node) Tag(ctx context.Context, image, name string) error {
	_, err := n.Ctr(ctx, "images", "tag", "--force", image, name)
	return err
}

// ImportProgram returns containerd an image with one static program, in /usr/local/bin and on PATH, as Kubernetes' own images have it.
func (n *Node) ImportProgram(ctx context.Context, name, path string) error {
	program, err := readStatic(path)
	if err != nil {
		return err
	}
	const bin = "usr/local/bin"
	inImage := bin + "/" + filepath.Base(path)
	layer, err := archive(folder("usr"), folder("usr/local"), folder(bin), file(inImage, program))
	if err != nil {
		return err
	}
	return n.importLayer(ctx, name, layer, []string{"PATH=/" + bin}, "/"+inImage)
}

// ImportBusybox returns containerd an image of the host's busybox, with these variables. By default it sleeps until it is told to stop.
func (n *Node) ImportBusybox(ctx context.Context, name string, env ...string) error {
	layer, err := busyboxLayer()
	if err != nil {
		return err
	}
	return n.importLayer(ctx, name, layer, append([]string{"PATH=/bin"}, env...), "sh", "-c", "trap exit TERM; sleep 86400 & wait")
}

func (n *Node) importLayer(ctx context.Context, name string, layer []byte, env []string, command ...string) error {
	config, err := json.Marshal(map[string]any{
		"os": "linux", "architecture": runtime.GOARCH,
		"config": map[string]any{"Env": env, "Cmd": command},
		"rootfs": map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	if err != nil {
		return err
	}
	image, err := archive(file("layer.tar", layer), file("config.json", config),
		file("manifest.json", fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, name)))
	if err != nil {
		return err
	}
	const path = "/run/image.tar"
	if err := os.WriteFile(path, image, 0o600); err != nil {
		return err
	}
	return errors.Join(n.ImportArchive(ctx, path), os.Remove(path))
}

func readStatic(path string) ([]byte, error) {
	program, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if parsed, err := elf.NewFile(bytes.NewReader(program)); err != nil || parsed.Section(".interp") != nil {
		return nil, fmt.Errorf("%s is not a static program", path)
	}
	return program, nil
}

func busyboxLayer() ([]byte, error) {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return nil, err
	}
	program, err := readStatic(path)
	if err != nil {
		return nil, fmt.Errorf("%w; install busybox-static", err)
	}
	applets, err := exec.Command(path, "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("%s --list: %w", path, err)
	}
	entries := []entry{folder("bin"), folder("etc"), folder("tmp"), file("bin/busybox", program)}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			entries = append(entries, entry{header: tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox"}})
		}
	}
	return archive(entries...)
}

type entry struct {
	header  tar.Header
	content []byte
}

func file(name string, content []byte) entry {
	return entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755, Size: int64(len(content))}, content}
}

func folder(name string) entry {
	return entry{header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

func archive(entries ...entry) ([]byte, error) {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, e := range entries {
		if err := w.WriteHeader(&e.header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return data.Bytes(), err
}
