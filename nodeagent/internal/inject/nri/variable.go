package nri

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/google/renameio/v2"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"quotient.dev/quotient/api/v1alpha1"
	"quotient.dev/quotient/nodeagent/host"
)

const (
	// variablesKind is the kind of the CDI devices that only set variables.
	variablesKind = v1alpha1.KeyPrefix + "variables"
	// specPrefix starts the names of their files.
	specPrefix = "quotient.dev-variables-"
	// noticeDelay lets the runtime notice a new spec. If it has not, the container fails and the kubelet tries again.
	noticeDelay = 20 * time.Millisecond
	// specLife is how long a spec is kept after its last use. The runtime reads it only while it creates the container.
	specLife = 10 * time.Minute
)

// setVariables sets these NAME=VALUE pairs in a container, whatever its image, its pod or an earlier plugin says. If both
// the image and the pod set one, containerd lists it twice, NRI replaces only the first, and the last one counts. Those
// are also set through CDI, whose edits come after both.
func setVariables(adjust *api.ContainerAdjustment, c *api.Container, variables []string, cdiDir string) error {
	var duplicated []string
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		adjust.RemoveEnv(name) // Otherwise an earlier plugin's value would be a conflict.
		adjust.AddEnv(name, value)
		if values := valuesOf(c, name); len(values) > 1 && values[len(values)-1] != value {
			duplicated = append(duplicated, variable)
		}
	}
	if len(duplicated) == 0 {
		return nil
	}
	name, err := keepSpec(cdiDir, duplicated)
	if err != nil {
		return fmt.Errorf("setting the variables of container %s: %w; check --cdi-dir", c.GetName(), err)
	}
	adjust.AddCDIDevice(&api.CDIDevice{Name: variablesKind + "=" + name})
	return nil
}

func valuesOf(c *api.Container, name string) (values []string) {
	for _, variable := range c.GetEnv() {
		if own, value, _ := strings.Cut(variable, "="); own == name {
			values = append(values, value)
		}
	}
	return values
}

// keepSpec returns the name of the CDI device that sets these variables, and writes its spec unless one is there.
func keepSpec(dir string, variables []string) (string, error) {
	name := fmt.Sprintf("v%.16x", sha256.Sum256([]byte(strings.Join(variables, "\x00"))))
	now := time.Now()
	path := filepath.Join(dir, specPrefix+name+".json")
	if os.Chtimes(path, now, now) == nil {
		return name, nil
	}
	data, err := json.Marshal(cdi.Spec{Version: "0.5.0", Kind: variablesKind, Devices: []cdi.Device{{Name: name, ContainerEdits: cdi.ContainerEdits{Env: variables}}}})
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	removeOldSpecs(dir, now.Add(-specLife))
	if err := renameio.WriteFile(path, data, 0o644, renameio.WithTempDir(dir)); err != nil {
		return "", host.WriteError(path, err)
	}
	time.Sleep(noticeDelay)
	return name, nil
}

// removeOldSpecs removes the specs that were last used before this time. One that stays does no harm, and is tried again.
func removeOldSpecs(dir string, before time.Time) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), specPrefix) && info.ModTime().Before(before) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
