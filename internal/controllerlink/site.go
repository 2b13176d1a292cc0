package controllerlink

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/berth-project/berth/api/v1alpha3"
)

// Slices returns the nodes of the host's pod network, or nil while they are not known. They must not be changed, and
// each change brings another pointer.
func (l *Link) Slices() *[]v1alpha3.SiteNodeSliceSpec {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.slices
}

// interest says which slices concern a host. Without a site, none does.
type interest struct {
	site     string
	routable bool
}

// watchSite follows the slices of whichever Site the Machine is in.
func (l *Link) watchSite(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		var watched interest
		stopSlices := func() {}
		defer func() { stopSlices() }()
		for {
			wanted := watched
			if m := l.Machine(); m != nil {
				if wanted = (interest{}); m.Status.Site != nil && m.Status.Site.PodNetwork {
					wanted = interest{m.Status.Site.Name, m.Status.Site.Routable}
				}
			}
			if wanted != watched {
				stopSlices()
				l.takeSlices(nil)
				watched, stopSlices = wanted, l.watchSlices(ctx, wanted)
			}
			select {
			case <-ctx.Done():
				return
			case <-l.moved:
			}
		}
	})
	return stopAll(cancel, running.Wait)
}

// watchSlices says nothing until all of its watches have answered, since half a list would take paths away.
func (l *Link) watchSlices(ctx context.Context, i interest) (stop func()) {
	var selectors []fields.Selector
	if i.site != "" {
		selectors = append(selectors, fields.OneTermEqualSelector("spec.site", i.site))
	}
	if i.routable {
		selectors = append(selectors, fields.AndSelectors(fields.OneTermNotEqualSelector("spec.site", i.site), fields.OneTermEqualSelector("spec.routable", "true")))
	}
	var (
		mu    sync.Mutex
		lists = map[int][]*v1alpha3.SiteNodeSlice{}
		stops []func()
	)
	for n, selector := range selectors {
		stops = append(stops, l.api.slices.follow(ctx, selector, func(found []*v1alpha3.SiteNodeSlice) {
			mu.Lock()
			defer mu.Unlock()
			slices.SortFunc(found, func(a, b *v1alpha3.SiteNodeSlice) int { return cmp.Compare(a.Name, b.Name) })
			if lists[n] = found; len(lists) < len(selectors) {
				return
			}
			var specs []v1alpha3.SiteNodeSliceSpec
			for _, slice := range slices.Concat(lists[0], lists[1]) {
				specs = append(specs, slice.Spec)
			}
			l.takeSlices(&specs)
		}))
	}
	return stopAll(stops...)
}

func (l *Link) takeSlices(specs *[]v1alpha3.SiteNodeSliceSpec) {
	l.mu.Lock()
	l.slices = specs
	l.mu.Unlock()
	l.opts.Changed()
}
