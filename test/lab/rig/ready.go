package rig

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Ready returns nil if the named Node is Ready, and its kubelet has said so since the host was last powered on. A Node
// whose host has just died still reads as Ready for most of a minute.
func (h *Host) Ready(ctx context.Context, name string) error {
	h.mu.Lock()
	poweredOn := h.poweredOn
	h.mu.Unlock()

	var node corev1.Node
	if err := h.cluster.Client.Get(ctx, client.ObjectKey{Name: name}, &node); err != nil {
		return err
	}
	for _, c := range node.Status.Conditions {
		switch {
		case c.Type != corev1.NodeReady:
		case c.Status != corev1.ConditionTrue:
			return fmt.Errorf("its Ready condition is %s: %s", c.Status, c.Message)
		// The time is cut to whole seconds, so the last word of an earlier boot never passes.
		case c.LastHeartbeatTime.Time.Before(poweredOn):
			return errors.New("its kubelet has not reported since the host booted")
		default:
			return nil
		}
	}
	return errors.New("it has no Ready condition")
}
