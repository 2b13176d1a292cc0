package network

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/cidr"
)

// Nft dials anew for each request, so it needs no closing.
func Nft() *nftables.Conn {
	conn, _ := nftables.New(nftSocket) // Only a lasting one can fail.
	return conn
}

var nftSocket = nftables.WithSockOptions(func(c *netlink.Conn) error {
	// A transaction is one message, and so are the kernel's answers to it.
	const room = 4 << 20
	return errors.Join(c.SetDeadline(time.Now().Add(time.Minute)), c.SetWriteBuffer(room), c.SetReadBuffer(room))
})

// LacksNftables reports whether an error says that the kernel has no nftables.
func LacksNftables(err error) bool {
	return errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL)
}

// Table is one of Berth's own nftables tables, of the family inet.
type Table struct {
	Name   string
	Sets   []Set
	Chains []Chain
}

// Set holds addresses of one family.
type Set struct {
	Name   string
	Family Family
	Ranges cidr.Set
}

// Chain is a base chain that accepts what no rule decides.
type Chain struct {
	Name     string
	Type     nftables.ChainType
	Hook     *nftables.ChainHook
	Priority *nftables.ChainPriority
	Rules    []Rule
}

// Rule is a list of tests, and then what to do.
type Rule []expr.Any

// Family is an IP version, as nftables tests for it.
type Family byte

// The families.
const (
	IPv4 Family = unix.NFPROTO_IPV4
	IPv6 Family = unix.NFPROTO_IPV6
)

// FamilyOf returns an address's family.
func FamilyOf(a netip.Addr) Family {
	if a.Is4() {
		return IPv4
	}
	return IPv6
}

// End is the source or the destination of a packet.
type End uint32

// The ends, in the order in which headers have them.
const (
	Source End = iota
	Destination
)

// Is tests a packet's family, which must come before a test of its addresses.
func (f Family) Is() Rule { return Meta(expr.MetaKeyNFPROTO, expr.CmpOpEq, []byte{byte(f)}) }

// Meta compares something that is known of a packet.
func Meta(key expr.MetaKey, op expr.CmpOp, value []byte) Rule {
	return Rule{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: op, Register: 1, Data: value}}
}

// Link compares the name of the link by which a packet comes or goes.
func Link(key expr.MetaKey, op expr.CmpOp, name string) Rule {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return Meta(key, op, padded)
}

func (f Family) load(end End) expr.Any {
	first, size := uint32(12), uint32(4)
	if f == IPv6 {
		first, size = 8, 16
	}
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: first + uint32(end)*size, Len: size}
}

// Has tests that an end of a packet is in the set.
func (s Set) Has(end End) Rule {
	return Rule{s.Family.load(end), &expr.Lookup{SourceRegister: 1, SetName: s.Name}}
}

// Lacks tests that it is not.
func (s Set) Lacks(end End) Rule {
	return Rule{s.Family.load(end), &expr.Lookup{SourceRegister: 1, SetName: s.Name, Invert: true}}
}

// elements joins ranges that follow each other.
func (s Set) elements() (elements []nftables.SetElement) {
	var after netip.Addr
	for _, p := range s.Ranges {
		if FamilyOf(p.Addr()) != s.Family {
			continue
		}
		if p.Addr() == after {
			elements = elements[:len(elements)-1]
		} else {
			elements = append(elements, nftables.SetElement{Key: p.Addr().AsSlice()})
		}
		if after = cidr.Last(p).Next(); after.IsValid() {
			elements = append(elements, nftables.SetElement{Key: after.AsSlice(), IntervalEnd: true})
		}
	}
	return elements
}

func (t Table) kernels() *nftables.Table {
	return &nftables.Table{Name: t.Name, Family: nftables.TableFamilyINet}
}

// Ensure replaces the table in one step, unless the kernel has it just so.
func (t Table) Ensure() error {
	whole, err := json.Marshal(t)
	if err != nil {
		return err
	}
	// Each rule bears this, so that one from other settings or from another hand shows.
	mark := userdata.AppendString(nil, userdata.TypeComment, fmt.Sprintf("%.4x", sha256.Sum256(whole)))
	if t.stands(mark) {
		return nil
	}
	conn, table := Nft(), t.kernels()
	conn.AddTable(table)
	conn.DelTable(table)
	conn.AddTable(table)
	for _, s := range t.Sets {
		set := &nftables.Set{Table: table, Name: s.Name, Interval: true, KeyType: nftables.TypeIPAddr}
		if s.Family == IPv6 {
			set.KeyType = nftables.TypeIP6Addr
		}
		err = errors.Join(err, conn.AddSet(set, nil))
		// One attribute holds at most 64 KB.
		for some := range slices.Chunk(s.elements(), 1000) {
			err = errors.Join(err, conn.SetAddElements(set, some))
		}
	}
	for _, c := range t.Chains {
		chain := conn.AddChain(&nftables.Chain{Table: table, Name: c.Name, Type: c.Type, Hooknum: c.Hook, Priority: c.Priority})
		for _, r := range c.Rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: r, UserData: mark})
		}
	}
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("writing the nftables table inet %s: %w", t.Name, err)
	}
	return nil
}

func (t Table) stands(mark []byte) bool {
	conn, err := nftables.New(nftSocket, nftables.AsLasting())
	if err != nil {
		return false
	}
	defer conn.CloseLasting() //nolint:errcheck // Nothing was written.
	table := t.kernels()
	for _, c := range t.Chains {
		rules, err := conn.GetRules(table, &nftables.Chain{Name: c.Name})
		if err != nil || len(rules) != len(c.Rules) || slices.ContainsFunc(rules, func(r *nftables.Rule) bool { return !slices.Equal(r.UserData, mark) }) {
			return false
		}
	}
	for _, s := range t.Sets {
		if elements, err := conn.GetSetElements(&nftables.Set{Table: table, Name: s.Name}); err != nil || len(elements) != len(s.elements()) {
			return false
		}
	}
	return true
}

// DeleteTable removes one of Berth's tables, if it is there.
func DeleteTable(name string) error {
	conn := Nft()
	conn.DelTable(Table{Name: name}.kernels())
	if err := conn.Flush(); !LacksNftables(err) {
		return UnlessGone(err)
	}
	return nil
}
