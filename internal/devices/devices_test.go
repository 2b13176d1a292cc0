package devices

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/inventory"
	"github.com/berth-project/berth/internal/node"
)

func decode(t *testing.T, raw []byte) (spec cdi.Spec) {
	t.Helper()
	if err := json.Unmarshal(raw, &spec); err != nil {
		t.Fatal(err)
	}
	if err := cdi.ValidateVersion(&spec); err != nil {
		t.Error(err)
	}
	return spec
}

func TestSpecs(t *testing.T) {
	root := fstest.MapFS{}
	if specs := Specs(root, nil); specs["devices.json"] != nil || specs["amd.json"] != nil {
		t.Errorf("a host without devices has %s, and containerd would complain of that", specs)
	}
	for name := range strings.FieldsSeq(`dev/kvm dev/net/tun dev/vhost-net dev/vfio/vfio dev/vfio/12 dev/infiniband/uverbs0 dev/infiniband/rdma_cm
		dev/kfd dev/sda dev/dri/card1 dev/dri/renderD128 dev/dri/by-path/x
		sys/bus/pci/devices/a/drm/card1/dev sys/bus/pci/devices/a/drm/renderD128/dev sys/bus/pci/devices/a/drm/controlD65/dev`) {
		root[name] = &fstest.MapFile{}
	}
	got := map[string]string{}
	for _, raw := range Specs(root, []v1alpha3.GPUInventory{{Address: "a", Driver: "amdgpu"}, {Address: "b", Driver: "vfio-pci"}}) {
		spec := decode(t, raw)
		for _, d := range spec.Devices {
			for _, n := range d.ContainerEdits.DeviceNodes {
				got[strings.TrimPrefix(spec.Kind+"="+d.Name, genericKind)] += n.Path + " "
			}
		}
	}
	const amd = "/dev/kfd /dev/dri/card1 /dev/dri/renderD128 "
	want := map[string]string{
		"=kvm": "/dev/kvm ", "=tun": "/dev/net/tun ", "=vhost-net": "/dev/vhost-net ", "=vfio-12": "/dev/vfio/vfio /dev/vfio/12 ",
		"=infiniband-uverbs0": "/dev/infiniband/rdma_cm /dev/infiniband/uverbs0 ",
		"=dri-card1":          "/dev/dri/card1 ", "=dri-renderD128": "/dev/dri/renderD128 ", "amd.com/gpu=0": amd, "amd.com/gpu=all": amd,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestNVIDIAsPathsMoveIntoTheMachine(t *testing.T) {
	dir := t.TempDir()
	socket, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	if err := os.Symlink("/usr/bin/env", filepath.Join(dir, "link")); err != nil {
		t.Fatal(err)
	}
	program, _ := filepath.EvalSymlinks("/usr/bin/env")
	text := strings.ReplaceAll(`{"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu",
		"devices": [{"name": "0", "containerEdits": {"deviceNodes": [{"path": "/dev/nvidia0"}], "hooks": [{"hookName": "createContainer", "path": "DIR/link"}]}}],
		"containerEdits": {"mounts": [{"hostPath": "DIR/socket", "containerPath": "DIR/socket"}]}}`, "DIR", dir)
	driver, err := moveSpec([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	spec := decode(t, driver.Spec)
	gpu, mount := spec.Devices[0].ContainerEdits, spec.ContainerEdits.Mounts[0]
	if gpu.Hooks[0].Path != node.NVIDIARoot+program || gpu.DeviceNodes[0].Path != "/dev/nvidia0" ||
		mount.HostPath != node.NVIDIARoot+dir+"/socket" || mount.ContainerPath != dir+"/socket" {
		t.Errorf("the spec is %s", driver.Spec)
	}
	for _, host := range []string{"/usr", dir} {
		if !slices.Contains(driver.Mounts, node.HostMount{Host: host, Machine: node.NVIDIARoot + host, ReadOnly: true}) {
			t.Errorf("%s is not among %v", host, driver.Mounts)
		}
	}
	for _, bad := range []string{"", "{}", strings.Replace(text, "/link", "/gone", 1)} {
		if _, err := moveSpec([]byte(bad)); err == nil {
			t.Errorf("%q passes", bad)
		}
	}
}

func TestRequire(t *testing.T) {
	gpus := []v1alpha3.GPUInventory{
		{Address: "a", Vendor: inventory.NVIDIA, Driver: "nvidia"}, {Address: "b", Vendor: inventory.NVIDIA, Driver: "nouveau"},
		{Address: "c", Vendor: inventory.AMD, Driver: "amdgpu"}, {Address: "d", Vendor: inventory.Intel, Driver: "i915"},
	}
	if err := Require(2, gpus, Offer{Spec: []byte(`"/dev/nvidia0" "/dev/nvidiactl" "/dev/nvidia0"`)}); err != nil {
		t.Error(err)
	}
	for want, offer := range map[string]Offer{
		"no toolkit; b has nouveau for a driver":              {Failure: "no toolkit"},
		"b has nouveau for a driver; nvidia-ctk found 0 of 1": {Spec: []byte(`"/dev/nvidiactl"`)},
	} {
		if err := Require(2, gpus, offer); err == nil || err.Error() != "usable GPUs: 1, and agent.minGPUs is 2; "+want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
