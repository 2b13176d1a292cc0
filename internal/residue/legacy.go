package residue

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/lockfile"
)

// Legacy iptables has no netlink interface. A table is read and replaced whole, through socket options, as a run of
// entries in which a jump is a byte offset. The layouts are those of linux/netfilter_ipv4/ip_tables.h and its IPv6
// twin, on a 64-bit kernel.

type legacyFamily struct {
	program, tableList string
	domain, level      int
	// These are sizes and offsets in an entry. The target's offset is followed by the next entry's.
	addressSize, invertedAt, targetOffsetAt, entrySize int
}

var legacyFamilies = []legacyFamily{
	{"iptables-legacy", "ip_tables_names", unix.AF_INET, unix.SOL_IP, 4, 83, 88, 112},
	{"ip6tables-legacy", "ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 16, 132, 140, 168},
}

const (
	optGetInfo, optGetEntries  = 64, 65
	optReplace, optAddCounters = 64, 65

	tableNameSize = 32
	// extensionHead is the size, name and revision that come before the data of a match or target.
	extensionHead = 32
	counterSize   = 16
	sourceFlag    = 0x08

	xtablesLock = "/run/xtables.lock"
)

var native = binary.NativeEndian

// legacyInfo is struct ipt_getinfo.
type legacyInfo struct {
	Name             [tableNameSize]byte
	ValidHooks       uint32
	Starts, Policies [5]uint32
	Entries, Size    uint32
}

// legacyReplace is struct ipt_replace, which the entries follow.
type legacyReplace struct {
	Name                      [tableNameSize]byte
	ValidHooks, Entries, Size uint32
	Starts, Policies          [5]uint32
	OldEntries                uint32
	OldCounters               uint64
}

type legacyEntry struct {
	offset uint32
	data   []byte
	// target is the end of data.
	target []byte
	chain  *chain
	// rule is nil for what frames a chain: its head, and its policy or final return.
	rule *rule
}

func (e legacyEntry) targetName() string {
	return unix.ByteSliceToString(e.target[2 : extensionHead-1])
}

// destination is the offset at which a packet goes on, for a jump and for a rule without a target.
func (e legacyEntry) destination() (offset uint32, ok bool) {
	if e.targetName() != "" {
		return 0, false
	}
	offset = native.Uint32(e.target[extensionHead:])
	return offset, int32(offset) >= 0
}

func (s *sweep) legacyIptables() ([]thing, error) { return s.shares(readLegacyTables()) }

func readLegacyTables() (tables []*table, err error) {
	for _, f := range legacyFamilies {
		// Asking for a table that is not listed would make it.
		list, err := os.ReadFile("/proc/thread-self/net/" + f.tableList)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return tables, err
		}
		for _, name := range strings.Fields(string(list)) {
			t, err := f.readTable(name)
			if err != nil {
				return tables, fmt.Errorf("%s table %s: %w", f.program, name, err)
			}
			tables = append(tables, t)
		}
	}
	return tables, nil
}

func (f legacyFamily) option(call uintptr, option int, data []byte) error {
	fd, err := unix.Socket(f.domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if call == unix.SYS_SETSOCKOPT {
		return unix.SetsockoptString(fd, f.level, option, string(data))
	}
	size := uint32(len(data))
	_, _, errno := unix.Syscall6(call, uintptr(fd), uintptr(f.level), uintptr(option), uintptr(unsafe.Pointer(&data[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// counted starts struct ipt_get_entries and struct xt_counters_info.
func counted(name [tableNameSize]byte, count uint32) []byte {
	return append(native.AppendUint32(name[:], count), 0, 0, 0, 0)
}

func (f legacyFamily) fetch(name string) (info legacyInfo, entries []legacyEntry, err error) {
	raw := make([]byte, binary.Size(info))
	copy(raw, name)
	if err := f.option(unix.SYS_GETSOCKOPT, optGetInfo, raw); err != nil {
		return info, nil, err
	}
	if _, err := binary.Decode(raw, native, &info); err != nil {
		return info, nil, err
	}
	head := counted(info.Name, info.Size)
	raw = slices.Concat(head, make([]byte, info.Size))
	if err := f.option(unix.SYS_GETSOCKOPT, optGetEntries, raw); err != nil {
		return info, nil, err
	}
	// The kernel has checked every size and offset.
	for all, offset := raw[len(head):], uint32(0); offset < info.Size; {
		data := all[offset:]
		data = data[:native.Uint16(data[f.targetOffsetAt+2:])]
		entries = append(entries, legacyEntry{offset: offset, data: data, target: data[native.Uint16(data[f.targetOffsetAt:]):]})
		offset += uint32(len(data))
	}
	return info, entries, nil
}

func (f legacyFamily) readTable(name string) (*table, error) {
	info, entries, err := f.fetch(name)
	if err != nil {
		return nil, err
	}
	t := &table{name: f.program + " table " + name}
	builtInAt, chainAt := map[uint32]string{}, map[uint32]string{}
	for hook, start := range info.Starts {
		if info.ValidHooks&(1<<hook) != 0 {
			builtInAt[start] = builtInChains[hook]
		}
	}
	// An entry with the target ERROR heads each chain of a user's, and another ends the table.
	startsChain := func(e legacyEntry) bool { return builtInAt[e.offset] != "" || e.targetName() == "ERROR" }
	var c *chain
	for i := range len(entries) - 1 {
		e, next := &entries[i], entries[i+1]
		if startsChain(*e) {
			c = &chain{name: builtInAt[e.offset], builtIn: builtInAt[e.offset] != ""}
			t.chains = append(t.chains, c)
		}
		if e.chain = c; e.targetName() == "ERROR" {
			c.name = unix.ByteSliceToString(e.target[extensionHead:])
			chainAt[next.offset] = c.name
		} else if !startsChain(next) {
			e.rule = f.readRule(*e)
			c.rules = append(c.rules, e.rule)
		}
	}
	for _, e := range entries {
		if to, ok := e.destination(); ok && e.rule != nil {
			e.rule.jump = chainAt[to]
		}
	}
	t.apply = func() error { return f.replace(name, info, entries) }
	return t, nil
}

func (f legacyFamily) readRule(e legacyEntry) *rule {
	r := &rule{}
	if n := f.addressSize; e.data[f.invertedAt]&sourceFlag != 0 {
		r.notFrom = prefixOf(e.data[:n], e.data[2*n:3*n])
	}
	for rest := e.data[f.entrySize : len(e.data)-len(e.target)]; len(rest) > 0; rest = rest[native.Uint16(rest):] {
		if unix.ByteSliceToString(rest[2:extensionHead-1]) == "comment" {
			r.comment = unix.ByteSliceToString(rest[extensionHead:])
		}
	}
	return r
}

// replace writes the table without its marked entries. The others stay byte for byte, with their counters.
func (f legacyFamily) replace(name string, info legacyInfo, entries []legacyEntry) error {
	// moved gives, for the offset of any old entry, the new one of the first entry from there on that stays.
	moved, size := map[uint32]uint32{}, uint32(0)
	var kept []int
	for i, e := range entries {
		moved[e.offset] = size
		if (e.chain == nil || !e.chain.doomed) && (e.rule == nil || !e.rule.doomed) {
			kept, size = append(kept, i), size+uint32(len(e.data))
		}
	}
	if len(kept) == len(entries) {
		return nil
	}
	release, err := lockXtables()
	if err != nil {
		return err
	}
	defer release()
	_, now, err := f.fetch(name)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(entries, now, f.sameEntry) {
		return errors.New("something else changed the table at the same moment; a reboot clears it")
	}

	// The kernel writes the old counters here.
	var pinner runtime.Pinner
	defer pinner.Unpin()
	old := make([]byte, len(entries)*counterSize)
	pinner.Pin(&old[0])
	head := legacyReplace{
		Name: info.Name, ValidHooks: info.ValidHooks, Entries: uint32(len(kept)), Size: size,
		OldEntries: info.Entries, OldCounters: uint64(uintptr(unsafe.Pointer(&old[0]))),
	}
	for hook := range info.Starts {
		head.Starts[hook], head.Policies[hook] = moved[info.Starts[hook]], moved[info.Policies[hook]]
	}
	request, err := binary.Append(nil, native, head)
	if err != nil {
		return err
	}
	for _, i := range kept {
		if to, ok := now[i].destination(); ok {
			native.PutUint32(now[i].target[extensionHead:], moved[to])
		}
		request = append(request, now[i].data...)
	}
	if err := f.option(unix.SYS_SETSOCKOPT, optReplace, request); err != nil {
		return err
	}
	counters := counted(info.Name, head.Entries)
	for _, i := range kept {
		counters = append(counters, old[i*counterSize:][:counterSize]...)
	}
	return f.option(unix.SYS_SETSOCKOPT, optAddCounters, counters)
}

// sameEntry ignores the counters, which end the fixed part of an entry, and the data of matches, which may count too.
func (f legacyFamily) sameEntry(a, b legacyEntry) bool {
	fixed := f.entrySize - counterSize
	aTo, _ := a.destination()
	bTo, _ := b.destination()
	return slices.Equal(a.data[:fixed], b.data[:fixed]) && a.targetName() == b.targetName() && aTo == bTo
}

// lockXtables takes turns with the host's iptables. If that has never run there is no file, and none is made.
func lockXtables() (release func(), err error) {
	if _, err := os.Stat(xtablesLock); err != nil {
		return func() {}, nil //nolint:nilerr // There is nobody to wait for.
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	lock, err := lockfile.Acquire(ctx, xtablesLock)
	if err != nil {
		return nil, err
	}
	return func() { lock.Close() }, nil
}
