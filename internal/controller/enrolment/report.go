package enrolment

import (
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
)

// attempt is what is known about a request so far. It holds no secret.
type attempt struct {
	source  string
	name    string
	key     enroll.Hash
	machine *v1alpha3.Machine
}

// reporter writes the log and Events. Anyone can cause a refusal, so those are rationed.
type reporter struct {
	log    logr.Logger
	events events.EventRecorder

	lines, warnings *rate.Limiter
	perMachine      *buckets
}

func newReporter(mgr ctrl.Manager) *reporter {
	return &reporter{
		log: mgr.GetLogger().WithName("enrolment"), events: mgr.GetEventRecorder(clusterconfig.ControllerAccount),
		lines: rate.NewLimiter(10, 500), warnings: rate.NewLimiter(1, 100), perMachine: newBuckets(rate.Every(5*time.Minute), 3),
	}
}

func (r *reporter) note(message string, keysAndValues ...any) {
	if r.lines.Allow() {
		r.log.Info(message, keysAndValues...)
	}
}

func (r *reporter) refused(a *attempt, no *enroll.Refusal) {
	r.note("refused a host", "source", a.source, "machine", a.name, "key", a.key, "reason", no.Reason, "cause", no.Message)
	r.warn(a, string(no.Reason), "refused the host at "+a.source+": "+no.Message)
}

func (r *reporter) warn(a *attempt, reason, message string) {
	if a.machine != nil && r.perMachine.allow(string(a.machine.UID)) && r.warnings.Allow() {
		r.events.Eventf(a.machine, nil, corev1.EventTypeWarning, reason, "Enrol", "%.1000s", message)
	}
}

func (r *reporter) enrolled(a *attempt) {
	pin := a.machine.Status.Identity
	r.log.Info("enrolled a host", "source", a.source, "machine", a.name, "key", a.key, "keyType", pin.KeyType,
		"admittedBy", pin.AdmittedBy, "token", pin.TokenID)
	r.events.Eventf(a.machine, nil, corev1.EventTypeNormal, "Enrolled", "Enrol",
		"pinned the %s key %s of the host at %s, admitted by %s", pin.KeyType, a.key, a.source, pin.AdmittedBy)
}
