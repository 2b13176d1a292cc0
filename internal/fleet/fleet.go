// Package fleet is what the controller's concerns share: how Machines, Nodes, accounts and operations belong together,
// the indexes that find one from another, and the way status is written.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
)

// AnnotationPrefix starts every annotation that the controller keeps.
const AnnotationPrefix = "berth.unbounded-cloud.io/"

const (
	byNodeName = "nodeName"
	byKeyHash  = "keyHash"
	byAddress  = "address"
)

// Index prepares a cache for the look-ups of this package.
func Index(ctx context.Context, cache client.FieldIndexer) error {
	return errors.Join(
		cache.IndexField(ctx, &v1alpha3.Machine{}, byNodeName, func(o client.Object) []string {
			return []string{NodeName(o.(*v1alpha3.Machine))}
		}),
		cache.IndexField(ctx, &v1alpha3.Machine{}, byKeyHash, func(o client.Object) []string {
			return []string{KeyHash(o.(*v1alpha3.Machine))}
		}),
		cache.IndexField(ctx, &corev1.Node{}, byAddress, func(o client.Object) []string {
			return Addresses(o.(*corev1.Node))
		}),
		cache.IndexField(ctx, &v1alpha3.RevokedKey{}, byBarredNode, barredNodes),
		cache.IndexField(ctx, &v1alpha3.MachineOperation{}, byOpenTarget, openTarget),
		cache.IndexField(ctx, &v1alpha3.MachineOperation{}, byHost, hostTarget),
		cache.IndexField(ctx, &v1alpha3.MachineConfigurationVersion{}, byConfiguration, configurationInName),
	)
}

// NodeName is the name that a Machine's Node has, or will have. The first bootstrap credential fixes it.
func NodeName(m *v1alpha3.Machine) string {
	if OwnsNode(m) {
		return m.Status.Bootstrap.NodeName
	}
	return m.NodeName()
}

// OwnsNode reports whether enrolment has given the Machine its node name, having found it free.
func OwnsNode(m *v1alpha3.Machine) bool {
	return m.Status.Bootstrap != nil && m.Status.Bootstrap.NodeName != ""
}

// CreatedByAnnotation holds the ID of the join token that created a Machine.
const CreatedByAnnotation = AnnotationPrefix + "created-by-token"

// Newborn is how much longer a Machine that a join token has just created should be left to its enrolment, which has
// to start over if another writer gets in between.
func Newborn(m *v1alpha3.Machine) time.Duration {
	if m.Annotations[CreatedByAnnotation] == "" {
		return 0
	}
	return max(0, 10*time.Second-time.Since(m.CreationTimestamp.Time).Abs())
}

// KeyHash is the key pinned to a Machine, or "".
func KeyHash(m *v1alpha3.Machine) string {
	if m.Status.Identity == nil {
		return ""
	}
	return m.Status.Identity.KeyHash
}

// MachineNamed returns a Machine, or nil if there is none.
func MachineNamed(ctx context.Context, r client.Reader, name string, opts ...client.GetOption) (*v1alpha3.Machine, error) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return nil, nil // The client would refuse even to ask for some of these.
	}
	var m v1alpha3.Machine
	if err := r.Get(ctx, client.ObjectKey{Name: name}, &m, opts...); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &m, nil
}

// PinnedTo names the Machines to which a key is pinned.
func PinnedTo(ctx context.Context, cache client.Reader, keyHash string) (names []string, err error) {
	var list v1alpha3.MachineList
	err = cache.List(ctx, &list, client.MatchingFields{byKeyHash: keyHash})
	for _, m := range list.Items {
		names = append(names, m.Name)
	}
	return names, err
}

// Claimants returns the Machines that have or want a node name.
func Claimants(ctx context.Context, cache client.Reader, nodeName string) ([]v1alpha3.Machine, error) {
	var list v1alpha3.MachineList
	err := cache.List(ctx, &list, client.MatchingFields{byNodeName: nodeName})
	return list.Items, err
}

// Owner returns the Machine of a Node, or nil if the Node is not Berth's.
func Owner(ctx context.Context, cache client.Reader, nodeName string) (*v1alpha3.Machine, error) {
	machines, err := Claimants(ctx, cache, nodeName)
	for i := range machines {
		if OwnsNode(&machines[i]) {
			return &machines[i], nil
		}
	}
	return nil, err
}

// NodeOf returns the Node of a Machine, or nil if it has none. After a reset, the name may be a stranger's.
func NodeOf(ctx context.Context, cache client.Reader, m *v1alpha3.Machine) (*corev1.Node, error) {
	if !OwnsNode(m) {
		return nil, nil
	}
	var n corev1.Node
	if err := cache.Get(ctx, client.ObjectKey{Name: NodeName(m)}, &n); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if m.WasReset() && !m.HasMarked(&n) {
		return nil, nil
	}
	return &n, nil
}

// ReconcileWithNode runs r on the leader for each Machine, whenever it or its Node changes, or another source asks.
func ReconcileWithNode(mgr ctrl.Manager, name string, r reconcile.ObjectReconciler[*v1alpha3.Machine], also ...source.Source) error {
	owner := func(ctx context.Context, n client.Object) []reconcile.Request {
		m, err := Owner(ctx, mgr.GetClient(), n.GetName())
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "cannot find the Machine of a Node", "node", n.GetName())
		}
		if m == nil {
			return nil
		}
		return []reconcile.Request{{NamespacedName: client.ObjectKeyFromObject(m)}}
	}
	b := ctrl.NewControllerManagedBy(mgr).Named(name).
		For(&v1alpha3.Machine{}).Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(owner))
	for _, s := range also {
		b = b.WatchesRawSource(s)
	}
	return b.Complete(reconcile.AsReconciler(mgr.GetClient(), r))
}

// Addresses returns a Node's IP addresses and host names, each as Canonical spells it.
func Addresses(n *corev1.Node) []string {
	var all []string
	for _, a := range n.Status.Addresses {
		all = append(all, Canonical(a.Address))
	}
	return all
}

// Canonical gives an IP address or host name the one spelling by which it can be compared.
func Canonical(address string) string {
	if ip, err := netip.ParseAddr(address); err == nil {
		return ip.Unmap().String()
	}
	return strings.TrimSuffix(strings.ToLower(address), ".")
}

// NodesAt returns the Nodes that list a canonical address.
func NodesAt(ctx context.Context, cache client.Reader, address string) ([]corev1.Node, error) {
	var list corev1.NodeList
	err := cache.List(ctx, &list, client.MatchingFields{byAddress: address})
	return list.Items, err
}

// OwnedBy makes the garbage collector remove an object after its Machine, without holding the Machine up.
func OwnedBy(m *v1alpha3.Machine) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: v1alpha3.GroupVersion.String(), Kind: "Machine", Name: m.Name, UID: m.UID}}
}

// Account is the ServiceAccount of an enrolled Machine.
func Account(m *v1alpha3.Machine) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: clusterconfig.MachineNamespace, Name: m.Name, OwnerReferences: OwnedBy(m),
			Annotations: map[string]string{v1alpha3.AnnotationKeyHash: KeyHash(m), machineUIDAnnotation: string(m.UID)},
		},
		AutomountServiceAccountToken: new(false),
	}
}

// Unlike an owner reference, this outlasts `kubectl delete --cascade=orphan`.
const machineUIDAnnotation = AnnotationPrefix + "machine-uid"

// IsAccountOf reports whether an account was made for this very Machine and its present key, which is not revoked.
func IsAccountOf(a *corev1.ServiceAccount, m *v1alpha3.Machine) bool {
	return m.DeletionTimestamp == nil && !m.IsRevoked() &&
		a.Annotations[machineUIDAnnotation] == string(m.UID) && a.Annotations[v1alpha3.AnnotationKeyHash] == KeyHash(m)
}

// ApplyStatus makes fields the whole of what one writer owns in a Machine's status, and updates m. It fails with a
// conflict if the Machine has changed since m was read.
func ApplyStatus(ctx context.Context, c client.Client, m *v1alpha3.Machine, writer string, fields v1alpha3.MachineStatus) error {
	return applyStatus(ctx, c, m, "Machine", writer, &fields)
}

// ApplyTrustPolicyStatus is ApplyStatus for a TrustPolicy.
func ApplyTrustPolicyStatus(ctx context.Context, c client.Client, p *v1alpha3.TrustPolicy, fields v1alpha3.TrustPolicyStatus) error {
	return applyStatus(ctx, c, p, "TrustPolicy", "attestation", &fields)
}

func applyStatus[Status any](ctx context.Context, c client.Client, o client.Object, kind, writer string, fields *Status) error {
	status, err := runtime.DefaultUnstructuredConverter.ToUnstructured(fields)
	if err != nil {
		return err
	}
	u := &unstructured.Unstructured{Object: map[string]any{"status": status}}
	u.SetGroupVersionKind(v1alpha3.GroupVersion.WithKind(kind))
	u.SetName(o.GetName())
	u.SetResourceVersion(o.GetResourceVersion())
	// The admission policy keeps agents from using names with this prefix.
	owner := client.FieldOwner("berth-controller-" + writer)
	if err := c.Status().Apply(ctx, client.ApplyConfigurationFromUnstructured(u), owner, client.ForceOwnership); err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, o)
}

// SystemObject names an object in Berth's own namespace.
func SystemObject(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: clusterconfig.Namespace, Name: name}
}

// Settings reads the cluster's settings.
func Settings(ctx context.Context, r client.Reader) (clusterconfig.Config, error) {
	var cm corev1.ConfigMap
	if err := r.Get(ctx, SystemObject(clusterconfig.ConfigMap), &cm); err != nil {
		return clusterconfig.Config{}, fmt.Errorf("read the settings that `kubectl berth install` writes: %w", err)
	}
	return clusterconfig.Parse(cm.Data)
}

// IgnoreStale drops the error of a write that a newer change overtook. That change brings the reconciler back.
func IgnoreStale(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
