package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// repaveDowntime moves a host back and forth between two images, and restarts its machine in between.
func repaveDowntime(t *testing.T) (berth, peer side) {
	h := lab.Host(t)
	c := h.Cluster
	images := []string{c.PushNodeImage(t, "bench", lab.File{Path: "/etc/bench", Content: "other"}).Ref, c.NodeImage}
	h.Join()
	workload := c.RunPod(t, h.Name())
	// Each side starts with all pods running, since stopping them is part of the time.
	awaitPods := func() {
		lab.Await(t, "the workload to run again", func() error { return c.Exec(workload, "true").Err() })
		c.Kubectl(t, "wait", "pods", "--all-namespaces", "--field-selector", "spec.nodeName="+h.Name(), "--for", "condition=Ready", "--timeout", "2m")
	}
	berth = func() time.Duration {
		defer slices.Reverse(images)
		c.Kubectl(t, "patch", "machine", h.Name(), "--type", "merge", "--patch", fmt.Sprintf(`{"spec": {"agent": {"image": %q}}}`, images[0]))
		h.AwaitMachine("a repave to be pending", func(m *v1alpha3.Machine) error {
			if m.Status.Agent == nil || m.Status.Agent.Pending == nil {
				return errors.New("none is")
			}
			return nil
		})
		awaitPods()
		op := &v1alpha3.MachineOperation{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"},
			Spec: v1alpha3.MachineOperationSpec{
				MachineRef: h.Name(), OperationKind: v1alpha3.OperationNodeRepave,
				Parameters: map[string]string{operation.ParamDrain: "false", operation.ParamSettle: "1s"},
			},
		}
		took := downtime(t, h, func() { must(t, c.Client.Create(t.Context(), op)) })
		c.Kubectl(t, "wait", "machineoperation", op.Name, "--for", "jsonpath={.status.phase}=Complete", "--timeout", "2m")
		return took
	}
	peer = func() time.Duration {
		awaitPods()
		return downtime(t, h, func() { h.MustRun("systemctl", "restart", "--no-block", hostpath.MachineUnit) })
	}
	return berth, peer
}

// downtime counts from when systemd begins to stop the machine until a watch shows the Node as Ready with another boot
// ID. A container host has this machine's clock.
func downtime(t *testing.T, h *lab.TestHost, begin func()) time.Duration {
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	watcher, err := client.NewWithWatch(h.Cluster.Config, client.Options{})
	must(t, err)
	nodes, err := watcher.Watch(ctx, &corev1.NodeList{}, client.MatchingFields{"metadata.name": h.Name()})
	must(t, err)
	defer nodes.Stop()
	oldBoot := h.Node().Status.NodeInfo.BootID
	begin()
	for event := range nodes.ResultChan() {
		if node, ok := event.Object.(*corev1.Node); ok && node.Status.NodeInfo.BootID != oldBoot && isReady(node) {
			ready := time.Now()
			stopping, stopped := unitTime(t, h, "ActiveExitTimestamp"), unitTime(t, h, "InactiveEnterTimestamp")
			starting := unitTime(t, h, "InactiveExitTimestamp")
			t.Logf("%.2f s to stop, %.2f s stopped, %.2f s to Ready",
				stopped.Sub(stopping).Seconds(), starting.Sub(stopped).Seconds(), ready.Sub(starting).Seconds())
			return ready.Sub(stopping)
		}
	}
	t.Fatal("the Node did not become Ready in a new boot")
	return 0
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func unitTime(t *testing.T, h *lab.TestHost, property string) time.Time {
	text := h.MustRun("systemctl", "show", "--value", "--timestamp=us+utc", "--property", property, hostpath.MachineUnit)
	moment, err := time.Parse("Mon 2006-01-02 15:04:05 MST", strings.TrimSpace(text))
	must(t, err)
	return moment
}
