package podnet

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
)

// stored is the last list of nodes that had this one in it.
type stored struct {
	Node   string                       `json:"node"`
	Slices []v1alpha3.SiteNodeSliceSpec `json:"slices"`
}

func storedFile(state hostpath.State) durable.State[stored] {
	return durable.State[stored]{Path: state.Network(), Format: 1}
}

func storedPlan(state hostpath.State) (*plan, error) {
	s, err := storedFile(state).Load()
	if s == nil {
		return nil, err
	}
	return makePlan(s.Node, s.Slices), nil
}

// Restore brings the pod network back as it last was, if the host has one. It needs no agent and no cluster.
func Restore(ctx context.Context, state hostpath.State) error {
	return locked(ctx, func() error {
		p, err := storedPlan(state)
		if p == nil {
			return err
		}
		return p.apply(state, true)
	})
}

// Pools returns the ranges of the host's pod network, if it has one.
func Pools(state hostpath.State) []netip.Prefix {
	if p, _ := storedPlan(state); p != nil {
		return p.pools
	}
	return nil
}

// lingerFor is how long a node that has left the slices keeps its path. It may only be moving to another slice, or its
// slice may have been deleted by hand and be about to return.
const lingerFor = 5 * time.Second

// lingering holds when each node that is still being kept was first missed.
type lingering map[string]time.Time

// keep returns the published slices, followed by what was in the earlier ones and is not to be forgotten yet.
func (l *lingering) keep(earlier, published []v1alpha3.SiteNodeSliceSpec, now time.Time) []v1alpha3.SiteNodeSliceSpec {
	// Names, addresses, keys and ranges look so unlike each other that one set can hold them all.
	present := map[string]bool{}
	marks := func(n v1alpha3.SiteNode) []string {
		return append([]string{n.Name, n.Address, n.WireGuardKey}, n.PodCIDRs...)
	}
	for _, slice := range published {
		for _, n := range slice.Nodes {
			for _, mark := range marks(n) {
				present[mark] = true
			}
		}
	}
	missed, all := lingering{}, slices.Clone(published)
	for _, slice := range earlier {
		slice.Nodes = slices.DeleteFunc(slices.Clone(slice.Nodes), func(n v1alpha3.SiteNode) bool {
			since, known := (*l)[n.Name]
			if !known {
				since = now
			}
			if now.Sub(since) >= lingerFor || slices.ContainsFunc(marks(n), func(mark string) bool { return present[mark] }) {
				return true
			}
			missed[n.Name] = since
			return false
		})
		if len(slice.Nodes) > 0 {
			all = append(all, slice)
		}
	}
	*l = missed
	return all
}

func lists(published []v1alpha3.SiteNodeSliceSpec, name string) bool {
	return slices.ContainsFunc(published, func(slice v1alpha3.SiteNodeSliceSpec) bool {
		return slices.ContainsFunc(slice.Nodes, func(n v1alpha3.SiteNode) bool { return n.Name == name })
	})
}
