package revocation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

const (
	// byHostKey indexes Machines and Nodes by the name that a RevokedKey for their host would have.
	byHostKey = "hostKey"
	// byMachine indexes RevokedKeys by the Machines that they name.
	byMachine = "machine"
)

func index(ctx context.Context, cache client.FieldIndexer) error {
	hostKey := func(o client.Object) []string { return []string{revokedKeyFor(o)} }
	return errors.Join(
		cache.IndexField(ctx, &v1alpha3.Machine{}, byHostKey, hostKey),
		cache.IndexField(ctx, &corev1.Node{}, byHostKey, hostKey),
		cache.IndexField(ctx, &v1alpha3.RevokedKey{}, byMachine, func(o client.Object) []string {
			k := o.(*v1alpha3.RevokedKey)
			return append(slices.Clone(k.Status.BarredAgents), k.Spec.MachineName)
		}),
	)
}

// revokedKeyFor takes a Machine or a Node.
func revokedKeyFor(o client.Object) string {
	if m, ok := o.(*v1alpha3.Machine); ok {
		return v1alpha3.RevokedKeyName(m.HostKey())
	}
	return v1alpha3.RevokedKeyName(o.GetAnnotations()[v1alpha3.AnnotationKeyHash])
}

func keyOf(k *v1alpha3.RevokedKey) string { return strings.ToLower(k.Spec.KeyHash) }

// keysOf finds the RevokedKeys that a Machine or Node bears on. For nearly all there is none.
func (r reconciler) keysOf(ctx context.Context, o client.Object) (requests []ctrl.Request) {
	nodeName := o.GetName()
	if m, ok := o.(*v1alpha3.Machine); ok {
		nodeName = fleet.NodeName(m)
	}
	var naming v1alpha3.RevokedKeyList
	var own v1alpha3.RevokedKey
	barring, err := fleet.Barring(ctx, r.client, nodeName)
	if err = errors.Join(err,
		r.client.List(ctx, &naming, client.MatchingFields{byMachine: o.GetName()}),
		client.IgnoreNotFound(r.client.Get(ctx, client.ObjectKey{Name: revokedKeyFor(o)}, &own)),
	); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot find the RevokedKeys of a Machine or Node", "name", o.GetName())
	}
	for _, k := range append(slices.Concat(barring, naming.Items), own) {
		if k.Name != "" {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKey{Name: k.Name}})
		}
	}
	return requests
}

// names are those that a revoked host can act under.
type names struct {
	nodes, agents []string
	// contested says why spec.nodeName is not among them.
	contested error
}

// trace adds to the names that are known already, since a host keeps its certificate when its Machine and Node go.
func (r reconciler) trace(ctx context.Context, k *v1alpha3.RevokedKey) (found names, err error) {
	var machines v1alpha3.MachineList
	var nodes corev1.NodeList
	ofKey := client.MatchingFields{byHostKey: k.Name}
	if err := errors.Join(r.client.List(ctx, &machines, ofKey), r.client.List(ctx, &nodes, ofKey)); err != nil {
		return found, err
	}
	found.nodes = slices.Clone(k.Status.BarredNodes)
	agents := append(slices.Clone(k.Status.BarredAgents), k.Spec.MachineName)
	for _, m := range machines.Items {
		if fleet.KeyHash(&m) != "" {
			agents = append(agents, m.Name)
		}
		if fleet.OwnsNode(&m) {
			found.nodes = append(found.nodes, fleet.NodeName(&m))
		}
	}
	for _, n := range nodes.Items {
		found.nodes = append(found.nodes, n.Name)
	}

	if name := k.Spec.NodeName; k.Spec.FreeNodeName {
		found.nodes = nil
	} else if name != "" && !slices.Contains(found.nodes, name) {
		// A slip of the pen must not take another host's Node and pods.
		var n corev1.Node
		owner, err := fleet.Owner(ctx, r.client, name)
		switch err = errors.Join(err, client.IgnoreNotFound(r.client.Get(ctx, client.ObjectKey{Name: name}, &n))); {
		case err != nil:
			return found, err
		case isAnothers(owner, k):
			found.contested = fmt.Errorf("the key is refused, but node %s is left alone, since it is that of Machine %s, which has another key; "+
				"correct spec.nodeName, or remove that Machine", name, owner.Name)
		case n.Name != "":
			found.contested = fmt.Errorf("the key is refused, but node %s is left alone, since it bears no mark of this key; "+
				"correct spec.nodeName or, if it is the revoked host's, delete that Node", name)
		default:
			found.nodes = append(found.nodes, name)
		}
	}
	// Unlike a certificate, an agent's token ends with its account, so another host can have the Machine's name at once.
	for _, name := range sorted(agents) {
		m, err := fleet.MachineNamed(ctx, r.client, name)
		if err != nil {
			return found, err
		}
		if !isAnothers(m, k) {
			found.agents = append(found.agents, name)
		}
	}
	found.nodes = sorted(found.nodes)
	return found, nil
}

func isAnothers(m *v1alpha3.Machine, k *v1alpha3.RevokedKey) bool {
	return m != nil && fleet.KeyHash(m) != "" && fleet.KeyHash(m) != keyOf(k)
}

// sorted also drops repeats and the empty name.
func sorted(names []string) []string {
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
