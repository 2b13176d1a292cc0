package vm

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

const withModule = `
apiVersion: unbounded-cloud.io/v1alpha3
kind: MachineConfiguration
metadata: {name: drivers}
spec:
  machineSelector: {matchLabels: {fleet: drivers}}
  template:
    agent:
      image: %s
      kernelModules:
        - name: hello
          containerImage: %s:5000/%s:${KERNEL_FULL_VERSION}
          kernelMappings: [{literal: 1.0.0}, {regexp: %q}]
          inTreeModulesToRemove: [dummy]
          modprobe: {moduleName: lab-hello, parameters: [%q], firmwarePath: /firmware}
`

func TestKernelModules(t *testing.T) {
	c := lab.Shared(t)
	own, other := lab.Kernels(t)
	const anyKernel = `^6\.`
	version := int32(0)
	configure := func(repository, kernels, greeting string) {
		c.Apply(t, fmt.Sprintf(withModule, c.NodeImage, lab.Gateway, repository, kernels, "greeting="+greeting))
		version++
	}
	first := c.PushModule(t, "hello-1:"+own, "1", own, own)
	c.PushModule(t, "hello-2:"+own, "2", own, own)
	c.PushModule(t, "elsewhere:"+own, "2", other, other)
	c.PushModule(t, "misfiled:"+own, "2", other, own)
	configure("hello-1", anyKernel, "good day")
	t.Cleanup(func() { c.TryKubectl("", "delete", "mc", "drivers", "--wait=false") })

	h := lab.Host(t, lab.VM(), lab.Pulled())
	h.MustRun("modprobe", "dummy")
	c.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: Machine, metadata: {name: %s, labels: {fleet: drivers}}}", v1alpha3.GroupVersion, h.Name()))
	h.Join()
	runs := func(release, greeting string) {
		t.Helper()
		want := fmt.Sprintf("%s\n%[1]s\n%s\nfirmware %[1]s\n", release, greeting)
		awaitOutput(t, "the module to be loaded", want, func() lab.Result {
			return h.Run("sh", "-c", "cd /sys/module && ! ls dummy && cat lab_base/version lab_hello/version lab_hello/parameters/greeting lab_hello/parameters/firmware")
		})
		awaitModule(h, v1alpha3.ModuleLoaded, release)
	}
	runs("1", "good day")
	if got := h.Machine().Status.Agent.KernelModules[0]; got.Image != first.Ref || got.ImageDigest != first.Digest {
		t.Errorf("the status has %+v, want %s", got, first)
	}
	update := func(phase v1alpha3.OperationPhase, reason string, parts ...string) {
		t.Helper()
		name := v1alpha3.MachineConfigurationVersionName("drivers", version)
		h.AwaitMachine(name+" to be pending", func(m *v1alpha3.Machine) error {
			if p := m.Status.Agent.Pending; p == nil || p.VersionName != name || p.Disruption != v1alpha3.DisruptionRepave {
				return fmt.Errorf("there is %+v", p)
			}
			return nil
		})
		op := &v1alpha3.MachineOperation{ObjectMeta: metav1.ObjectMeta{GenerateName: "modules-"}, Spec: v1alpha3.MachineOperationSpec{
			MachineRef: h.Name(), OperationKind: v1alpha3.OperationNodeRepave, Parameters: map[string]string{operation.ParamSettle: "1s"},
		}}
		create(t, c, op)
		awaitEnd(t, c, op, phase, reason)
		for _, part := range parts {
			if !strings.Contains(op.Status.Message, part) {
				t.Errorf("the message lacks %q", part)
			}
		}
	}

	t.Log("What is plainly for another kernel is refused before anything changes.")
	configure("hello-2", `^5\.`, "hello")
	update(v1alpha3.OperationPhaseFailed, operation.ReasonRejected, "none of its kernelMappings matches the kernel "+own)
	configure("elsewhere", anyKernel, "hello")
	update(v1alpha3.OperationPhaseFailed, operation.ReasonRejected, "has modules for the kernel "+other+", and the host runs "+own)

	t.Log("What only the kernel can refuse is rolled back.")
	configure("misfiled", anyKernel, "hello")
	update(v1alpha3.OperationPhaseFailed, operation.ReasonRolledBack, "the kernel refused lab_base", "built for the kernel "+other)
	runs("1", "good day")

	t.Log("A new release is loaded under a drain.")
	pod := c.RunPod(t, h.Name())
	configure("hello-2", anyKernel, "hello")
	update(v1alpha3.OperationPhaseComplete, v1alpha3.ReasonSucceeded)
	runs("2", "hello")
	if c.TryKubectl("", "get", "pod", pod.Name).Code == 0 {
		t.Error("the pod was not evicted")
	}

	t.Log("The image for a kernel that is only installed is fetched ahead.")
	next := c.PushModule(t, "hello-2:"+other, "2", other, other)
	h.MustRun("mkdir", "-p", "/lib/modules/"+other+"/kernel")
	awaitOutput(t, "the next kernel's image", next.Digest, func() lab.Result { return h.Run("cat", "/var/lib/berth/committed.json") })
	h.AwaitMachine("a reboot to be wanted", func(m *v1alpha3.Machine) error {
		if i := m.Status.Inventory; !i.RebootRequired || !strings.Contains(string(i.RebootReason), other) {
			return fmt.Errorf("the inventory is %+v", i)
		}
		return nil
	})

	t.Log("After a boot with neither agent nor registry, it is loaded before the kubelet starts.")
	c.StopRegistry(t)
	h.WriteFile("/etc/modules-load.d/dummy.conf", "dummy\n", 0o644)
	h.MustRun("sh", "-c", "systemctl disable berth-agent && sync")
	h.PowerCycle()
	h.AwaitReady()
	if log := h.MustRun("journalctl", "--boot", "--unit=berth-machine", "--output=cat"); !strings.Contains(strings.Split(log, "Started")[0], "loaded a kernel module") {
		t.Errorf("the machine's log does not have the module before its start:\n%s", log)
	}
	runs("2", "hello")

	t.Log("A reset unloads it, and brings back what it had replaced.")
	if result := h.Berth("reset", "--yes"); result.Code != 0 {
		t.Fatal(result)
	}
	h.MustRun("sh", "-c", `cd /sys/module; ! ls lab_hello && ! ls lab_base && ls dummy && [ -z "$(cat firmware_class/parameters/path)" ]`)
}

func awaitModule(h *lab.TestHost, state v1alpha3.ModuleState, version string) {
	h.AwaitMachine("the module to be "+string(state), func(m *v1alpha3.Machine) error {
		modules := m.Status.Agent.KernelModules
		if len(modules) != 1 || modules[0].State != state || modules[0].Version != version ||
			!meta.IsStatusConditionTrue(m.Status.Conditions, v1alpha3.MachineConditionNodeHealthy) {
			return fmt.Errorf("there is %+v: %s", modules, m.Status.Message)
		}
		return nil
	})
}
