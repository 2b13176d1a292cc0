// Package residue removes what Kubernetes leaves in the parts of the kernel that the machine shares with the host:
// links, routes, firewall rules, cgroups and pinned BPF objects.
//
// The host belongs to its owner. So a thing goes only if known.go recognises it, and if it was not there when the
// baseline was taken. Nothing here needs a program on the host.
package residue

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/berth-project/berth/internal/durable"
)

// thing is something that Kubernetes may have made.
type thing struct {
	// name tells it from all others, and reads well in a sentence.
	name string
	// remove runs only if the thing is not in the baseline.
	remove func() error
}

// finder lists things, and changes nothing.
type finder struct {
	what string
	find func(*sweep) ([]thing, error)
}

// finders are in the order of removal: rules refer to ipsets, and routes to links.
var finders = []finder{
	{"routes", (*sweep).routes},
	{"policy rules", (*sweep).policyRules},
	{"nftables tables", (*sweep).nftTables},
	{"iptables rules", (*sweep).nftIptables},
	{"legacy iptables rules", (*sweep).legacyIptables},
	{"ipsets", (*sweep).ipsets},
	{"traffic filters", (*sweep).trafficFilters},
	{"links", (*sweep).links},
	{"pinned BPF objects", (*sweep).pins},
	{"cgroups", (*sweep).cgroups},
	{"files of systemd-nspawn", (*sweep).nspawnFiles},
}

type baseline struct {
	// Had names what was there, and Unread the finders that failed.
	Had    []string `json:"had"`
	Unread []string `json:"unread,omitempty"`
	// Pods is added by the first sweep, which removes the evidence for it.
	Pods *podNetwork `json:"pods,omitempty"`
}

func baselineFile(path string) durable.State[baseline] {
	return durable.State[baseline]{Path: path, Format: 1}
}

// sweep is one look at the host. For the baseline it knows nothing, and no thing is removed.
type sweep struct {
	ctx  context.Context
	had  map[string]bool
	pods podNetwork
	// seen names what the baseline must hold beside the things themselves.
	seen []string
	left []string
}

func (s *sweep) leave(format string, args ...any) {
	s.left = append(s.left, fmt.Sprintf(format, args...))
}

// isNew reports whether something has appeared since the baseline, and notes it in case this is the baseline.
func (s *sweep) isNew(name string) bool {
	s.seen = append(s.seen, name)
	return !s.had[name]
}

// TakeBaseline records what the host has now, unless the file exists. The file must not outlive a reboot.
func TakeBaseline(ctx context.Context, file string) error {
	if _, err := os.Stat(file); err == nil {
		return nil
	}
	var b baseline
	s := &sweep{ctx: ctx}
	for _, f := range finders {
		things, err := f.find(s)
		if err != nil {
			slog.Warn("a reset will leave these alone, because they cannot be listed", "what", f.what, "error", err)
			b.Unread = append(b.Unread, f.what)
		}
		for _, t := range things {
			b.Had = append(b.Had, t.name)
		}
	}
	b.Had = slices.Compact(slices.Sorted(slices.Values(append(b.Had, s.seen...))))
	return baselineFile(file).Save(&b)
}

// Remove removes what has appeared since the baseline in file, and returns a sentence for each thing that it had to
// leave. Without a baseline the machine has not run since the host booted, and there is nothing to do. cniConfig is
// the folder of the CNI's configuration. It is safe to repeat.
func Remove(ctx context.Context, file, cniConfig string) (left []string, err error) {
	b, err := baselineFile(file).Load()
	if err != nil {
		return []string{fmt.Sprintf("The pod network's links, routes and firewall rules stay until the host reboots: %v.", err)}, nil
	}
	if b == nil {
		return nil, nil
	}
	s := &sweep{ctx: ctx, had: map[string]bool{}}
	for _, name := range b.Had {
		s.had[name] = true
	}
	if b.Pods == nil {
		b.Pods = findPodNetwork(cniConfig)
		if err := baselineFile(file).Save(b); err != nil {
			return nil, err
		}
	}
	s.pods = *b.Pods
	for _, f := range finders {
		if slices.Contains(b.Unread, f.what) {
			s.leave("Any %s of Kubernetes stay until the host reboots, because the host's own could not be listed.", f.what)
			continue
		}
		things, err := f.find(s)
		if err != nil {
			s.leave("Some %s of Kubernetes may stay until the host reboots, because they cannot be listed: %v.", f.what, err)
		}
		for _, t := range things {
			if ctx.Err() != nil {
				return s.left, context.Cause(ctx)
			}
			if s.had[t.name] {
				continue
			}
			if err := t.remove(); err != nil {
				s.leave("The %s stays: %v.", t.name, err)
			}
		}
	}
	return s.left, nil
}

func prefixOf(ip, mask []byte) netip.Prefix {
	addr, _ := netip.AddrFromSlice(ip)
	ones, bits := net.IPMask(mask).Size()
	if bits == 32 {
		addr = addr.Unmap()
	}
	if bits == 0 {
		return netip.Prefix{}
	}
	return netip.PrefixFrom(addr, ones)
}
