package history

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/telemetry"
)

var (
	// spans run from a quarter of a second to over an hour.
	spans = prometheus.ExponentialBuckets(0.25, 4, 8)

	ended = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "berth_operations_total", Help: "Operations on one Machine that have ended.",
	}, []string{"kind", "phase"})
	operationTime = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name: "berth_operation_duration_seconds", Help: "How long they ran.", Buckets: spans,
	}, []string{"kind"})
	stepTime = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
		Name: "berth_operation_step_duration_seconds", Help: "How long their steps took, as the controller saw them.", Buckets: spans,
	}, []string{"kind", "step"})
)

// maxSteps bounds the trace of an operation whose agent keeps changing its mind.
const maxSteps = 64

type step struct {
	name  string
	began time.Time
}

// timings holds the steps so far of each operation under way. One informer's handlers never run at once.
type timings map[types.UID][]step

// stepOf keeps what a host makes up out of the labels.
func stepOf(op *v1alpha3.MachineOperation) string {
	if len(op.Status.Targets) == 0 || op.Status.Phase != v1alpha3.OperationPhaseInProgress {
		return ""
	}
	kind, stage := op.Spec.OperationKind, op.Status.Targets[0].Stage
	if operation.InHost(kind) && !slices.Contains(operation.Steps(kind, operation.Parameters{Drain: true, UpTo: v1alpha3.DisruptionRepave}), operation.Step(stage)) {
		return "Other"
	}
	return string(stage)
}

func (t timings) see(before, op *v1alpha3.MachineOperation) {
	if op.Spec.MachineRef == "" || before.Status.IsTerminal() || (stepOf(before) == stepOf(op) && !op.Status.IsTerminal()) {
		return
	}
	now, kind, steps := time.Now(), string(op.Spec.OperationKind), t[op.UID]
	if len(steps) >= maxSteps {
		steps = steps[1:]
	}
	if len(steps) > 0 && stepOf(before) != "" {
		stepTime.WithLabelValues(kind, stepOf(before)).Observe(now.Sub(steps[len(steps)-1].began).Seconds())
	}
	if t[op.UID] = append(steps, step{stepOf(op), now}); !op.Status.IsTerminal() {
		return
	}
	ended.WithLabelValues(kind, string(op.Status.Phase)).Inc()
	// An earlier leader has seen the start of any other.
	if len(steps) > 0 && (steps[0].name == string(operation.Claim) || operation.OutOfBand(op.Spec.OperationKind)) {
		operationTime.WithLabelValues(kind).Observe(now.Sub(steps[0].began).Seconds())
	}
	export(op, t[op.UID])
	delete(t, op.UID)
}

// export makes the trace of an operation once it is over. Its last step only marks the end.
func export(op *v1alpha3.MachineOperation, steps []step) {
	ctx, whole := telemetry.Tracer().Start(context.Background(), string(op.Spec.OperationKind), trace.WithTimestamp(op.CreationTimestamp.Time),
		trace.WithAttributes(attribute.String("berth.operation", op.Name), attribute.String("berth.machine", op.Spec.MachineRef)))
	for i, s := range steps[:len(steps)-1] {
		_, part := telemetry.Tracer().Start(ctx, s.name, trace.WithTimestamp(s.began))
		part.End(trace.WithTimestamp(steps[i+1].began))
	}
	var failure error
	if op.Status.Phase == v1alpha3.OperationPhaseFailed {
		failure = errors.New(brief.Clip(op.Status.Message, 1000))
	}
	telemetry.End(whole, failure)
}
