package rollout

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/operation"
)

const (
	// Finalizer keeps an operation until it is really over, and until a halt that it causes is on record.
	Finalizer = "berth.unbounded-cloud.io/record-rollout"
	// Label holds, on an operation, the UID of the configuration whose rollout made it.
	Label = "berth.unbounded-cloud.io/configuration-uid"

	noteKey = "berth.unbounded-cloud.io/rollout"
)

const (
	// claimLimit is how long an operation holds a place without its agent having started it.
	claimLimit = 45 * time.Second
	timeToLive = week

	firstBackOff, lastBackOff = 15 * time.Second, 30 * time.Minute
)

// note is what a rollout knew when it made an operation. It is an annotation, which no agent can change.
type note struct {
	Configuration types.UID `json:"configuration"`
	Machine       types.UID `json:"machine"`
	// Serial orders a Machine's attempts, and Try counts those at one revision.
	Serial   int    `json:"serial"`
	Try      int    `json:"try"`
	Revision string `json:"revision"`
	// Moves says that the Machine ran another version.
	Moves     bool      `json:"moves,omitempty"`
	ResumedAt time.Time `json:"resumedAt,omitzero"`
}

// attempt is an operation that a rollout has made.
type attempt struct {
	note
	op *v1alpha3.MachineOperation
	// host is nil if the Machine is gone, or has lost its host.
	host *host
}

// attemptIn returns nil for anyone else's operation. One that has lost its note belongs to no configuration.
func attemptIn(op *v1alpha3.MachineOperation) *attempt {
	a := &attempt{op: op}
	if text, noted := op.Annotations[noteKey]; noted && json.Unmarshal([]byte(text), &a.note) == nil || slices.Contains(op.Finalizers, Finalizer) {
		return a
	}
	return nil
}

func (a *attempt) version() string { return a.op.Spec.Parameters[operation.ParamVersion] }

func (a *attempt) upTo() v1alpha3.Disruption {
	return v1alpha3.Disruption(a.op.Spec.Parameters[operation.ParamUpTo])
}

func (a *attempt) succeeded() bool { return a.op.Status.Phase == v1alpha3.OperationPhaseComplete }

// stillPending reports whether the host asks for just what this attempt was to bring.
func (a *attempt) stillPending() bool {
	if a == nil || a.host == nil {
		return false
	}
	p := a.host.pending()
	return p != nil && p.VersionName == a.version() && p.Revision == a.Revision
}

func (a *attempt) retryAt() time.Time {
	return endOf(a.op).Add(min(firstBackOff<<min(max(a.Try-1, 0), 10), lastBackOff))
}

// newAttempt names the operation after its place in the Machine's series, so that no place is taken twice.
func (r *rollout) newAttempt(t turn) *v1alpha3.MachineOperation {
	h, c, pending := t.host, r.config, t.host.pending()
	n := note{
		Configuration: c.UID, Machine: h.UID, Serial: 1, Try: t.tries + 1,
		Revision: pending.Revision, Moves: h.runs() != h.desired(), ResumedAt: r.resumedAt().UTC(),
	}
	if h.last != nil {
		n.Serial = h.last.Serial + 1
	}
	text, _ := json.Marshal(n) // Nothing in a note can fail to be encoded.

	parameters := Parameters(c.Spec.UpdateStrategy, t.drain)
	parameters[operation.ParamVersion], parameters[operation.ParamUpTo] = h.desired(), string(cmp.Or(pending.Disruption, v1alpha3.DisruptionLive))
	if !t.closes.IsZero() {
		parameters[operation.ParamNotAfter] = t.closes.UTC().Format(time.RFC3339)
	}
	sum := sha256.Sum256(fmt.Append(nil, c.UID, h.UID, n.Serial))
	return &v1alpha3.MachineOperation{
		ObjectMeta: metav1.ObjectMeta{
			Name:   fmt.Sprintf("%s-%x", strings.TrimRight(fmt.Sprintf("%.52s", h.desired()+"-"+h.Name), ".-"), sum[:5]),
			Labels: map[string]string{Label: string(c.UID)}, Annotations: map[string]string{noteKey: string(text)}, Finalizers: []string{Finalizer},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: v1alpha3.GroupVersion.String(), Kind: "MachineConfiguration", Name: c.Name, UID: c.UID, Controller: new(true),
			}},
		},
		Spec: v1alpha3.MachineOperationSpec{
			MachineRef: h.Name, OperationKind: v1alpha3.OperationNodeRepave, Parameters: parameters,
			StartDeadlineSeconds: new(int32(claimLimit.Seconds())), TTLSecondsAfterFinished: new(int32(timeToLive.Seconds())),
		},
	}
}

// Parameters are those of a NodeRepave that keeps to a strategy's time limits.
func Parameters(strategy v1alpha3.MachineConfigurationUpdateStrategy, drain bool) map[string]string {
	parameters := map[string]string{operation.ParamDrain: strconv.FormatBool(drain)}
	limits := map[string]*int32{operation.ParamSettle: strategy.SettleSeconds, operation.ParamHealthTimeout: strategy.HealthTimeoutSeconds}
	if drain {
		limits[operation.ParamDrainTimeout] = strategy.DrainTimeoutSeconds
	}
	for key, seconds := range limits {
		if seconds != nil {
			parameters[key] = fmt.Sprintf("%ds", *seconds)
		}
	}
	return parameters
}
