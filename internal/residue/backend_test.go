package residue

import "testing"

func TestChooseBackEnd(t *testing.T) {
	with := func(name string, rules int) []*table {
		return []*table{{chains: []*chain{{name: name, rules: make([]*rule, rules)}}}}
	}
	for name, c := range map[string]struct {
		legacy, nft   []*table
		program, want string
		both          bool
	}{
		"no iptables":             {nil, nil, ".", NFT, false},
		"an old program":          {with("INPUT", 0), nil, "xtables-legacy-multi", Legacy, false},
		"rules beat the program":  {nil, with("INPUT", 1), "xtables-legacy-multi", NFT, false},
		"more rules beat fewer":   {with("INPUT", 5), with("INPUT", 1), "xtables-nft-multi", Legacy, true},
		"an earlier start's hint": {with("INPUT", 5), with(hintChain, 0), "", NFT, false},
	} {
		if got, both := chooseBackEnd(c.legacy, c.nft, c.program); got != c.want || both != c.both {
			t.Errorf("%s: got %s, %t", name, got, both)
		}
	}
}
