package resolve

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/node"
)

func parseModules(t *testing.T, list string) ([]node.KernelModule, Faults) {
	t.Helper()
	var template v1alpha3.MachineConfigurationTemplate
	if err := yaml.UnmarshalStrict([]byte("agent: {kernelModules: ["+list+"]}"), &template); err != nil {
		t.Fatal(err)
	}
	return KernelModules(template)
}

const driver = `{name: gpu, containerImage: "r.example.com/${MOD_NAME}:${KERNEL_FULL_VERSION}", inTreeModulesToRemove: [nouveau],
  modprobe: {moduleName: gpu-top, modulesLoadingOrder: [gpu_top, gpu-base], parameters: ["a=1 2", b]},
  kernelMappings: [{literal: 6.1.0-1, containerImage: "old:${KERNEL_XYZ}", inTreeModulesToRemove: [nova]}, {regexp: '^6\.'}]}`

func TestKernelMappings(t *testing.T) {
	modules, faults := parseModules(t, driver)
	if faults != nil {
		t.Fatal(faults)
	}
	for kernel, c := range map[string]struct {
		image  string
		remove []string
	}{
		"6.1.0-1":             {"old:6.1.0", []string{"nova"}},
		"6.1.0-10":            {"r.example.com/gpu:6.1.0-10", []string{"nouveau"}},
		"6.12.43+deb13-amd64": {"r.example.com/gpu:6.12.43_deb13-amd64", []string{"nouveau"}},
		"5.6.0":               {},
	} {
		want := node.ModuleBuild{
			Name: "gpu", Kernel: kernel, Image: c.image, Remove: c.remove, Load: []string{"gpu_base", "gpu_top"}, Parameters: []string{"a=1 2", "b"}, Dir: "/opt",
		}
		if diff := cmp.Diff(want, modules[0].For(kernel)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestOnlyAHostsOwnKernelCostsADrain(t *testing.T) {
	before, _ := parseModules(t, driver)
	after, _ := parseModules(t, strings.Replace(driver, "old:", "new:", 1))
	for kernel, want := range map[string]node.Disruption{"6.1.0-1": "Repave", "6.2.0": "Live", "": "Repave"} {
		if got := (node.Spec{KernelModules: before}).Diff(node.Spec{KernelModules: after, Kernel: kernel}, "").Disruption(); got != want {
			t.Errorf("on %q it is %s, want %s", kernel, got, want)
		}
	}
}

func TestKernelModuleMistakes(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"{literal: 6.1.0-1,", "{", "[0].kernelMappings[0]: needs either literal or regexp"},
		{"literal: 6.1.0-1", "literal: v6", "[0].kernelMappings[0].literal"},
		{`^6\.`, "(", "[0].kernelMappings[1].regexp: error parsing"},
		{"${KERNEL_XYZ}", "${KERNEL}", "[0].kernelMappings[0].containerImage: ${KERNEL} is not one of"},
		{`"r.example.com/${MOD_NAME}:${KERNEL_FULL_VERSION}"`, `""`, "[0].kernelMappings[1].containerImage: is required"},
		{"[nouveau]", "[--all]", "[0].inTreeModulesToRemove[0]"},
		{"[gpu_top, gpu-base]", "[gpu-base, gpu_top]", "[0].modprobe.modulesLoadingOrder: must start with gpu_top"},
		{"gpu-base", "gpu-top", "[0].modprobe.modulesLoadingOrder[1]: gpu_top is given twice"},
		{", b]", `, "-f"]`, "[0].modprobe.parameters[1]"},
		{", b]", `, "b=\" c=1"]`, "[0].modprobe.parameters[1]"},
		{"moduleName:", "firmwarePath: ../x, moduleName:", "[0].modprobe.firmwarePath"},
		{"{name: gpu,", driver + ", {name: again,", "[1].modprobe.moduleName: gpu_top is loaded by gpu already"},
	} {
		if _, faults := parseModules(t, strings.Replace(driver, c.old, c.new, 1)); len(faults) != 1 || !strings.Contains(faults.Error(), inAgent+"kernelModules"+c.want) {
			t.Errorf("%s: got %v, want %s", c.new, faults, c.want)
		}
	}
}
