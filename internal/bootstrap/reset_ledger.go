package bootstrap

import (
	"context"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/ledger"
	"github.com/berth-project/berth/internal/network"
	"github.com/berth-project/berth/internal/podnet"
	"github.com/berth-project/berth/packaging/units"
)

// undoLedger undoes, newest first, either the entries that install the agent or all the others.
func undoLedger(ctx context.Context, state hostpath.State, agent bool) (left []string, err error) {
	entries, err := ledger.Open(state).Entries()
	if err != nil {
		left = append(left, fmt.Sprintf("Kernel settings stay as they are until the host reboots, because the ledger cannot be read: %v.", err))
	}
	lost := slices.DeleteFunc(usualEntries(state), func(usual ledger.Entry) bool {
		return slices.ContainsFunc(entries, func(e ledger.Entry) bool { return e.Kind == usual.Kind && e.Name == usual.Name })
	})
	entries = append(entries, lost...)
	ofAgent := []string{filepath.Join(hostpath.UnitDir, hostpath.AgentUnit), enablingLink(hostpath.AgentUnit), commandLink, otherCommandLink}
	router, forwarding := otherRouter(), false
	for _, e := range slices.Backward(entries) {
		// A folder may hold files of both sorts, and goes once it is empty.
		if e.Kind != ledger.KindFolder && slices.Contains(ofAgent, e.Name) != agent {
			continue
		}
		if router != "" && servesRouting(e) {
			if e.Pending() {
				left = append(left, fmt.Sprintf("Forwarding and bridge filtering stay on, because what is behind the link %s may need them.", router))
			}
			continue
		}
		// Where the host goes on forwarding, so do its links.
		if forwarding && strings.HasPrefix(e.Name, "net/ipv4/") && servesRouting(e) {
			continue
		}
		sentence, err := e.Undo(ctx)
		if err != nil {
			return left, fmt.Errorf("undoing the %s %s: %w", e.Kind, e.Name, err)
		}
		left = append(left, sentence)
		if sentence != "" && path.Base(e.Name) == "ip_forward" {
			forwarding = true
		}
	}
	return left, nil
}

// usualEntries stand in for lost records. They match only what is exactly as this version would have written it.
func usualEntries(state hostpath.State) []ledger.Entry {
	entries := []ledger.Entry{
		ledger.FileEntry(networkdDropInPath, networkdDropIn),
		{Kind: ledger.KindLink, Name: network.DNSLink},
		{Kind: ledger.KindTable, Name: network.DNSTable},
		ledger.LinkEntry(state.Binary(), commandLink),
		ledger.LinkEntry(state.Binary(), otherCommandLink),
	}
	entries = append(entries, podnet.Entries()...)
	for _, unit := range []string{hostpath.AgentUnit, hostpath.MachineUnit} {
		text, _ := units.Render(unit, state)
		file := filepath.Join(hostpath.UnitDir, unit)
		entries = append(entries, ledger.FileEntry(file, text), ledger.LinkEntry(file, enablingLink(unit)))
	}
	// A berth on the PATH that is not Berth's link was put there by the owner, and is not worth a word.
	return slices.DeleteFunc(entries, func(e ledger.Entry) bool {
		target, _ := os.Readlink(e.Name)
		return (e.Name == commandLink || e.Name == otherCommandLink) && target != state.Binary()
	})
}

// otherRouter names a bridge of Docker, libvirt, Podman, LXC or Incus, or a VPN's link. Each turns forwarding on only
// when it starts.
func otherRouter() string {
	links, _ := net.Interfaces()
	for _, link := range links {
		for _, pattern := range []string{
			"docker*", "br-????????????", "virbr*", "podman*", "cni-podman*", "lx[cd]br*", "incusbr*",
			"wg*", "tun[0-9]*", "tap[0-9]*", "tailscale*",
		} {
			if match, _ := path.Match(pattern, link.Name); match {
				return link.Name
			}
		}
	}
	return ""
}

func servesRouting(e ledger.Entry) bool {
	if e.Kind == ledger.KindModule {
		return e.Name == "br_netfilter"
	}
	// The kernel turns accept_redirects off with forwarding on.
	return e.Kind == ledger.KindSysctl && (strings.HasPrefix(e.Name, "net/bridge/") ||
		slices.Contains([]string{"ip_forward", "forwarding", "accept_redirects"}, path.Base(e.Name)))
}
