package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// forcedDrainLimit is how long a forced drain waits for the pods that it has deleted.
	forcedDrainLimit = 2 * time.Minute
	uncordonLimit    = 2 * time.Minute
	// podsNamed bounds how many pods a message names.
	podsNamed = 3
)

// hasNode is false on a host whose join never got that far, and so has nothing to drain.
func (r *runner) hasNode() bool { return r.machine.bootstrapped() && r.machine.node != nil }

func (r *runner) cordon(ctx context.Context) error {
	if !r.hasNode() {
		return nil
	}
	return r.machine.node.Cordon(ctx, r.journal.Current.UID)
}

func (r *runner) uncordon(ctx context.Context) error {
	// After a reset the Node stays cordoned until the controller removes it.
	if r.leaving() || !r.hasNode() {
		return nil
	}
	e := r.journal.Current
	err := r.machine.node.Uncordon(ctx, e.UID)
	if err != nil && time.Since(r.stepSince) > uncordonLimit {
		end := *e.Outcome
		end.Message = clip(fmt.Sprintf("%s; the Node stays cordoned until the agent can lift that: %v", end.Message, err))
		return &end
	}
	return err
}

// liftStrayCordon runs between operations. It finds the cordon of one that could not lift it, as when the host was
// reset in the middle and has joined again.
func (r *runner) liftStrayCordon(ctx context.Context) {
	if owner := r.machine.node.CordonedFor(); owner != "" && r.machine.ready() && !r.machine.updating() {
		_ = r.machine.node.Uncordon(ctx, owner) // The next pass tries again.
	}
}

// drain asks once for each pod to go, and says which are left and why.
func (r *runner) drain(ctx context.Context) error {
	if !r.hasNode() {
		return nil
	}
	p := r.journal.Current.Parameters
	overdue := time.Since(r.stepSince) - p.DrainTimeout
	pods, err := r.machine.node.Pods(ctx)
	listed := err == nil
	if listed {
		err = r.removePods(ctx, pods, p.Force && overdue > 0)
	}
	switch {
	case err == nil || overdue <= 0:
		return err
	case !p.Force:
		return failed(reasonDrainFailed, "the drain did not end within %s, so nothing else was done: %v", p.DrainTimeout, err)
	case overdue > forcedDrainLimit && listed:
		return nil // Stopping the machine ends what is left.
	}
	return err
}

func (r *runner) removePods(ctx context.Context, pods []corev1.Pod, force bool) error {
	node := r.machine.node
	remove := node.Evict
	if force {
		remove = node.Delete
	}
	var blocked, ending []string
	for _, pod := range podsToDrain(pods, r.machine.ready(), r.journal.Current.StepBegan, r.link.Now()) {
		name := pod.Namespace + "/" + pod.Name
		if pod.DeletionTimestamp == nil {
			if err := remove(ctx, &pod); err != nil {
				blocked = append(blocked, fmt.Sprintf("pod %s cannot be evicted: %s", name, evictionRefusal(err)))
				continue
			}
		}
		ending = append(ending, "waiting for pod "+name+" to end")
	}
	left := slices.Concat(blocked, ending)
	if len(left) == 0 {
		return nil
	}
	if more := len(left) - podsNamed; more > 0 {
		left = append(left[:podsNamed], fmt.Sprintf("and %d more", more))
	}
	return errors.New(strings.Join(left, "; "))
}

// podsToDrain leaves out the pods that belong to the node, those that have ended, those whose end a sick kubelet
// will never confirm, and those that came in spite of the cordon and would only come again.
func podsToDrain(pods []corev1.Pod, nodeReady bool, cordoned, now time.Time) []corev1.Pod {
	const clockMargin = 3 * time.Second
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
		_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
		owner := metav1.GetControllerOf(&pod)
		return pod.CreationTimestamp.After(cordoned.Add(clockMargin)) || mirror || (owner != nil && owner.Kind == "DaemonSet") ||
			pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed ||
			(!nodeReady && pod.DeletionTimestamp != nil && now.After(pod.DeletionTimestamp.Time))
	})
}

// evictionRefusal prefers the detail, which names the budget, to the API server's general sentence.
func evictionRefusal(err error) string {
	if cause, found := apierrors.StatusCause(err, "DisruptionBudget"); found {
		return cause.Message
	}
	return err.Error()
}
