// Package announce tells hosts, on the ConfigMap that they all watch, when the pull secret or a CA has changed and how long
// the fleet should take to follow a change. That costs one write, however many hosts there are.
package announce

import (
	"context"
	"encoding/pem"
	"math/bits"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
)

// hostsPerSecond is the most that follow a change each second, by renewing or by restarting a service.
const hostsPerSecond = 16

// lookAgain is how soon a change of the cluster's client CA is noticed, which the controller may not watch.
const lookAgain = 30 * time.Second

type reconciler struct {
	client client.Client
	live   client.Reader
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	settings := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: fleet.SystemObject(clusterconfig.ConfigMap)}}
	})
	noToken := predicate.NewPredicateFuncs(func(o client.Object) bool { return o.(*corev1.Secret).Type != jointoken.SecretType })
	comesOrGoes := predicate.Funcs{UpdateFunc: func(event.UpdateEvent) bool { return false }}
	return ctrl.NewControllerManagedBy(mgr).Named("announce").
		Watches(&corev1.ConfigMap{}, settings).
		Watches(&corev1.Secret{}, settings, builder.WithPredicates(noToken)).
		Watches(&v1alpha3.Machine{}, settings, builder.WithPredicates(comesOrGoes)).
		Complete(reconciler{mgr.GetClient(), mgr.GetAPIReader()})
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var cm corev1.ConfigMap
	if err := r.client.Get(ctx, request.NamespacedName, &cm); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	settings, err := clusterconfig.Parse(cm.Data)
	if err != nil {
		return ctrl.Result{}, nil // Enrolment reports it, and the correction brings this back.
	}
	var machines v1alpha3.MachineList
	if err := r.client.List(ctx, &machines, client.UnsafeDisableDeepCopy); err != nil {
		return ctrl.Result{}, err
	}
	news := clusterconfig.NewsOn(cm.Annotations)
	news.Spread = spread(len(machines.Items))

	var secret corev1.Secret
	if settings.PullSecret == "" {
		news.Logins = clusterconfig.NoLogins
	} else if err := r.client.Get(ctx, fleet.SystemObject(settings.PullSecret), &secret); err == nil {
		news.Logins = clusterconfig.LoginsRevision(string(secret.UID), secret.Data[corev1.DockerConfigJsonKey])
	} else if !apierrors.IsNotFound(err) { // Many rotate a Secret by deleting it first, which is no news yet.
		return ctrl.Result{}, err
	}
	if _, news.Makers, err = fleet.TPMRoots(ctx, r.client); err != nil {
		return ctrl.Result{}, err
	}
	// While a CA cannot be read, hosts keep what they have, and enrolment reports it.
	if anchors, err := r.anchors(ctx, settings); err == nil {
		news.Anchors = anchors
	}
	if news != clusterconfig.NewsOn(cm.Annotations) {
		next := cm.DeepCopy()
		next.Annotations = news.Annotate(next.Annotations)
		if err := r.client.Patch(ctx, next, client.MergeFrom(&cm)); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
	}
	return ctrl.Result{RequeueAfter: lookAgain}, nil
}

// anchors is what a grant made now would have.
func (r reconciler) anchors(ctx context.Context, settings clusterconfig.Config) (string, error) {
	published, err := fleet.Entry(ctx, r.client, fleet.SystemObject(clusterconfig.CAName), clusterconfig.CAKey)
	if err != nil {
		return "", err
	}
	_, others := pem.Decode([]byte(published)) // Berth's own CA comes first.
	g := enroll.Grant{Controller: enroll.Endpoint{URL: settings.Endpoint, CA: strings.TrimSuffix(published, string(others))}}
	if g.APIServer, err = fleet.APIServer(ctx, r.client, settings); err != nil {
		return "", err
	}
	g.ClientCA, err = fleet.ClientCA(ctx, r.live)
	return g.Anchors(), err
}

// spread moves in powers of two, so that a growing fleet is seldom told of it.
func spread(machines int) time.Duration {
	return time.Second << bits.Len(uint(machines/hostsPerSecond))
}
