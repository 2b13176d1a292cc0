package bootstrap

import (
	"context"
	_ "embed" // for networkdDropIn
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/ledger"
	"github.com/berth-project/berth/internal/residue"
	"github.com/berth-project/berth/internal/sysctl"
	"github.com/berth-project/berth/internal/systemd"
)

const networkdDropInPath = "/etc/systemd/networkd.conf.d/berth.conf"

//go:embed networkd.conf
var networkdDropIn []byte

// InstallMachine puts on the host what lets the machine start at boot without the agent.
func InstallMachine(ctx context.Context, state hostpath.State) error {
	networkd, err := systemd.Unit("systemd-networkd.service").State(ctx)
	if err != nil {
		return err
	}
	if !networkd.Stopped() {
		if err := ledger.Open(state).WriteFile(networkdDropInPath, networkdDropIn, 0o644); err != nil {
			return err
		}
	}
	return installUnit(state, hostpath.MachineUnit)
}

// minimums are settings that Berth raises, and never lowers.
var minimums = []struct {
	key   string
	least int
}{
	{"net/ipv4/ip_forward", 1},
	{"net/bridge/bridge-nf-call-iptables", 1},
	{"net/bridge/bridge-nf-call-ip6tables", 1},
	// With the usual defaults, a few dozen pods fail with "too many open files".
	{"fs/inotify/max_user_instances", 1024},
	{"fs/inotify/max_user_watches", 524288},
}

// setByMachine are the settings, beside the kubelet's, to which kube-proxy or a CNI gives a known value.
var setByMachine = map[string]string{
	"net/core/bpf_jit_enable":                   "1",
	"net/ipv4/conf/all/arp_announce":            "2",
	"net/ipv4/conf/all/arp_ignore":              "1",
	"net/ipv4/conf/all/route_localnet":          "1",
	"net/ipv4/conf/all/rp_filter":               "0",
	"net/ipv4/conf/all/src_valid_mark":          "1",
	"net/ipv4/fib_multipath_use_neigh":          "1",
	"net/ipv6/conf/all/forwarding":              "1",
	"net/netfilter/nf_conntrack_tcp_be_liberal": "1",
}

// changedByMachine are the settings whose new value depends on the cluster, the machine's systemd or the kernel.
var changedByMachine = []string{
	"fs/nr_open",
	"fs/file-max",
	"net/ipv4/conf/all/accept_redirects",
	"net/netfilter/nf_conntrack_max",
	"net/netfilter/nf_conntrack_tcp_timeout_close_wait",
	"net/netfilter/nf_conntrack_tcp_timeout_established",
	"net/unix/max_dgram_qlen",
}

// PrepareKernel loads modules and makes settings. It runs before each start of the machine, so the host needs no
// files in modules-load.d or sysctl.d.
func PrepareKernel(ctx context.Context, state hostpath.State) error {
	book := ledger.Open(state)
	if err := residue.TakeBaseline(ctx, hostpath.Baseline); err != nil {
		return err
	}
	if err := LoadModules(ctx, state); err != nil {
		return err
	}
	// Turning forwarding on or off for the host does so for every link, whatever the owner had chosen for each.
	perLink, _ := fs.Glob(os.DirFS(sysctl.Path("")), "net/ipv[46]/conf/*/forwarding")
	perLink = slices.DeleteFunc(perLink, func(key string) bool { return strings.Contains(key, "/all/") })
	if err := book.RecordSysctls(append(perLink, changedByMachine...)...); err != nil {
		return err
	}
	for _, expected := range []map[string]string{sysctl.Kubelet, setByMachine} {
		if err := book.ExpectSysctls(expected); err != nil {
			return err
		}
	}
	return RaiseMinimums(state)
}

// RaiseMinimums makes the settings that pods cannot do without. The agent repeats it, because on a hardened host any
// `sysctl --system` turns forwarding off again.
func RaiseMinimums(state hostpath.State) error {
	for _, m := range minimums {
		text, _ := sysctl.Get(m.key)
		if have, _ := strconv.Atoi(text); have < m.least && sysctl.Writable(m.key) {
			if err := ledger.Open(state).SetSysctl(m.key, strconv.Itoa(m.least)); err != nil {
				return fmt.Errorf("setting %s: %w", m.key, err)
			}
		}
	}
	return nil
}

// LoadModules only warns of a module that does not load: it may be built in, or not be needed by the cluster's CNI.
func LoadModules(ctx context.Context, state hostpath.State) error {
	for _, module := range []string{"overlay", "nf_conntrack", "br_netfilter"} {
		if _, err := os.Stat("/sys/module/" + module); err == nil || !sysctl.OwnsKernel() {
			continue
		}
		if err := ledger.Open(state).Record(ledger.Entry{Kind: ledger.KindModule, Name: module}); err != nil {
			return err
		}
		if out, err := exec.CommandContext(ctx, "modprobe", module).CombinedOutput(); err != nil {
			slog.Warn("a kernel module was not loaded", "module", module, "error", err, "output", string(out))
		}
	}
	return nil
}
