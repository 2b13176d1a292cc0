package vm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

// TestCloudInit is also a part of `make test`, so it does no more than it must.
func TestCloudInit(t *testing.T) {
	c := lab.Shared(t)
	userData := plugin(t, "user-data", "--format", "cloud-init", "--name-from", "serial", "--name-prefix", "shop-")

	// The boot must come to its end although the join cannot.
	c.StopController(t)
	h := lab.Host(t, lab.CloudInit(userData), lab.Serial("CZ 2041X7"))
	h.JoinsAs("shop-cz-2041x7")
	if result := h.ReadFile("/run/cloud-init/result.json"); !strings.Contains(result, `"errors": []`) || !strings.Contains(result, "NoCloud") {
		t.Errorf("cloud-init ended with %s", result)
	}
	c.StartController(t)

	awaitRealNode(t, h)
	awaitFormat(h, v1alpha3.ProvisioningFormatCloudInit)
	pod := c.RunPod(t, h.Name(), "sh", "-c", "echo started; exec sleep 3600")
	awaitOutput(t, "the pod's log", "started", func() lab.Result { return c.TryKubectl("", "logs", pod.Name) })
}

func TestIgnition(t *testing.T) {
	const name = "rack-7"
	lab.Shared(t).Apply(t, `
apiVersion: unbounded-cloud.io/v1alpha3
kind: Machine
metadata: {name: `+name+`}
spec:
  host: {provisioningFormat: Ignition}
`)
	h := lab.Host(t, lab.Ignition(plugin(t, "user-data", name)))
	h.JoinsAs(name)
	awaitRealNode(t, h)
	awaitFormat(h, v1alpha3.ProvisioningFormatIgnition)
	if result := h.Run("touch", "/usr/local/bin/file"); !strings.Contains(result.Stderr, "Read-only") {
		t.Errorf("/usr is not read-only: %s", result)
	}
	awaitOutput(t, "berth status", name, func() lab.Result { return h.Run("/opt/bin/berth", "status") })
}

func awaitFormat(h *lab.TestHost, want v1alpha3.ProvisioningFormat) {
	h.AwaitMachine("observedProvisioningFormat", func(m *v1alpha3.Machine) error {
		if got := m.Status.ObservedProvisioningFormat; got != want {
			return fmt.Errorf("it is %q, want %s", got, want)
		}
		return nil
	})
}
