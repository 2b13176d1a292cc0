package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// wantCause checks that the host, the condition and the Machine's summary all name a cause.
func wantCause(t *testing.T, h *lab.TestHost, conditionType, reason string, parts ...string) {
	t.Helper()
	wantText(t, "berth status", awaitProblem(t, h, reason), parts...)
	wantText(t, conditionType, awaitCondition(h, conditionType, metav1.ConditionFalse, reason).Message, parts...)
	h.AwaitMachine("the phase Failed with that cause", func(m *v1alpha3.Machine) error {
		if m.Status.Phase != v1alpha3.MachinePhaseFailed || !strings.Contains(m.Status.Message, parts[0]) {
			return fmt.Errorf("it is %s: %s", m.Status.Phase, m.Status.Message)
		}
		return nil
	})
}

// wantFailedJoin joins a host with a spec that cannot work yet.
func wantFailedJoin(t *testing.T, h *lab.TestHost, spec, reason string, parts ...string) {
	t.Helper()
	applyMachine(t, h, spec)
	wantFailure(t, h.Berth(h.JoinArgs(h.Cluster.Token(t, "--machine", h.Name()))...), append(parts, reason)...)
	wantCause(t, h, v1alpha3.MachineConditionAgentBootstrapped, reason, parts...)
}

func withImage(ref string) string { return `{agent: {image: "` + ref + `"}}` }

func TestMissingImage(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	ref := h.Cluster.NodeImageRef(h.Name())
	wantFailedJoin(t, h, withImage(ref), "ImageNotFound", ref)

	h.Cluster.PushNodeImage(t, h.Name())
	awaitWell(t, h)
}

func TestCorruptLayer(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	img := h.Cluster.PushNodeImage(t, h.Name(), lab.File{Path: "/etc/own-layer", Content: h.Name()})
	layer := img.Layers[len(img.Layers)-1]
	restore := h.Cluster.CorruptBlob(t, layer)
	wantFailedJoin(t, h, withImage(img.Ref), "ImageCorrupt", layer[:len("sha256:")+12])

	restore()
	awaitWell(t, h)
	wantText(t, "the layer's file", wantSuccess(t, h.Berth("shell", "cat", "/etc/own-layer")).Stdout, h.Name())
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.StateDisk(100<<20))
	wantFailedJoin(t, h, "{}", "DiskFull", "no space left")
	h.ResizeStateDisk(3 << 30)
	awaitWell(t, h)

	t.Run("under a running node", func(t *testing.T) {
		// The Node is Ready before kube-proxy's image is unpacked, and that would take the space that was just measured.
		h.Cluster.Kubectl(t, "-n", "kube-system", "wait", "--for=condition=Ready", "pod", "--field-selector=spec.nodeName="+h.Name(), "--timeout=2m")
		h.MustRun("sh", "-c", `fallocate -l $(( $(df -B1 --output=avail /var/lib/berth | tail -1) - 8000000 )) /var/lib/berth/filler`)
		wantCause(t, h, v1alpha3.MachineConditionNodeHealthy, "DiskFull", "/var/lib/berth is full")

		// With not a block left, an operation still has room for its journal.
		h.Run("sh", "-c", "cat /dev/zero >>/var/lib/berth/filler")
		unreachable := parameters{operation.ParamDownloadURL: "https://127.0.0.1:1/berth"}
		op := order(t, h, v1alpha3.OperationAgentUpgrade, unreachable)
		awaitMessage(t, h, op, "connection refused")
		h.Cluster.Kubectl(t, "delete", "machineoperation", op.Name)

		h.MustRun("rm", "/var/lib/berth/filler")
		awaitWell(t, h)
	})
}

const crashingKubelet = `#!/bin/sh
[ "$1" = --version ] && exec echo Kubernetes v1.34.0
echo "the flux capacitor is missing" >&2
exit 1
`

func TestKubeletThatWillNotStart(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	img := h.Cluster.PushNodeImage(t, h.Name(), lab.File{Path: "/usr/local/bin/kubelet", Content: crashingKubelet, Mode: 0o755})
	wantFailedJoin(t, h, withImage(img.Ref), "KubeletFailed", "the flux capacitor is missing")

	h.Cluster.PushNodeImage(t, h.Name())
	awaitWell(t, h)

	t.Run("after the node was Ready", func(t *testing.T) {
		const config = "/etc/kubernetes/kubelet.yaml"
		wantSuccess(t, h.Berth("shell", "sh", "-c", "mv "+config+" /root/ && systemctl restart kubelet"))
		wantCause(t, h, v1alpha3.MachineConditionNodeHealthy, "KubeletFailed", config)
		wantSuccess(t, h.Berth("shell", "mv", "/root/kubelet.yaml", config))
		awaitWell(t, h)
	})
}

func TestImageThatIsNoNode(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	wantFailedJoin(t, h, withImage(h.Cluster.Busybox), "ImageUnusable", "no systemctl")

	applyMachine(t, h, `{agent: {localDNS: {enabled: true, nodeListenerIP: nowhere}}}`)
	wantCause(t, h, v1alpha3.MachineConditionAgentBootstrapped, "InvalidSpec", "spec.agent.localDNS.nodeListenerIP")

	applyMachine(t, h, "{}")
	awaitWell(t, h)
}

func TestKubeletNewerThanTheAPIServer(t *testing.T) {
	t.Parallel()
	const old = lab.OlderKubernetes
	h := lab.Host(t, lab.Pulled(), lab.In(lab.NewCluster(t, old)))
	wantFailedJoin(t, h, "{}", "VersionSkew", "newer than the API server")
	if r := h.Berth("shell", "true"); r.Code == 0 {
		t.Error("the machine was started")
	}

	applyMachine(t, h, withImage(h.Cluster.PushNodeImageFor(t, old).Ref))
	awaitWell(t, h)
}
