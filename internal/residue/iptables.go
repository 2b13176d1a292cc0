package residue

import (
	"net/netip"
	"slices"
	"strings"
)

// table is a table of iptables, in either back end. Kubernetes shares it with the host's owner.
type table struct {
	name   string
	chains []*chain
	// apply removes the chains and rules that are marked.
	apply func() error
}

type chain struct {
	name    string
	builtIn bool
	rules   []*rule
	doomed  bool
}

type rule struct {
	// jump is the chain that it leads to, if any.
	jump, comment string
	// notFrom is the range in "! -s RANGE".
	notFrom netip.Prefix
	doomed  bool
}

// shareOf marks what is Kubernetes' in a table, and returns the marking's removal as one thing.
func (s *sweep) shareOf(t *table) thing {
	doomed := map[string]*chain{}
	for _, c := range t.chains {
		switch {
		case c.builtIn || !matches(knownChains, c.name) || !s.isNew("chain "+c.name+" in the "+t.name):
		case c.name == adminChain && len(c.rules) > 0:
			s.leave("The chain %s stays in the %s, because its rules are the host's own.", c.name, t.name)
		case matches(cniPlugins.chains, c.name) && s.sharesCNIPlugins():
		default:
			c.doomed, doomed[c.name] = true, c
		}
	}
	for _, c := range t.chains {
		for _, r := range c.rules {
			switch target := doomed[r.jump]; {
			case doomed[c.name] != nil:
				r.doomed = true
			case c.builtIn && hasKnownComment(r) && s.isNew("rule "+r.comment+" in "+c.name+" in the "+t.name):
				r.doomed = true
			case target == nil:
			case c.builtIn || (matches(knownChains, c.name) && c.name != adminChain):
				r.doomed = true
			default:
				target.doomed = false
				s.leave("The chain %s stays in the %s, empty, because the host's chain %s leads to it.", r.jump, t.name, c.name)
			}
		}
	}
	return thing{"part of Kubernetes in the " + t.name, t.apply}
}

func hasKnownComment(r *rule) bool {
	return slices.ContainsFunc(knownComments, func(start string) bool { return strings.HasPrefix(r.comment, start) })
}

// shares does that for several tables. The baseline gets only what shareOf has noted, or it would spare them whole.
func (s *sweep) shares(tables []*table, err error) (things []thing, _ error) {
	for _, t := range tables {
		if share := s.shareOf(t); s.had != nil {
			things = append(things, share)
		}
	}
	return things, err
}
