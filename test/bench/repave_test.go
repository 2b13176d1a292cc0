package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
func repaveDowntime(t *testing.T, r report) {
	h := lab.Host(t, lab.Pulled())
	c := h.Cluster
	images := []string{c.PushNodeImage(t, "bench", lab.File{Path: "/etc/bench", Content: "other"}).Ref, c.NodeImage}
	h.Join()
	workload := c.RunPod(t, h.Name())
	// Each side starts with all pods running, since stopping them is part of the time.
	awaitPods := func() {
		lab.Await(t, "the workload to run again", func() error { return c.Exec(workload, "true").Err() })
		c.Kubectl(t, "wait", "pods", "--all-namespaces", "--field-selector", "spec.nodeName="+h.Name(), "--for", "condition=Ready", "--timeout", "2m")
	}
	berth := func() time.Duration {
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
	peer := func() time.Duration {
		awaitPods()
		return downtime(t, h, func() { h.MustRun("systemctl", "restart", "--no-block", hostpath.MachineUnit) })
	}
	r.race(t, "repave downtime", 1.5, berth, side{"a bare restart", peer})
}

// downtime counts from when systemd begins to stop the machine. A container host has this machine's clock.
func downtime(t *testing.T, h *lab.TestHost, begin func()) time.Duration {
	ready := awaitNewBoot(t, h, begin)
	stopping, stopped, starting := lastLogged(t, h, unitStopping), lastLogged(t, h, unitStopped), lastLogged(t, h, unitStarting)
	t.Logf("%.2f s to stop, %.2f s stopped, %.2f s to Ready", stopped.Sub(stopping).Seconds(), starting.Sub(stopped).Seconds(), ready.Sub(starting).Seconds())
	return ready.Sub(stopping)
}

// awaitNewBoot returns when a watch has shown the Node as Ready with another boot ID than it had before begin.
func awaitNewBoot(t *testing.T, h *lab.TestHost, begin func()) time.Time {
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
			return time.Now()
		}
	}
	t.Fatal("the Node did not become Ready in a new boot")
	return time.Time{}
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// The IDs of systemd's messages. It forgets a unit's own timestamps when it unloads a stopped one.
const (
	unitStopping = "de5b426a63be47a7b6ac3eaac82e2f6f"
	unitStopped  = "9d1aaa27d60140bd96365438aad20286"
	unitStarting = "7d4958e842da4a758f6c1cdc7b36dcc5"
)

func lastLogged(t *testing.T, h *lab.TestHost, message string) time.Time {
	text := h.MustRun("journalctl", "--quiet", "--lines=1", "--output=short-unix", "UNIT="+hostpath.MachineUnit, "MESSAGE_ID="+message)
	var seconds, micros int64
	if _, err := fmt.Sscanf(text, "%d.%d", &seconds, &micros); err != nil {
		t.Fatalf("the journal has %q for the message %s: %v", text, message, err)
	}
	return time.Unix(seconds, micros*1000)
}
