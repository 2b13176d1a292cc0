package sites

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/site"
)

// view is the cluster as the cache has it. Its objects are the cache's own, and must not be changed.
type view struct {
	sites  []v1alpha3.Site
	atlas  site.Atlas
	slices []v1alpha3.SiteNodeSlice
	// hosts begins with those of machines, in the same order.
	hosts    []site.Host
	machines []*v1alpha3.Machine
	nodes    map[string]*corev1.Node
}

func look(ctx context.Context, cache client.Reader) (view, error) {
	var (
		sites     v1alpha3.SiteList
		published v1alpha3.SiteNodeSliceList
		machines  v1alpha3.MachineList
		nodes     corev1.NodeList
	)
	err := errors.Join(
		cache.List(ctx, &sites, client.UnsafeDisableDeepCopy), cache.List(ctx, &published, client.UnsafeDisableDeepCopy),
		cache.List(ctx, &machines, client.UnsafeDisableDeepCopy))
	if err == nil && len(sites.Items) > 0 {
		err = cache.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	}
	v := view{sites: sites.Items, slices: published.Items, nodes: map[string]*corev1.Node{}}
	slices.SortFunc(v.sites, func(a, b v1alpha3.Site) int { return cmp.Compare(a.Name, b.Name) })
	var read []*site.Site
	for i := range v.sites {
		read = append(read, site.Read(&v.sites[i]))
	}
	v.atlas = site.NewAtlas(read)
	for i := range nodes.Items {
		v.nodes[nodes.Items[i].Name] = &nodes.Items[i]
	}
	for i := range machines.Items {
		v.machines = append(v.machines, &machines.Items[i])
	}
	slices.SortFunc(v.machines, func(a, b *v1alpha3.Machine) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	v.pairUp(nodes.Items)
	return v, err
}

func (v *view) pairUp(nodes []corev1.Node) {
	owned := map[string]bool{}
	for _, m := range v.machines {
		h := machineHost(m)
		if n := v.nodes[h.Node]; n != nil && !owned[h.Node] {
			its := nodeHost(n)
			h.Registered, h.PodCIDRs, h.Address, owned[h.Node] = true, its.PodCIDRs, cmp.Or(its.Address, h.Address), true
		}
		v.hosts = append(v.hosts, h)
	}
	for i := range nodes {
		if !owned[nodes[i].Name] {
			v.hosts = append(v.hosts, nodeHost(&nodes[i]))
		}
	}
	slices.SortFunc(v.hosts[len(v.machines):], func(a, b site.Host) int { return cmp.Compare(a.Node, b.Node) })
}

func machineHost(m *v1alpha3.Machine) site.Host {
	h := site.Host{Machine: m.Name, Label: m.Labels[v1alpha3.MachineSiteLabelKey], Was: m.Status.Site}
	if fleet.OwnsNode(m) && !m.WasReset() {
		h.Node = fleet.NodeName(m)
	}
	if agent := m.Status.Agent; agent != nil {
		h.Address, _ = netip.ParseAddr(agent.NodeIP)
		c := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionPodNetworkReady)
		h.Network, h.Yielded = agent.Network, agent.Network == nil && c != nil && c.Reason == v1alpha3.ReasonOtherCNI
	}
	return h
}

func nodeHost(n *corev1.Node) site.Host {
	h := site.Host{Node: n.Name, Registered: true, Label: n.Labels[v1alpha3.MachineSiteLabelKey], PodCIDRs: cidr.Valid(n.Spec.PodCIDRs)}
	if i := slices.IndexFunc(n.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 {
		h.Address, _ = netip.ParseAddr(n.Status.Addresses[i].Address)
	}
	return h
}
