package manifests

import "testing"

func TestOnlyContainerdReleasesThatDropDevicesAreUnfit(t *testing.T) {
	for release, fit := range map[string]bool{
		"1.6.39": false, "1.7.29": false, "v1.7.30": true, "1.7.31-k3s1": true, "2.0.7": false, "v2.1.0": true, "2.3.7": true, "unknown": true,
	} {
		if err := CheckRuntime("containerd", release); (err == nil) != fit {
			t.Errorf("containerd %s: got %v, want fit to be %t", release, err, fit)
		}
	}
	if err := CheckRuntime("cri-o", "1.5.0"); err != nil {
		t.Errorf("another runtime is held to containerd's numbers: %v", err)
	}
}
