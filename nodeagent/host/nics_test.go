package host_test

import (
	"testing"

	"quotient.dev/quotient/nodeagent/host"
)

const nicDir = "class/infiniband/"

var connectionManager = files{"class/misc/rdma_cm/dev": "10:58"}

func nic(name, numaNode, port, verbs, number string) files {
	return files{
		nicDir + name + "/ports/1/state": port, nicDir + name + "/device/numa_node": numaNode,
		nicDir + name + "/device/infiniband_verbs/" + verbs + "/ibdev": name, nicDir + name + "/device/infiniband_verbs/" + verbs + "/dev": number,
	}
}

func TestNICsAreReadFromSysfs(t *testing.T) {
	first, second := nic("mlx5_0", "0", "4: ACTIVE", "uverbs0", "231:192"), nic("mlx5_1", "-1", "1: DOWN", "uverbs1", "231:193")
	verbs0, verbs1 := host.CharDevice{Path: "/dev/infiniband/uverbs0", Major: 231, Minor: 192}, host.CharDevice{Path: "/dev/infiniband/uverbs1", Major: 231, Minor: 193}
	manager := host.CharDevice{Path: "/dev/infiniband/rdma_cm", Major: 10, Minor: 58}
	onlyFirst := []host.NIC{{Name: "mlx5_0", NUMANode: new(int32(0)), Up: true, Devices: []host.CharDevice{verbs0}}}
	onlySecond := func(up bool) []host.NIC {
		return []host.NIC{{Name: "mlx5_1", Up: up, Devices: []host.CharDevice{verbs1}}}
	}
	for name, tc := range map[string]struct {
		sys     []files
		want    []host.NIC
		wantErr string
	}{
		"no RDMA": {},
		"one up and one down": {sys: []files{first, second, connectionManager}, want: []host.NIC{
			{Name: "mlx5_0", NUMANode: new(int32(0)), Up: true, Devices: []host.CharDevice{verbs0, manager}},
			{Name: "mlx5_1", Devices: []host.CharDevice{verbs1, manager}},
		}},
		"a second port that is up":    {sys: []files{second, {nicDir + "mlx5_1/ports/2/state": "4: ACTIVE"}}, want: onlySecond(true)},
		"a port that is not up yet":   {sys: []files{second, {nicDir + "mlx5_1/ports/2/state": "5: ACTIVE_DEFER"}}, want: onlySecond(false)},
		"a function with two devices": {sys: []files{second, {nicDir + "mlx5_1/device/infiniband_verbs/uverbs0/ibdev": "mlx5_0"}}, want: onlySecond(false)},
		"a virtual function":          {sys: []files{first, second, {nicDir + "mlx5_1/device/physfn": ""}}, want: onlyFirst},
		"Soft-RoCE":                   {sys: []files{first, {nicDir + "rxe0/parent": "eth0", nicDir + "rxe0/ports/1/state": "4: ACTIVE"}}, want: onlyFirst},
		"no verbs device": {
			sys: []files{first, {nicDir + "hfi1_0/device/numa_node": "0"}}, want: onlyFirst, wantErr: "NIC hfi1_0: it has no verbs device; load the kernel module ib_uverbs",
		},
		"a bad device number": {sys: []files{first, nic("mlx5_1", "0", "", "uverbs1", "231")}, want: onlyFirst, wantErr: `uverbs1/dev: "231" is not MAJOR:MINOR`},
		"an unreadable class": {sys: []files{{"class/infiniband": ""}}, wantErr: "not a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := host.Machine{Sys: tree(t, tc.sys...)}.NICs()
			says(t, err, tc.wantErr)
			same(t, "the NICs", got, tc.want)
		})
	}
}

func FuzzNICs(f *testing.F) {
	f.Add("0", "4: ACTIVE", "231:192")
	f.Add("-1", "", "-1:-1")
	f.Fuzz(func(t *testing.T, numaNode, port, number string) {
		nics, err := host.Machine{Sys: tree(t, nic("mlx5_0", numaNode, port, "uverbs0", number))}.NICs()
		same(t, "whether there is a NIC", len(nics) == 1, err == nil)
		for _, n := range nics {
			// A device cgroup takes -1 for every device.
			if n.Devices[0].Major < 0 || n.Devices[0].Minor < 0 || n.NUMANode != nil && *n.NUMANode < 0 {
				t.Errorf("got %+v", n)
			}
		}
	})
}
