// Package sitetoken keeps a valid join token for each Site in a Secret, for whatever makes the Site's hosts to read.
package sitetoken

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
)

const (
	// A token is replaced halfway through its life, so the one in the Secret is always good for overlap more.
	life    = 24 * time.Hour
	overlap = life / 2
	// lookAgain is how soon a new CA or address of the controller's reaches the Secret.
	lookAgain = 5 * time.Minute
	// controlPlaneSite is the name that manifests give the Site of the cluster's own nodes, which no host joins.
	controlPlaneSite = "cluster"
)

type reconciler struct {
	client client.Client
	live   client.Reader
}

// Add runs this concern on the leader.
func Add(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("sitetoken").For(&v1alpha3.Site{}).Owns(&corev1.Secret{}).
		Complete(reconcile.AsReconciler(mgr.GetClient(), reconciler{mgr.GetClient(), mgr.GetAPIReader()}))
}

func (r reconciler) Reconcile(ctx context.Context, s *v1alpha3.Site) (result ctrl.Result, err error) {
	const kind = v1alpha3.SiteConditionTokenRefresherReady
	key := fleet.SystemObject(jointoken.SiteSecretName(s.Name))
	c := fleet.Condition(kind, true, "Refreshed", fmt.Sprintf("Secret %s holds a token that is good for at least %.0f hours", key, overlap.Hours()))
	if enabled(s) {
		result.RequeueAfter, err = r.refresh(ctx, s, key)
	} else {
		c, err = fleet.Condition(kind, false, "Disabled", "no token is kept for this Site"), r.withdraw(ctx, s)
	}
	if err != nil {
		c, result = fleet.Condition(kind, false, v1alpha3.ReasonFailed, err.Error()), ctrl.Result{}
	}
	return result, errors.Join(err, fleet.IgnoreStale(fleet.ApplySiteCondition(ctx, r.client, s, "sitetoken", c)))
}

func enabled(s *v1alpha3.Site) bool {
	c := s.Spec.Components.TokenRefresher
	return s.Name != controlPlaneSite && s.DeletionTimestamp == nil && (c == nil || c.Enabled == nil || *c.Enabled)
}

// withdraw ends the Site's tokens at once.
func (r reconciler) withdraw(ctx context.Context, s *v1alpha3.Site) error {
	var secrets corev1.SecretList
	err := r.client.List(ctx, &secrets, client.InNamespace(clusterconfig.Namespace))
	for i := range secrets.Items {
		if metav1.IsControlledBy(&secrets.Items[i], s) {
			err = errors.Join(err, client.IgnoreNotFound(r.client.Delete(ctx, &secrets.Items[i])))
		}
	}
	return err
}

// refresh returns when to look again.
func (r reconciler) refresh(ctx context.Context, s *v1alpha3.Site, key client.ObjectKey) (time.Duration, error) {
	endpoint, caHash, err := r.controller(ctx)
	if err != nil {
		return 0, err
	}
	var holder *corev1.Secret
	var left time.Duration
	// The cache may lack what was just written, and a token too many would be a credential too many.
	for _, reader := range []client.Reader{r.client, r.live} {
		holder = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Type: jointoken.SiteSecretType}
		if left, err = timeLeft(ctx, reader, s, holder); err != nil {
			return 0, err
		}
		if left > overlap && string(holder.Data["endpoint"]) == endpoint && string(holder.Data["caHash"]) == caHash {
			return min(left-overlap, lookAgain), nil
		}
	}
	spec := jointoken.Spec{Site: s.Name, ExpiresAt: time.Now().UTC().Add(life).Truncate(time.Second)}
	token, record, err := jointoken.New(spec)
	if err != nil {
		return 0, err
	}
	for _, secret := range []*corev1.Secret{record, holder} {
		secret.OwnerReferences = fleet.OwnedBySite(s)
		metav1.SetMetaDataLabel(&secret.ObjectMeta, v1alpha3.LabelSiteComponent, s.Name)
	}
	holder.Data = map[string][]byte{
		"token": []byte(token.Reveal()), "expiresAt": []byte(spec.ExpiresAt.Format(time.RFC3339)), "endpoint": []byte(endpoint), "caHash": []byte(caHash),
	}
	// If the holder cannot be written, each try would leave a token behind.
	if err := store(ctx, client.NewDryRunClient(r.client), holder.DeepCopy()); err != nil {
		return 0, err
	}
	if err := r.client.Create(ctx, record); err != nil {
		return 0, err
	}
	return lookAgain, store(ctx, r.client, holder)
}

func store(ctx context.Context, c client.Client, s *corev1.Secret) error {
	if s.ResourceVersion == "" {
		return c.Create(ctx, s)
	}
	return c.Update(ctx, s)
}

// timeLeft reads the holder, and returns how long its token is good for.
func timeLeft(ctx context.Context, r client.Reader, s *v1alpha3.Site, holder *corev1.Secret) (time.Duration, error) {
	if err := r.Get(ctx, client.ObjectKeyFromObject(holder), holder); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	if holder.Type != jointoken.SiteSecretType {
		return 0, fmt.Errorf("the Secret %s/%s is not Berth's; rename it, or turn components.tokenRefresher off", holder.Namespace, holder.Name)
	}
	token, readable := enroll.ParseToken(string(holder.Data["token"]))
	if !readable || !metav1.IsControlledBy(holder, s) {
		return 0, nil
	}
	var secret corev1.Secret
	if err := r.Get(ctx, fleet.SystemObject(jointoken.SecretName(token.ID)), &secret); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	if record, damaged := jointoken.FromSecret(&secret); damaged == nil && record.Matches(token) {
		return time.Until(record.Spec.ExpiresAt), nil
	}
	return 0, nil
}

func (r reconciler) controller(ctx context.Context) (endpoint, caHash string, err error) {
	settings, err := fleet.Settings(ctx, r.client)
	if err != nil {
		return "", "", err
	}
	published, err := fleet.Entry(ctx, r.client, fleet.SystemObject(clusterconfig.CAName), clusterconfig.CAKey)
	if err != nil {
		return "", "", err
	}
	cas, err := cert.ParseCertsPEM([]byte(published))
	if err != nil {
		return "", "", err
	}
	return settings.Endpoint, string(enroll.HashKey(cas[0].RawSubjectPublicKeyInfo)), nil
}
