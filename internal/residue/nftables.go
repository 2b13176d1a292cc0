package residue

import (
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"

	"github.com/berth-project/berth/internal/network"
)

// These are the names that iptables gives its tables and their built-in chains.
var (
	iptablesTables = []string{"filter", "nat", "mangle", "raw", "security"}
	builtInChains  = []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}
)

func listNftTables() ([]*nftables.Table, error) {
	tables, err := network.Nft().ListTables()
	if network.LacksNftables(err) {
		return nil, nil
	}
	return tables, err
}

func nftName(t *nftables.Table) string {
	family := map[nftables.TableFamily]string{
		nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet",
		nftables.TableFamilyARP: "arp", nftables.TableFamilyBridge: "bridge", nftables.TableFamilyNetdev: "netdev",
	}[t.Family]
	return fmt.Sprintf("nftables table %s %s", family, t.Name)
}

// nftTables are those that belong to Kubernetes as a whole.
func (s *sweep) nftTables() (things []thing, err error) {
	tables, err := listNftTables()
	for _, t := range tables {
		if matches(knownNftTables, t.Name) && (!matches(cniPlugins.nftTables, t.Name) || !s.sharesCNIPlugins()) {
			things = append(things, thing{nftName(t), func() error {
				conn := network.Nft()
				conn.DelTable(t)
				return network.UnlessGone(conn.Flush())
			}})
		}
	}
	return things, err
}

// nftServiceRules passes over a chain that cannot be read, since kube-proxy may use what the library does not know.
func nftServiceRules() (rules []*rule) {
	chains, _ := network.Nft().ListChains()
	for _, c := range chains {
		if (c.Table.Name == "nat" || c.Table.Name == "kube-proxy") && matches(serviceChains, c.Name) {
			read, _ := network.Nft().GetRules(c.Table, c)
			for _, r := range read {
				rules = append(rules, readNftRule(r))
			}
		}
	}
	return rules
}

func (s *sweep) nftIptables() ([]thing, error) { return s.shares(s.readNftTables()) }

func (s *sweep) readNftTables() (read []*table, err error) {
	tables, err := listNftTables()
	for _, t := range tables {
		if slices.Contains(iptablesTables, t.Name) && (t.Family == nftables.TableFamilyIPv4 || t.Family == nftables.TableFamilyIPv6) {
			one, readErr := s.readNftTable(t)
			if err = errors.Join(err, readErr); readErr == nil {
				read = append(read, one)
			}
		}
	}
	return read, err
}

func (s *sweep) readNftTable(from *nftables.Table) (*table, error) {
	conn, t := network.Nft(), &table{name: nftName(from)}
	chains, err := conn.ListChainsOfTableFamily(from.Family)
	if err != nil {
		return nil, err
	}
	chains = slices.DeleteFunc(chains, func(c *nftables.Chain) bool { return c.Table.Name != from.Name })
	handles := map[*rule]uint64{}
	// iptables makes a table and a built-in chain when they are first used. Those go too, if nothing else is in them.
	newTable, newBuiltIn := s.isNew(t.name), map[string]bool{}
	for _, nc := range chains {
		c := &chain{name: nc.Name, builtIn: nc.Hooknum != nil}
		if c.builtIn && slices.Contains(builtInChains, c.name) && s.isNew("chain "+c.name+" in the "+t.name) {
			newBuiltIn[c.name] = nc.Policy == nil || *nc.Policy == nftables.ChainPolicyAccept
		}
		rules, err := conn.GetRules(from, nc)
		if err != nil {
			return nil, fmt.Errorf("chain %s in the %s: %w", c.name, t.name, err)
		}
		for _, nr := range rules {
			r := readNftRule(nr)
			c.rules, handles[r] = append(c.rules, r), nr.Handle
		}
		t.chains = append(t.chains, c)
	}

	t.apply = func() error {
		// A chain can go only once no rule leads to it.
		var rulesFirst, chainsThen []func() error
		for i, c := range t.chains {
			for _, r := range c.rules {
				if r.doomed {
					rulesFirst = append(rulesFirst, func() error {
						return conn.DelRule(&nftables.Rule{Table: from, Chain: chains[i], Handle: handles[r]})
					})
				}
			}
			if c.doomed || (newBuiltIn[c.name] && !slices.ContainsFunc(c.rules, func(r *rule) bool { return !r.doomed })) {
				chainsThen = append(chainsThen, func() error { conn.DelChain(chains[i]); return nil })
			}
		}
		if newTable && len(chainsThen) == len(chains) {
			if sets, err := conn.GetSets(from); err == nil && len(sets) == 0 {
				conn.DelTable(from)
				return conn.Flush()
			}
		}
		return inBatches(conn, append(rulesFirst, chainsThen...))
	}
	return t, nil
}

// inBatches keeps the kernel's answers to one transaction within a socket's default buffer.
func inBatches(conn *nftables.Conn, changes []func() error) error {
	for batch := range slices.Chunk(changes, 100) {
		for _, change := range batch {
			if err := change(); err != nil {
				return err
			}
		}
		if err := conn.Flush(); err != nil {
			return err
		}
	}
	return nil
}

func readNftRule(from *nftables.Rule) *rule {
	r := &rule{}
	r.comment, _ = userdata.GetString(from.UserData, userdata.TypeComment)
	// A test of the source address is a load, perhaps a mask, and a comparison. A mask of whole bytes is a shorter load.
	var addressSize int
	var mask []byte
	for _, e := range from.Exprs {
		switch e := e.(type) {
		case *expr.Verdict:
			r.jump = e.Chain
		case *expr.Match:
			if comment, ok := e.Info.(*xt.Comment); ok {
				r.comment = string(*comment)
			}
		case *expr.Payload:
			addressSize = sourceAddressSize(from.Table.Family, e)
			mask = net.CIDRMask(8*int(e.Len), 8*addressSize)
			continue
		case *expr.Bitwise:
			copy(mask, e.Mask)
			continue
		case *expr.Cmp:
			if e.Op == expr.CmpOpNeq && addressSize > 0 {
				address := make([]byte, addressSize)
				copy(address, e.Data)
				r.notFrom = prefixOf(address, mask)
			}
		}
		addressSize = 0
	}
	return r
}

// sourceAddressSize is zero unless a load starts at the packet's source address.
func sourceAddressSize(family nftables.TableFamily, load *expr.Payload) int {
	switch {
	case load.Base != expr.PayloadBaseNetworkHeader:
	case family == nftables.TableFamilyIPv4 && load.Offset == 12:
		return net.IPv4len
	case family == nftables.TableFamilyIPv6 && load.Offset == 8:
		return net.IPv6len
	}
	return 0
}
