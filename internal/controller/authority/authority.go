// Package authority keeps Berth's CA: it makes it once, publishes its certificate, and loads it on every replica, along
// with any serving certificate of the user's.
package authority

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

// consent, on the CA's ConfigMap, names the hash of a CA that may be given up although hosts depend on it. It stays
// afterwards, for the replicas that still hold that CA.
const consent = fleet.AnnotationPrefix + "replace-ca"

func inUse(trusted enroll.Hash) error {
	return fmt.Errorf("the Secret berth-system/berth-ca is missing or holds another CA than the one that hosts trust; "+
		"restore it from a backup, or give up that CA with `kubectl -n berth-system annotate --overwrite configmap berth-ca %s=%s` "+
		"(create the ConfigMap if it is gone); every host must then run `berth reset`, which keeps its workloads' data, "+
		"and `berth join` with the new hash, which needs no token", consent, cmp.Or(trusted, "unknown"))
}

// Keeper holds the CA of this replica.
type Keeper struct {
	client client.Client
	live   client.Reader

	mu      sync.Mutex
	current ca.Trust
	problem error
}

// Add runs a Keeper on every replica.
func Add(mgr ctrl.Manager) (*Keeper, error) {
	k := &Keeper{client: mgr.GetClient(), live: mgr.GetAPIReader(), problem: errors.New("the CA is not loaded yet")}
	request := ctrl.Request{NamespacedName: fleet.SystemObject(clusterconfig.CAName)}
	atStart := source.Func(func(_ context.Context, q workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		q.Add(request)
		return nil
	})
	atChange := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []ctrl.Request {
		settings, _ := fleet.Settings(ctx, k.client) // Once they can be read, their ConfigMap brings us back.
		if !slices.Contains([]string{clusterconfig.CAName, clusterconfig.ConfigMap, settings.Controller.TLSSecret}, o.GetName()) {
			return nil
		}
		return []ctrl.Request{request}
	})
	return k, ctrl.NewControllerManagedBy(mgr).Named("authority").
		Watches(&corev1.Secret{}, atChange).
		Watches(&corev1.ConfigMap{}, atChange).
		WatchesRawSource(atStart).
		WithOptions(controller.Options{
			NeedLeaderElection: new(false),
			RateLimiter:        workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](50*time.Millisecond, 15*time.Second),
		}).
		Complete(k)
}

// Current returns the CA, or why there is none. Once loaded, a CA stays in use until a proper successor is.
func (k *Keeper) Current() (ca.Trust, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.current.CA == nil {
		return ca.Trust{}, k.problem
	}
	return k.current, nil
}

// Reconcile loads the CA, making and publishing it where that is safe.
func (k *Keeper) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	loaded, err := k.ensure(ctx, req.NamespacedName)
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		return ctrl.Result{}, nil // Another replica was first, and its write brings us back.
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.problem = err; err != nil {
		return ctrl.Result{}, err
	}
	if k.current.CA == nil || k.current.Hash() != loaded.Hash() {
		ctrl.LoggerFrom(ctx).Info("loaded the CA", "caHash", loaded.Hash())
	}
	k.current = loaded
	return ctrl.Result{}, nil
}

func (k *Keeper) ensure(ctx context.Context, key client.ObjectKey) (loaded ca.Trust, err error) {
	named := metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}
	published, secret := &corev1.ConfigMap{ObjectMeta: named}, &corev1.Secret{ObjectMeta: named}
	if err := k.live.Get(ctx, key, published); client.IgnoreNotFound(err) != nil {
		return loaded, err
	}
	err = k.live.Get(ctx, key, secret)
	if apierrors.IsNotFound(err) {
		err = k.create(ctx, secret, published)
	}
	if err != nil {
		return loaded, err
	}
	if loaded.CA, err = ca.Load(secret.Data); err != nil {
		return loaded, fmt.Errorf("the Secret %s is damaged (%w); restore it from a backup", key, err)
	}
	if err := k.addOwn(ctx, &loaded, published); err != nil {
		return loaded, err
	}
	return loaded, k.publish(ctx, loaded, published)
}

func (k *Keeper) create(ctx context.Context, secret *corev1.Secret, published *corev1.ConfigMap) (err error) {
	if err := k.mayReplace(ctx, published, k.displaced(published, "")); err != nil {
		return err
	}
	if secret.Data, err = ca.Generate(time.Now()); err != nil {
		return err
	}
	return k.client.Create(ctx, secret)
}

// displaced returns the hash of the CA, published or in use here, whose place another would take, or "" if none is known.
func (k *Keeper) displaced(published *corev1.ConfigMap, by enroll.Hash) enroll.Hash {
	if certs, err := cert.ParseCertsPEM([]byte(published.Data[clusterconfig.CAKey])); err == nil {
		if hash := enroll.HashKey(certs[0].RawSubjectPublicKeyInfo); hash != by {
			return hash
		}
	}
	if current, err := k.Current(); err == nil && current.Hash() != by {
		return current.Hash()
	}
	return ""
}

func (k *Keeper) publish(ctx context.Context, loaded ca.Trust, cm *corev1.ConfigMap) error {
	before := cm.DeepCopy()
	if old := k.displaced(cm, loaded.Hash()); old != "" {
		// After a rotation, hosts that trust the old CA still verify the new one.
		if !slices.Contains(loaded.Earlier(), old) {
			if err := k.mayReplace(ctx, cm, old); err != nil {
				return err
			}
		}
		metav1.SetMetaDataAnnotation(&cm.ObjectMeta, consent, string(old))
	} else if named, err := enroll.ParseHash(cm.Annotations[consent]); err != nil || named == loaded.Hash() {
		delete(cm.Annotations, consent) // It was not needed, and must not lie in wait for a later loss.
	}
	cm.Data = map[string]string{clusterconfig.CAKey: loaded.Bundle}
	switch {
	case cm.ResourceVersion == "":
		return k.client.Create(ctx, cm)
	case equality.Semantic.DeepEqual(before, cm):
		return nil
	}
	return k.client.Update(ctx, cm)
}

// mayReplace fails if a host may trust the old CA, whose hash is "" if it is not known. Machines that were applied
// along with Berth itself, before there was any CA, do not count.
func (k *Keeper) mayReplace(ctx context.Context, published *corev1.ConfigMap, old enroll.Hash) error {
	given := published.Annotations[consent]
	if named, err := enroll.ParseHash(given); (err == nil && named == old) || (old == "" && given != "") {
		return nil
	}
	var machines v1alpha3.MachineList
	for {
		if err := k.live.List(ctx, &machines, client.Limit(100), client.Continue(machines.Continue)); err != nil {
			return err
		}
		if slices.ContainsFunc(machines.Items, func(m v1alpha3.Machine) bool { return old != "" || fleet.KeyHash(&m) != "" }) {
			return inUse(old)
		}
		if machines.Continue == "" {
			return nil
		}
		machines = v1alpha3.MachineList{ListMeta: machines.ListMeta}
	}
}
