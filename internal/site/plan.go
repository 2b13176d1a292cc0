package site

import (
	"net/netip"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cidr"
)

// Host is a Machine, a Node, or the two together.
type Host struct {
	// Machine is empty for a Node that is not Berth's, or whose Machine has been deleted.
	Machine string
	// Node is the Node's name, and Registered says that it exists.
	Node       string
	Registered bool
	// Label is the site label.
	Label    string
	Address  netip.Addr
	PodCIDRs []netip.Prefix
	// Promised are ranges that the Node has been granted, and does not show yet.
	Promised []netip.Prefix
	// Network is what the agent reports. Nothing in it is to be trusted.
	Network *v1alpha3.NodeNetwork
	// Yielded says that the host has left its pods to another CNI.
	Yielded bool
	// Was is the last membership that was written.
	Was *v1alpha3.SiteMembership
}

// Outcome is what has been decided for a Host.
type Outcome struct {
	// Membership is nil outside every Site.
	Membership *v1alpha3.SiteMembership
	Verdict    Verdict
	// Grant is to be written to the Node.
	Grant []netip.Prefix
}

// Plan is all that follows from the Sites and hosts of a cluster.
type Plan struct {
	// Outcomes are in the order of the hosts.
	Outcomes []Outcome
	// Slices are all that should exist. Those that do exist have their metadata.
	Slices []v1alpha3.SiteNodeSlice
}

// Decide works out a Plan. Where two hosts claim the same thing and neither has it yet, the earlier one gets it.
func Decide(atlas Atlas, hosts []Host, published []v1alpha3.SiteNodeSlice) Plan {
	plan := Plan{Outcomes: make([]Outcome, len(hosts))}
	for i, h := range hosts {
		if h.Machine != "" {
			plan.Outcomes[i] = place(atlas, h)
		}
	}
	grant(atlas, hosts, plan.Outcomes)
	plan.Slices = pack(atlas, admit(atlas, hosts, plan.Outcomes, published), published)
	return plan
}

func place(atlas Atlas, h Host) (o Outcome) {
	was := valueOr(h.Was, v1alpha3.SiteMembership{})
	s, rivals := atlas.find(h.Label, h.Address, was.Name)
	// A slip in nodeCidrs must not put nodes out of their Site.
	if earlier := atlas.named[was.Name]; h.Label == "" && earlier != nil && earlier.Invalid != nil {
		s = earlier
	}
	switch {
	case s != nil:
	case len(rivals) > 0:
		return Outcome{Verdict: verdict(ReasonAmbiguous, "its address %s is in the nodeCidrs of both %s and %s; give the Machine the label %s",
			h.Address, rivals[0].Name, rivals[1].Name, v1alpha3.MachineSiteLabelKey)}
	case h.Label != "" && len(atlas.named) > 0:
		return Outcome{Verdict: verdict(ReasonSiteNotFound, "there is no Site %s, which its label %s names", h.Label, v1alpha3.MachineSiteLabelKey)}
	default:
		return Outcome{}
	}
	o.Membership = &v1alpha3.SiteMembership{Name: s.Name, PodNetwork: s.PodNetwork, Routable: was.Routable && s.PodNetwork, PodCIDRs: was.PodCIDRs}
	if len(h.PodCIDRs) > 0 {
		o.Membership.PodCIDRs = cidr.Texts(h.PodCIDRs)
	}
	switch {
	case s.Invalid != nil:
		o.Verdict = verdict(ReasonInvalidSite, "Site %s is not valid, and its network stays as it was; see `kubectl describe site %[1]s`", s.Name)
	case !h.Registered:
		o.Verdict = verdict(ReasonWaiting, "the Node has not registered")
	default:
		o.Verdict = verdict(ReasonJoined, "the node is in Site %s", s.Name)
	}
	return o
}

// grant finds ranges for the members that lack them.
func grant(atlas Atlas, hosts []Host, outcomes []Outcome) {
	var a *allocator
	for i, h := range hosts {
		o := &outcomes[i]
		if o.Verdict.Reason != ReasonJoined || len(h.PodCIDRs) > 0 {
			continue
		}
		s := atlas.named[o.Membership.Name]
		if len(s.pools) == 0 {
			if s.PodNetwork {
				o.Verdict = verdict(ReasonWaiting, "the Node has no spec.podCIDR, and Site %s leaves that to the cluster", s.Name)
			}
			continue
		}
		if a == nil {
			a = newAllocator(inUse(atlas, hosts))
		}
		if o.Grant = h.Promised; o.Grant == nil {
			o.Grant, o.Verdict = a.allocate(s, h.Node, cidr.Valid(o.Membership.PodCIDRs))
		}
		if o.Membership.PodCIDRs = nil; o.Grant != nil {
			o.Verdict = verdict(ReasonWaiting, "the Node is being given %s", strings.Join(cidr.Texts(o.Grant), " and "))
		}
	}
}

func inUse(atlas Atlas, hosts []Host) (taken, remembered []netip.Prefix) {
	taken = atlas.nodeNetworks()
	for _, h := range hosts {
		if taken = append(append(taken, h.PodCIDRs...), h.Promised...); h.Address.IsValid() {
			taken = append(taken, cidr.Single(h.Address))
		}
		if h.Was != nil {
			remembered = append(remembered, cidr.Valid(h.Was.PodCIDRs)...)
		}
	}
	return taken, remembered
}
