package residue

import (
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// The back ends of iptables, as its programs' names spell them.
const (
	Legacy = "legacy"
	NFT    = "nft"
)

// hintChain is how a kubelet tells kube-proxy and CNIs which back end to use.
const hintChain = "KUBE-IPTABLES-HINT"

// IptablesBackEnd returns the one that the machine is to use. both says that each has rules.
func IptablesBackEnd() (backEnd string, both bool, err error) {
	legacy, legacyErr := readLegacyTables()
	nft, nftErr := (&sweep{}).readNftTables()
	program, _ := exec.LookPath("iptables")
	program, _ = filepath.EvalSymlinks(program)
	backEnd, both = chooseBackEnd(legacy, nft, filepath.Base(program))
	return backEnd, both, errors.Join(legacyErr, nftErr)
}

// chooseBackEnd stays with the choice of an earlier start in this boot, whose rules are still in force. Otherwise it
// follows the host's rules, and where there are none its program.
func chooseBackEnd(legacy, nft []*table, program string) (backEnd string, both bool) {
	legacyRules, legacyHint := weigh(legacy)
	nftRules, nftHint := weigh(nft)
	useLegacy := strings.Contains(program, Legacy) || program == "xtables-multi"
	if legacyHint != nftHint {
		useLegacy = legacyHint
	} else if legacyRules != nftRules {
		useLegacy = legacyRules > nftRules
	}
	if backEnd = NFT; useLegacy {
		backEnd = Legacy
	}
	return backEnd, legacyRules > 0 && nftRules > 0
}

func weigh(tables []*table) (rules int, hinted bool) {
	for _, t := range tables {
		hinted = hinted || slices.ContainsFunc(t.chains, func(c *chain) bool { return c.name == hintChain })
		for _, c := range t.chains {
			rules += len(c.rules)
		}
	}
	return rules, hinted
}
