package sshinstall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/sshinstall/remote"
)

// manager is the field manager of the status, and marks the tokens. The installer's admission policy names it too.
const manager = "berth-ssh"

var (
	errGone      = errors.New("the Machine was deleted, or no longer matches")
	errOvertaken = errors.New("the Machine keeps changing; run the command again")
)

// reread asks the API server itself, since the view may lag.
func (in *Installer) reread(ctx context.Context, known *v1alpha3.Machine) (*v1alpha3.Machine, error) {
	u, err := in.machines.Get(ctx, known.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && u.GetUID() != known.UID {
		return nil, errGone
	}
	if err != nil {
		return nil, fmt.Errorf("read the Machine: %w", err)
	}
	return decode(u)
}

func decode(u *unstructured.Unstructured) (*v1alpha3.Machine, error) {
	m := &v1alpha3.Machine{}
	return m, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, m)
}

// record pins the keys that were seen and sets SSHReachable, by compare-and-swap and only if that changes anything.
// It returns errOvertaken if the Machine is no longer the one that the attempt was about.
func (in *Installer) record(ctx context.Context, m *v1alpha3.Machine, seen remote.HostKeys, o outcome) error {
	backoff := wait.Backoff{Steps: 12, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 1}
	return retry.RetryOnConflict(backoff, func() error {
		live, err := in.reread(ctx, m)
		if err != nil {
			return err
		}
		if overtaken(m, live, seen, o) {
			return errOvertaken
		}
		status, changed := nextStatus(live, m.Generation, seen, o)
		if !changed {
			return nil
		}
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&status)
		if err != nil {
			return err
		}
		u := &unstructured.Unstructured{Object: map[string]any{"status": fields}}
		u.SetGroupVersionKind(v1alpha3.GroupVersion.WithKind("Machine"))
		u.SetName(live.Name)
		u.SetResourceVersion(live.ResourceVersion)
		if _, err := in.machines.ApplyStatus(ctx, live.Name, u, metav1.ApplyOptions{FieldManager: manager, Force: true}); err != nil {
			return fmt.Errorf("write the Machine's status: %w", err)
		}
		return nil
	})
}

func overtaken(m, live *v1alpha3.Machine, seen remote.HostKeys, o outcome) bool {
	if live.DeletionTimestamp != nil || !equality.Semantic.DeepEqual(m.Spec.SSH, live.Spec.SSH) {
		return true
	}
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	want := expected(live)
	joinedOrLeft := mayHaveHost(live) != mayHaveHost(m) || live.WasReset() != m.WasReset()
	return differ(want.Host, seen.Host) || differ(want.Bastion, seen.Bastion) || joinedOrLeft && o.reason != reasonInstalled
}

// nextStatus returns all that this package owns in a Machine's status.
func nextStatus(m *v1alpha3.Machine, generation int64, seen remote.HostKeys, o outcome) (status v1alpha3.MachineStatus, changed bool) {
	old := pinned(m)
	pins := remote.HostKeys{Host: cmp.Or(seen.Host, old.Host), Bastion: cmp.Or(seen.Bastion, old.Bastion)}
	if pins != (remote.HostKeys{}) {
		status.SSH = &v1alpha3.SSHStatus{Fingerprint: pins.Host, BastionFingerprint: pins.Bastion}
	}
	condition := metav1.Condition{
		Type: v1alpha3.MachineConditionSSHReachable, Status: metav1.ConditionFalse,
		Reason: o.reason, Message: o.message, ObservedGeneration: generation,
	}
	if o.reachable() {
		condition.Status = metav1.ConditionTrue
	}
	if last := meta.FindStatusCondition(m.Status.Conditions, condition.Type); last != nil {
		status.Conditions = []metav1.Condition{*last}
		// The last failure stays in view during a retry, which would otherwise cost two writes.
		if o.reason == reasonLoggedIn && last.Status == condition.Status && last.ObservedGeneration == generation {
			condition = *last
		}
	}
	changed = meta.SetStatusCondition(&status.Conditions, condition)
	return status, changed || pins != old
}
