package manifests

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// CheckRuntime returns an error for a release of containerd that silently drops the CDI devices of an NRI plugin.
func CheckRuntime(name, release string) error {
	v, _ := version.ParseGeneric(release) // A build from source may have no number.
	if name != "containerd" || v == nil || v.AtLeast(version.MajorMinor(2, 1)) || v.Major() == 1 && v.AtLeast(version.MajorMinor(1, 7).WithPatch(30)) {
		return nil
	}
	return fmt.Errorf("containerd %s ignores the devices that an NRI plugin adds; upgrade it to 2.1 or later, or to 1.7.30 or a later 1.7 with enable_cdi = true", release)
}
