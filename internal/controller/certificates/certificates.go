// Package certificates approves or denies the certificate requests of Berth's kubelets. Requests of other nodes are
// left to whoever looks after them.
package certificates

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
)

const (
	agentPrefix = "system:serviceaccount:" + clusterconfig.MachineNamespace + ":"
	nodePrefix  = "system:node:"

	// patience is how long a request may wait for its Machine or Node to catch up with it. A kubelet asks again
	// after a denial, but sits out a quarter of an hour on a request that nobody answers.
	patience = 30 * time.Second
	recheck  = 500 * time.Millisecond
)

var errNotOurs = errors.New("the requester is not one of Berth's nodes")

type reconciler struct {
	client    client.Client
	live      client.Reader
	events    events.EventRecorder
	apiServer apiServer
	condition *servingCondition
}

// Add runs this concern on the leader.
func Add(ctx context.Context, mgr ctrl.Manager) error {
	r := reconciler{
		client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder(clusterconfig.ControllerAccount),
		apiServer: apiServer{config: mgr.GetConfig(), http: mgr.GetHTTPClient(), live: mgr.GetAPIReader()},
		condition: &servingCondition{client: mgr.GetClient(), live: mgr.GetAPIReader()},
	}
	if err := mgr.GetFieldIndexer().IndexField(ctx, &certv1.CertificateSigningRequest{}, byRequester, requester); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).Named("certificates").For(&certv1.CertificateSigningRequest{}).
		Watches(&v1alpha3.RevokedKey{}, handler.EnqueueRequestsFromMapFunc(r.pendingOf)).
		Complete(reconcile.AsReconciler(r.client, r))
}

func (r reconciler) Reconcile(ctx context.Context, csr *certv1.CertificateSigningRequest) (ctrl.Result, error) {
	name, byAgent := strings.CutPrefix(csr.Spec.Username, agentPrefix)
	byAgent = byAgent && csr.Spec.SignerName == certv1.KubeAPIServerClientKubeletSignerName
	if len(csr.Status.Conditions) > 0 || (!byAgent && !byKubelet(csr)) {
		return ctrl.Result{}, nil
	}
	var m *v1alpha3.Machine
	var err error
	if byAgent {
		m, err = r.reviewAgent(ctx, csr, name)
	} else {
		m, err = r.reviewKubelet(ctx, csr)
	}

	no, denied := errors.AsType[*denial](err)
	notOurs := errors.Is(err, errNotOurs)
	switch {
	case (notOurs || denied && no.mayPass) && time.Since(csr.CreationTimestamp.Time) < patience:
		return ctrl.Result{RequeueAfter: recheck}, nil
	case notOurs:
		return ctrl.Result{}, nil
	case denied:
		if m != nil {
			r.events.Eventf(m, nil, corev1.EventTypeWarning, "CertificateDenied", "Deny", "request %s: %s", csr.Name, no)
		}
		return ctrl.Result{}, errors.Join(r.condition.update(ctx, csr, m, no), r.answer(ctx, csr, certv1.CertificateDenied, no.cause))
	case err != nil:
		return ctrl.Result{}, err
	}
	// The kubelet gets its answer even if the Machine cannot be written.
	return ctrl.Result{}, errors.Join(r.condition.update(ctx, csr, m, nil),
		r.answer(ctx, csr, certv1.CertificateApproved, "the request matches Machine "+m.Name))
}

func byKubelet(csr *certv1.CertificateSigningRequest) bool {
	return strings.HasPrefix(csr.Spec.Username, nodePrefix) && slices.Contains(csr.Spec.Groups, nodesGroup) &&
		(csr.Spec.SignerName == certv1.KubeletServingSignerName || csr.Spec.SignerName == certv1.KubeAPIServerClientKubeletSignerName)
}

// reviewAgent reads past the cache: the credential was recorded only a moment ago, perhaps by another replica.
func (r reconciler) reviewAgent(ctx context.Context, csr *certv1.CertificateSigningRequest, name string) (*v1alpha3.Machine, error) {
	var m v1alpha3.Machine
	if err := r.live.Get(ctx, client.ObjectKey{Name: name}, &m); apierrors.IsNotFound(err) {
		return nil, deny("Machine %s does not exist", name)
	} else if err != nil {
		return nil, err
	}
	if err := r.checkNotRevoked(ctx, &m, fleet.NodeName(&m)); err != nil {
		return &m, err
	}
	return &m, checkBootstrap(csr.Spec, &m)
}

func (r reconciler) reviewKubelet(ctx context.Context, csr *certv1.CertificateSigningRequest) (*v1alpha3.Machine, error) {
	name := strings.TrimPrefix(csr.Spec.Username, nodePrefix)
	m, err := fleet.Owner(ctx, r.client, name)
	if err != nil {
		return nil, err
	}
	if err := r.checkNotRevoked(ctx, m, name); err != nil {
		return m, err
	}
	if m == nil {
		return nil, errNotOurs
	}
	if csr.Spec.SignerName == certv1.KubeletServingSignerName {
		return m, r.reviewServing(ctx, csr, m)
	}
	return m, checkClient(csr.Spec, name)
}

func (r reconciler) answer(ctx context.Context, csr *certv1.CertificateSigningRequest, verdict certv1.RequestConditionType, why string) error {
	csr.Status.Conditions = []certv1.CertificateSigningRequestCondition{{
		Type: verdict, Status: corev1.ConditionTrue, Reason: "Berth" + string(verdict), Message: why,
	}}
	if err := r.client.SubResource("approval").Update(ctx, csr); err != nil {
		return fleet.IgnoreStale(err)
	}
	ctrl.LoggerFrom(ctx).Info("answered a certificate request", "verdict", verdict, "requester", csr.Spec.Username, "why", why)
	return nil
}
