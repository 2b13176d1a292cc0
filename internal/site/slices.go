package site

import (
	"cmp"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
)

// SliceSize is the most nodes in a slice. Every agent that watches it is sent the whole slice for each change.
const SliceSize = 100

type group struct {
	site     string
	routable bool
}

// pack leaves each entry in the slice that it is in, so that one node's change rewrites one slice.
func pack(atlas Atlas, entries []entry, published []v1alpha3.SiteNodeSlice) (all []v1alpha3.SiteNodeSlice) {
	unplaced := map[string]entry{}
	for _, e := range entries {
		unplaced[e.Name] = e
	}
	names, groups := map[string]bool{}, map[group][]int{}
	for _, slice := range slices.SortedFunc(slices.Values(published), func(a, b v1alpha3.SiteNodeSlice) int { return cmp.Compare(a.Name, b.Name) }) {
		g, had := group{slice.Spec.Site, slice.Spec.Routable}, slice.Spec.Nodes
		slice.Spec.Nodes = nil
		for _, n := range had {
			if e, wanted := unplaced[n.Name]; wanted && g == (group{e.site, e.routable}) {
				slice.Spec.Nodes = append(slice.Spec.Nodes, e.SiteNode)
				delete(unplaced, n.Name)
			}
		}
		names[slice.Name], groups[g], all = true, append(groups[g], len(all)), append(all, slice)
	}
	for _, e := range entries {
		if _, wanted := unplaced[e.Name]; !wanted {
			continue
		}
		g := group{e.site, e.routable}
		room := slices.IndexFunc(groups[g], func(i int) bool { return len(all[i].Spec.Nodes) < SliceSize })
		if room < 0 {
			room, groups[g] = len(groups[g]), append(groups[g], len(all))
			all = append(all, v1alpha3.SiteNodeSlice{
				ObjectMeta: metav1.ObjectMeta{Name: freeName(e.site, names)}, Spec: v1alpha3.SiteNodeSliceSpec{Site: e.site, Routable: e.routable},
			})
		}
		spec := &all[groups[g][room]].Spec
		spec.Nodes = append(spec.Nodes, e.SiteNode)
	}
	all = slices.DeleteFunc(all, func(slice v1alpha3.SiteNodeSlice) bool { return len(slice.Spec.Nodes) == 0 })
	for i := range all {
		spec := &all[i].Spec
		if s := atlas.named[spec.Site]; s.Invalid == nil {
			spec.Network = s.network
		}
		slices.SortFunc(spec.Nodes, func(a, b v1alpha3.SiteNode) int { return cmp.Compare(a.Name, b.Name) })
	}
	return all
}

func freeName(site string, taken map[string]bool) string {
	for n := 0; ; n++ {
		if name := fmt.Sprint(site, "-", n); !taken[name] {
			taken[name] = true
			return name
		}
	}
}
