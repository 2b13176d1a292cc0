package deadlines

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/operation"
)

// awaitingMetal opens this package's own Pending. Any other is the metal controller's, for an operation in its queue.
const awaitingMetal = "waiting for the metal controller of "

// judgeForMetal weighs an out-of-band operation that nobody has started. It needs no enrolled host.
func judgeForMetal(op *v1alpha3.MachineOperation, m *v1alpha3.Machine, settings clusterconfig.Config, now time.Time) verdict {
	if reason, err := operation.CheckMetal(op.Spec.OperationKind, m); err != nil {
		return fail(reason, "%v", err)
	}
	if !settings.Metal.Enabled {
		return fail(operation.ReasonNoExecutor, "%s needs a metal controller, and this cluster has none; run `kubectl berth install --metal`", op.Spec.OperationKind)
	}
	created, deadline := op.CreationTimestamp.Time, operation.StartDeadline(op)
	site := m.Labels[v1alpha3.MachineSiteLabelKey]
	pending := fmt.Sprintf("%s%s, which has until %s to start this; %s", awaitingMetal, siteName(site), deadline.UTC().Format(time.RFC3339), remedy(site, settings))
	queued := op.Status.Phase != "" && !strings.HasPrefix(op.Status.Message, awaitingMetal)
	switch late := !now.Before(deadline); {
	case late && queued:
		return fail(operation.ReasonNotStarted, "this was not started within %s, and now never will be. The last report was: %s", deadline.Sub(created), op.Status.Message)
	case late:
		return fail(operation.ReasonNotStarted, "the metal controller of %s did not start this within %s, and now never will; %s",
			siteName(site), deadline.Sub(created), remedy(site, settings))
	case queued, op.Status.Message == pending:
		return verdict{again: deadline}
	case now.Before(created.Add(headStart)):
		return verdict{again: created.Add(headStart)}
	}
	return verdict{phase: v1alpha3.OperationPhasePending, reason: operation.ReasonPending, message: pending}
}

func siteName(site string) string {
	if site == "" {
		return "the Machines without a site"
	}
	return "site " + site
}

// remedy tells how to get a site's metal controller running.
func remedy(site string, settings clusterconfig.Config) string {
	if slices.Contains(settings.MetalSites(), site) {
		return fmt.Sprintf("see `kubectl -n %s describe pods -l app.kubernetes.io/instance=%s`", clusterconfig.MetalNamespace, clusterconfig.MetalName(site))
	}
	flag, install := "", "--metal-sites-only=false"
	if site != "" {
		// The flag's values replace the stored ones.
		flag, install = " --site "+site, "--metal-site "+strings.Join(append([]string{site}, settings.Metal.Sites...), ",")
	}
	beside := "`berth-controller metal" + flag + "` with the file from `kubectl berth install --metal-kubeconfig FILE`"
	if settings.Controller.Image == "" {
		return "if none runs, start " + beside
	}
	return "if none runs, deploy one with `kubectl berth install " + install + "`, or start " + beside
}

// judgeAtMetal leaves a started operation to the metal controller, which has to clean up even after its Machine.
func judgeAtMetal(op *v1alpha3.MachineOperation, started time.Time, limit time.Duration, now time.Time) verdict {
	if now.Before(started.Add(limit)) {
		return verdict{again: started.Add(limit)}
	}
	return fail(reasonRunLimit, "the metal controller has reported no result in %s, so the state of Machine %s is unknown; check its "+
		"power, boot override and media on the BMC, and then delete this operation. The last report was: %s", limit, op.Spec.MachineRef, op.Status.Message)
}

// over lays a failure over the metal controller's record, from which that can still clean up when it returns.
func (v verdict) over(op *v1alpha3.MachineOperation, now time.Time) v1alpha3.MachineOperationStatus {
	s, ended := *op.Status.DeepCopy(), new(metav1.NewTime(now))
	s.Phase, s.Message, s.CompletedAt = v.phase, v.message, ended
	meta.SetStatusCondition(&s.Conditions, metav1.Condition{
		Type: v1alpha3.MachineOperationConditionCompleted, Status: metav1.ConditionTrue, Reason: v.reason, Message: v.message, LastTransitionTime: *ended,
	})
	for i := range s.Targets {
		s.Targets[i].Phase, s.Targets[i].Message, s.Targets[i].CompletedAt = v.phase, v.message, ended
	}
	return s
}
