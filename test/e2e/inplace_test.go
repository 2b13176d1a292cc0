package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

const corefileWithATill = `.:53 {
    bind {{.NodeListenerIP}} {{.ClusterListenerIP}}
    hosts {
        192.0.2.7 till.shop.test
        fallthrough
    }
    forward . {{.ClusterDNSServiceIP}}
}
`

// runningContainers lists the containers and sandboxes of a host, each with its process.
func runningContainers(t *testing.T, h *lab.TestHost) (running []string) {
	t.Helper()
	for line := range strings.Lines(inMachine(t, h, "ctr", "--namespace=k8s.io", "tasks", "list")) {
		if fields := strings.Fields(line); slices.Contains(fields, "RUNNING") {
			running = append(running, strings.Join(fields, " "))
		}
	}
	return running
}

func TestSmallChangesRestartNoContainer(t *testing.T) {
	f := newFleet(t, "in-place", 1)
	h, mirror := f.hosts[0], f.StartReleases(t, lab.PatchedKubernetes)
	image := f.push("stable", "first")
	h.MustRun("mkdir", "-p", "/srv/sales")
	f.join(use(image, "first"), onDelete, func(s *spec) {
		a := s.Template.Agent
		a.LocalDNS = &v1alpha3.LocalDNSSpec{Enabled: true}
		a.HostMounts = []v1alpha3.HostMount{{HostPath: "/srv/sales", Path: "/var/lib/sales"}}
		a.Registries = &v1alpha3.RegistriesSpec{ExtraCA: mirror.CA}
		a.Downloads = &v1alpha3.AgentDownloadsSpec{Kubernetes: &v1alpha3.DownloadSource{BaseURL: mirror.HTTPS + "/kubernetes"}}
	})
	pod, agents := f.RunPod(t, h.Name()), serveAgents(t, h)
	containers := runningContainers(t, h)
	if len(containers) != 8 {
		t.Fatalf("want four pods, each with a sandbox and a container: %q", containers)
	}
	kubelet := func() string { return inMachine(t, h, "systemctl", "show", "--property=InvocationID", "kubelet") }
	wantUntouched := func(by string) {
		t.Helper()
		if now := runningContainers(t, h); slices.ContainsFunc(containers, func(c string) bool { return !slices.Contains(now, c) }) {
			t.Fatalf("after %s, %q run in place of %q", by, now, containers)
		}
		if got := h.Machine().Status.Agent.ImageDigest; got != image.Digest {
			t.Fatalf("after %s, the image is %s, not %s", by, got, image.Digest)
		}
	}
	update := func(what string, disruption v1alpha3.Disruption, change func(*spec)) string {
		t.Helper()
		before, version := kubelet(), f.edit(change)
		f.awaitOutcome(v1alpha3.ReasonSucceeded, string(disruption))
		f.awaitRolledOut(version)
		if restarted := kubelet() != before; restarted != (disruption == v1alpha3.DisruptionRestart) {
			t.Errorf("%s restarted the kubelet: %t", what, restarted)
		}
		wantUntouched(what)
		return version
	}
	overlay := func(json string) func(*spec) {
		return func(s *spec) { s.Template.Kubernetes.Kubelet = &runtime.RawExtension{Raw: []byte(json)} }
	}
	awaitNode := func(what string, check func(*corev1.Node) bool) {
		t.Helper()
		lab.Await(t, "the Node to have "+what, func() error {
			if n := h.Node(); !check(n) {
				return fmt.Errorf("it has %v, %v, %v and the kubelet %s", n.Labels, n.Spec.Taints, n.Status.Capacity.Pods(), n.Status.NodeInfo.KubeletVersion)
			}
			return nil
		})
	}

	// The tag moves first, so that each later change would be a repave if it followed the tag.
	f.push("stable", "moved")

	taint := corev1.Taint{Key: "example.com/till", Value: "yes", Effect: corev1.TaintEffectPreferNoSchedule}
	update("labels, taints, a mirror and a Corefile", v1alpha3.DisruptionLive, func(s *spec) {
		k, a := s.Template.Kubernetes, s.Template.Agent
		k.NodeLabels["node-role.kubernetes.io/till"], k.RegisterWithTaints = "", []corev1.Taint{taint}
		a.Registries.Mirrors = []v1alpha3.RegistryMirror{{Registry: "images.invalid", URL: "http://" + lab.Gateway + ":5000"}}
		a.LocalDNS.CorefileTemplate = corefileWithATill
	})
	awaitNode("its label and taint", func(n *corev1.Node) bool {
		_, found := n.Labels["node-role.kubernetes.io/till"]
		return found && slices.Contains(n.Spec.Taints, taint)
	})
	awaitOutput(t, "192.0.2.7", func() lab.Result { return f.Exec(pod, "nslookup", "-type=a", "till.shop.test.") })
	mirrored := f.NewPod(h.Name())
	mirrored.Spec.Containers[0].Image = "images.invalid/busybox:lab"
	f.StartPod(t, mirrored)

	update("an overlay", v1alpha3.DisruptionRestart, overlay(`{"maxPods":42}`))
	awaitNode("room for 42 pods", func(n *corev1.Node) bool { return n.Status.Capacity.Pods().Value() == 42 })

	patched := update("a patch version", v1alpha3.DisruptionRestart, func(s *spec) { s.Template.Kubernetes.Version = "v" + lab.PatchedKubernetes })
	awaitNode("the new kubelet", func(n *corev1.Node) bool { return n.Status.NodeInfo.KubeletVersion == "v"+lab.PatchedKubernetes })

	// Only the kubelet knows that these two contradict each other.
	f.edit(overlay(`{"imageGCHighThresholdPercent":10,"imageGCLowThresholdPercent":90,"maxPods":13}`))
	f.awaitOutcome(operation.ReasonRolledBack, "imageGCLowThresholdPercent")
	f.awaitRollout(v1alpha3.RolloutHalted, v1alpha3.RolloutCounts{Failed: 1})
	awaitVersion(h, patched)
	awaitWell(t, h)
	wantText(t, "the kubelet's settings", f.Kubectl(t, "get", "--raw", "/api/v1/nodes/"+h.Name()+"/proxy/configz"), `"maxPods":42`)
	wantText(t, "the kubelet's metrics", f.Kubectl(t, "get", "--raw", "/api/v1/nodes/"+h.Name()+"/proxy/metrics"), `git_version="v`+lab.PatchedKubernetes)
	wantUntouched("a bad overlay")

	update("the image's own kubelet", v1alpha3.DisruptionRestart, func(s *spec) {
		s.Template.Kubernetes.Version, s.Template.Kubernetes.Kubelet = "", nil
	})
	awaitNode("the image's kubelet", func(n *corev1.Node) bool { return n.Status.NodeInfo.KubeletVersion == "v"+lab.Kubernetes })

	awaitEnd(t, h, order(t, h, v1alpha3.OperationAgentUpgrade, agents.offer("new", newBuild)), v1alpha3.ReasonSucceeded, "is now")
	agents.wantAgent(t, hostpath.DefaultState.Root()+"/agents/new")
	wantUntouched("an agent upgrade")
	wantBoots(t, h, "first")
	f.wantNoNewOperation()

	inMachine(t, h, "sh", "-c", "echo 12 coffees > /var/lib/sales/today")
	resetHost(t, h, "--purge")
	wantText(t, "a host mount's data after a purge", h.MustRun("cat", "/srv/sales/today"), "12 coffees")
}
