package sites

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/site"
)

const writer = "sites"

func (r *reconciler) sliceWrites(v view, plan site.Plan) (writes []write) {
	owners := map[string]*v1alpha3.Site{}
	for i := range v.sites {
		owners[v.sites[i].Name] = &v.sites[i]
	}
	old := map[string]*v1alpha3.SiteNodeSlice{}
	for i := range v.slices {
		old[v.slices[i].Name] = &v.slices[i]
	}
	for _, slice := range plan.Slices {
		slice.OwnerReferences = fleet.OwnedBySite(owners[slice.Spec.Site])
		switch was := old[slice.Name]; {
		case was == nil:
			writes = append(writes, func(ctx context.Context) error { return r.client.Create(ctx, slice.DeepCopy()) })
		case !equality.Semantic.DeepEqual(was, &slice):
			writes = append(writes, func(ctx context.Context) error { return r.client.Update(ctx, slice.DeepCopy()) })
		}
		delete(old, slice.Name)
	}
	for _, slice := range old {
		writes = append(writes, func(ctx context.Context) error {
			return r.client.Delete(ctx, slice.DeepCopy(), client.Preconditions{ResourceVersion: &slice.ResourceVersion})
		})
	}
	return writes
}

func (r *reconciler) machineWrites(v view, plan site.Plan) (writes []write) {
	for i, m := range v.machines {
		o := plan.Outcomes[i]
		status := v1alpha3.MachineStatus{Site: o.Membership}
		changed := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionSiteJoined) != nil
		if o.Verdict.Reason != "" {
			c := fleet.Condition(v1alpha3.MachineConditionSiteJoined, o.Verdict.Reason == site.ReasonJoined, o.Verdict.Reason, o.Verdict.Message)
			changed = fleet.Stamp(&c, m.Status.Conditions)
			status.Conditions = []metav1.Condition{c}
		}
		// The next pass has more to say of a Node that is just being given its ranges.
		if o.Grant == nil && (changed || !equality.Semantic.DeepEqual(status.Site, m.Status.Site)) {
			writes = append(writes, func(ctx context.Context) error { return fleet.ApplyStatus(ctx, r.client, m.DeepCopy(), writer, status) })
		}
	}
	return writes
}

// tally is what a Site's status is made from.
type tally struct {
	nodes, slices, apart int
	// refused names the Machines that need a person, and cause is the first one's verdict.
	refused []string
	cause   site.Verdict
}

func (r *reconciler) siteWrites(v view, plan site.Plan) (writes []write) {
	tallies := map[string]*tally{}
	for _, s := range v.sites {
		tallies[s.Name] = &tally{}
	}
	for i, o := range plan.Outcomes {
		if o.Membership == nil || !v.hosts[i].Registered {
			continue
		}
		t := tallies[o.Membership.Name]
		if t.nodes++; o.Verdict.Refused() {
			t.refused, t.cause = append(t.refused, v.hosts[i].Machine), cmp.Or(t.cause, o.Verdict)
		}
	}
	for _, slice := range plan.Slices {
		t := tallies[slice.Spec.Site]
		if t.slices++; !slice.Spec.Routable {
			t.apart += len(slice.Spec.Nodes)
		}
	}
	for i := range v.sites {
		s := &v.sites[i]
		t := tallies[s.Name]
		status := v1alpha3.SiteStatus{NodeCount: t.nodes, SliceCount: t.slices, Conditions: []metav1.Condition{
			t.netReady(v.atlas.Named(s.Name)),
			fleet.Condition(v1alpha3.SiteConditionMachinaReady, true, "Running", "berth-controller serves the Machines of all Sites"),
			unsupported(s.Spec.Components),
		}}
		changed := status.NodeCount != s.Status.NodeCount || status.SliceCount != s.Status.SliceCount
		for i := range status.Conditions {
			status.Conditions[i].ObservedGeneration = s.Generation
			changed = fleet.Stamp(&status.Conditions[i], s.Status.Conditions) || changed
		}
		if changed {
			writes = append(writes, func(ctx context.Context) error {
				return fleet.ApplySiteStatus(ctx, r.client, s.DeepCopy(), writer, status)
			})
		}
	}
	return writes
}

func (t *tally) netReady(s *site.Site) metav1.Condition {
	const kind = v1alpha3.SiteConditionNetReady
	switch {
	case s.Invalid != nil:
		return fleet.Condition(kind, false, "InvalidSpec", "the network stays as it was, and takes no new node: "+s.Invalid.Error())
	case len(t.refused) > 0:
		return fleet.Condition(kind, false, t.cause.Reason, fmt.Sprintf("left out: %s. %s: %s", brief.Some(t.refused), t.refused[0], t.cause.Message))
	case !s.PodNetwork:
		return fleet.Condition(kind, true, "Unmanaged", "the pod network is another CNI's")
	case t.apart > 0:
		return fleet.Condition(kind, true, "Ready", fmt.Sprintf("its nodes are joined to each other; %d are not joined to other Sites, "+
			"since their addresses are in another Site's nodeCidrs too", t.apart))
	}
	return fleet.Condition(kind, true, "Ready", "its nodes are joined to each other and to other Sites")
}

func unsupported(c v1alpha3.SiteComponents) metav1.Condition {
	var fields []string
	if c.Gantry != nil && v1alpha3.ComponentEnabled(&c.Gantry.SiteComponentSpec) {
		fields = append(fields, "spec.components.gantry")
	}
	if c.Machina != nil && c.Machina.Enabled != nil && !*c.Machina.Enabled {
		fields = append(fields, "spec.components.machina.enabled: false")
	}
	if fields != nil {
		return fleet.Condition(v1alpha3.SiteConditionUnsupported, true, "UnsupportedFields", "Berth does not act on "+brief.Some(fields))
	}
	return fleet.Condition(v1alpha3.SiteConditionUnsupported, false, "AllSupported", "Berth acts on every field that is set")
}
