package agent

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/kmod"
	"github.com/berth-project/berth/internal/network"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/podnet"
	"github.com/berth-project/berth/internal/residue"
	"github.com/berth-project/berth/internal/selinux"
	"github.com/berth-project/berth/nspawn"
)

// BootMachine is the machine's unit: it prepares the host and becomes systemd-nspawn. It needs neither the daemon,
// nor the configuration, nor the network, and returns only on failure.
func BootMachine(ctx context.Context, stateDir string) error {
	state := hostpath.State(stateDir)
	c, err := commitFile(state).Load()
	if err != nil {
		return err
	}
	if c == nil {
		return errors.New("there is no machine to start; run `berth join`")
	}
	slot, err := c.slot(state)
	if err != nil {
		return err
	}
	mounts, err := hostBinds(ctx, state, c.Spec.HostMounts)
	if err != nil {
		return err
	}
	if err := bootstrap.PrepareKernel(ctx, state); err != nil {
		return err
	}
	// A node that lacks a driver can still be reached and mended.
	if err := kmod.Replace(ctx, state, c.loadableModules(state)); err != nil {
		slog.Warn("the kernel modules were not seen to", "error", err)
	}
	// A relabel of the whole host, which takes a reboot, undoes what the join did.
	selinux.LabelPrograms(filepath.Dir(state.Binary()))
	removeTornFiles(state)
	if err := os.RemoveAll(hostpath.MachineRuntime); err != nil {
		return err
	}
	if c.Spec.LocalDNS == nil {
		if err := errors.Join(network.DeleteLink(network.DNSLink), network.DeleteTable(network.DNSTable)); err != nil {
			return err
		}
	}
	if err := followNetwork(ctx, state, c.Spec, c.NodeIP); err != nil {
		return err
	}
	// The agent reports it, and tries again.
	if err := podnet.Restore(ctx, state); err != nil {
		slog.Warn("the pod network is not whole", "error", err)
	}
	driver, err := offerDevices(ctx)
	if err != nil {
		return err
	}
	iscsi, err := shareISCSI(ctx, state)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(state.Kubelets(), 0o755); err != nil {
		return err
	}
	return nspawn.Boot{
		Hostname: c.Spec.Name,
		Slot:     slot,
		Root:     state.Root(),
		Iptables: iptablesBackEnd(),
		Shared: slices.Concat([]nspawn.Bind{
			{Host: hostpath.MachineRuntime, Machine: node.RuntimeDir},
			{Host: state.Binary(), Machine: node.Helper},
			{Host: state.Kubelets(), Machine: node.Kubelets},
		}, driver, iscsi, mounts),
	}.Exec()
}

func iptablesBackEnd() string {
	backEnd, both, err := residue.IptablesBackEnd()
	if err != nil {
		slog.Warn("not all of the host's iptables rules could be read", "error", err)
	}
	if both {
		slog.Warn("the host has iptables rules in both back ends, and each can drop what the other accepts", "using", backEnd)
	}
	return backEnd
}

// followNetwork brings the LocalDNS addresses and the machine's runtime files in line with the host's network.
func followNetwork(ctx context.Context, state hostpath.State, spec node.Spec, usual netip.Addr) error {
	if err := prepareDNS(state, spec.LocalDNS); err != nil {
		return err
	}
	facts, err := findNetwork(ctx, spec, usual)
	if err != nil {
		return err
	}
	files, err := node.RuntimeFiles(spec, facts)
	if err != nil {
		return err
	}
	for _, f := range files {
		if err := writeRuntimeFile(f); err != nil {
			return err
		}
	}
	registries, _ := filepath.Glob(filepath.Join(hostpath.MachineRuntime, node.RegistryDir, "*"))
	for _, dir := range registries {
		wanted := func(f node.RuntimeFile) bool {
			return filepath.Join(hostpath.MachineRuntime, filepath.Dir(f.Name)) == dir
		}
		if !slices.ContainsFunc(files, wanted) {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}
	return err
}

func writeRuntimeFile(f node.RuntimeFile) error {
	path, mode := filepath.Join(hostpath.MachineRuntime, f.Name), fs.FileMode(0o644)
	if f.Secret {
		mode = 0o600
	}
	if _, err := os.Stat(path); err == nil && !durable.Holds(path, f.Data, mode) {
		var marks []mark
		for _, unit := range f.Restart {
			marks = append(marks, stale(unit))
		}
		if f.Reload != "" {
			marks = append(marks, outdated(f.Reload))
		}
		for _, m := range marks {
			if err := m.set(); err != nil {
				return err
			}
		}
	}
	return durable.WriteFile(path, f.Data, mode)
}

func findNetwork(ctx context.Context, spec node.Spec, usual netip.Addr) (node.Network, error) {
	live := spec.Live
	resolvers, err := network.HostResolvers(spec.LocalDNS.Listeners()...)
	if err != nil {
		return node.Network{}, err
	}
	n := node.Network{NodeIP: live.NodeIP, Resolvers: resolvers.Servers, Search: resolvers.Search}
	if len(live.Resolvers) > 0 {
		n.Resolvers = live.Resolvers
	}
	// A host without a link has none, and a new Corefile would cost CoreDNS the cache that it needs most then.
	if len(n.Resolvers) == 0 && spec.LocalDNS != nil {
		n.Resolvers = currentUpstreams()
	}
	if n.Hosts, err = os.ReadFile("/etc/hosts"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return n, err
	}
	if n.NodeIP.IsValid() {
		return n, nil
	}
	current := currentNodeIP()
	if n.NodeIP, err = network.ChooseNodeIP(ctx, live.FirstHop(), usual, current); !n.NodeIP.IsValid() {
		// A link that is down for a moment is no reason to restart the kubelet.
		n.NodeIP = current
	}
	return n, err
}

// currentNodeIP is the address that the kubelet was given, if any.
func currentNodeIP() netip.Addr {
	text, _ := os.ReadFile(filepath.Join(hostpath.MachineRuntime, node.NodeIPFile))
	ip, _ := netip.ParseAddr(string(text))
	return ip
}
