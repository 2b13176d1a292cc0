package agent

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/ledger"
	"github.com/berth-project/berth/internal/network"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
)

const (
	knockTimeout = 2 * time.Second
	// hungAfter is how long CoreDNS may take queries without answering before it is killed.
	hungAfter = 10 * time.Second
	// rehearsalTimeout leaves room for the plugins that wait some seconds for a server.
	rehearsalTimeout = 30 * time.Second
)

// prepareDNS gives the host the addresses of LocalDNS, if that is on.
func prepareDNS(state hostpath.State, dns *node.LocalDNS) error {
	if dns == nil {
		return nil
	}
	err := ledger.Open(state).Record(ledger.Entry{Kind: ledger.KindLink, Name: network.DNSLink}, ledger.Entry{Kind: ledger.KindTable, Name: network.DNSTable})
	if err == nil {
		err = network.HoldAddresses(network.DNSLink, dns.Listeners()...)
	}
	if err == nil {
		// Tracked queries are better than none.
		if err = network.UntrackDNS(dns.Listeners()...); network.LacksNftables(err) {
			return nil
		}
	}
	return err
}

// currentUpstreams are the servers that CoreDNS was last given.
func currentUpstreams() (servers []netip.Addr) {
	text, _ := os.ReadFile(filepath.Join(hostpath.MachineRuntime, node.UpstreamsFile))
	for word := range strings.FieldsSeq(string(text)) {
		if ip, err := netip.ParseAddr(word); err == nil {
			servers = append(servers, ip)
		}
	}
	return servers
}

// knock asks for the root's servers in version 1 of EDNS. There is none such, so CoreDNS answers by itself, whatever its
// plugins and upstreams do.
var knock = []byte{
	0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, // one question, one additional record
	0, 0, 2, 0, 1, // . NS IN
	0, 0, 41, 2, 0, 0, 1, 0, 0, 0, 0, // OPT, 512 bytes, version 1
}

func (b *realBoot) knockAtDNS(ctx context.Context, dns *node.LocalDNS) error {
	// A server of the host's that listens on all addresses would answer too.
	if b.Started(node.CoreDNSUnit).IsZero() {
		return errors.New("it is not running")
	}
	conn, err := (&net.Dialer{}).DialContext(ctx, "udp", netip.AddrPortFrom(dns.ClusterListener, 53).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err = conn.SetDeadline(time.Now().Add(knockTimeout)); err == nil {
		_, err = conn.Write(knock)
	}
	if err == nil {
		_, err = conn.Read(make([]byte, 512))
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		b.dnsHungSince = time.Time{}
	} else if b.dnsHungSince.IsZero() {
		b.dnsHungSince = time.Now()
	}
	return err
}

// keepDNS kills a CoreDNS that hangs, and reloads one whose files have changed.
func (b *realBoot) keepDNS(ctx context.Context, dns *node.LocalDNS) error {
	const unit = node.CoreDNSUnit
	hung := !b.dnsHungSince.IsZero() && time.Since(b.dnsHungSince) > hungAfter
	if dns == nil || (!hung && !outdated(unit).isSet()) || b.stopping(ctx) {
		return nil
	}
	// One that is still starting would miss the signal to reload.
	switch err := b.knockAtDNS(ctx, dns); {
	case hung && errors.Is(err, os.ErrDeadlineExceeded):
		slog.Warn("killing CoreDNS, which has stopped answering")
		b.dnsHungSince = time.Time{}
		return b.KillUnit(ctx, unit)
	case err != nil || !outdated(unit).isSet():
		return nil //nolint:nilerr // The health check reports it.
	}
	slog.Info("reloading CoreDNS")
	if err := b.ReloadUnit(ctx, unit); err != nil {
		return err
	}
	return outdated(unit).clear()
}

func checkPlugins(ctx context.Context, output func(context.Context, string, ...string) (string, error), dns *node.LocalDNS) error {
	if dns == nil || len(dns.RequiredPlugins) == 0 {
		return nil
	}
	out, err := output(ctx, "coredns", "-plugins")
	if err != nil {
		return err
	}
	// Older versions put "dns." before each name.
	have := strings.Fields(strings.ReplaceAll(out, " dns.", " "))
	for _, plugin := range dns.RequiredPlugins {
		if !slices.Contains(have, plugin) {
			return missingPlugin(plugin)
		}
	}
	return nil
}

type missingPlugin string

func (p missingPlugin) Error() string {
	return fmt.Sprintf("its CoreDNS lacks the plugin %q, which localDNS.requiredPlugins lists", string(p))
}

// checkDNS tries new settings on the running machine's own CoreDNS, before they replace those that work.
func (m *machine) checkDNS(ctx context.Context, next node.Spec) error {
	now := m.committed.Spec.LocalDNS
	if now == nil || next.LocalDNS == nil ||
		(now.CorefileTemplate == next.LocalDNS.CorefileTemplate && slices.Equal(now.RequiredPlugins, next.LocalDNS.RequiredPlugins)) {
		return nil
	}
	if !m.find(ctx) {
		return newProblem(reasonMachineFailed, mayPass, "the new settings of localDNS cannot be tried while the machine is down")
	}
	return m.running.TryDNS(ctx, m.run(), next)
}

func (b *realBoot) TryDNS(ctx context.Context, now platform.Run, next node.Spec) error {
	ctx, cancel := context.WithTimeout(ctx, rehearsalTimeout)
	defer cancel()
	if err := checkPlugins(ctx, b.Output, next.LocalDNS); errors.As(err, new(missingPlugin)) {
		return newProblem(reasonInvalidSpec, needsPerson, "%s cannot serve the node: %v", next.Image, err)
	} else if err != nil {
		return err
	}
	facts, err := findNetwork(ctx, next, now.UsualIP)
	if err != nil {
		return err
	}
	corefile, err := next.Corefile(facts)
	if err == nil {
		err = b.rehearse(ctx, corefile, next.LocalDNS.ClusterListener)
	}
	if err != nil && ctx.Err() == nil && b.Alive() {
		return newProblem(reasonInvalidSpec, needsPerson, "localDNS.corefileTemplate: %v", err)
	}
	return err
}

// rehearse starts CoreDNS on a Corefile, apart from the network, and sees that it would serve pods.
func (b *realBoot) rehearse(ctx context.Context, corefile []byte, listener netip.Addr) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd := b.Rehearsal(ctx, "coredns", "-conf", "stdin")
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stdin, cmd.Stderr = bytes.NewReader(corefile), cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() {
		cancel()
		_ = cmd.Wait() // It has said all that matters.
	}()
	var last string
	for lines := bufio.NewScanner(out); lines.Scan(); last = lines.Text() {
		// It gives its version once every server has started.
		if strings.HasPrefix(lines.Text(), "CoreDNS-") {
			return listensAt(cmd.Process.Pid, listener)
		}
	}
	return fmt.Errorf("CoreDNS does not start on it: %s", last)
}

// listensAt looks in the network of a process for a UDP socket on port 53 that takes an address's queries.
func listensAt(pid int, listener netip.Addr) error {
	bound, err := network.UDPListeners(pid, 53)
	if err == nil && !slices.ContainsFunc(bound, func(a netip.Addr) bool { return a == listener || a.IsUnspecified() }) {
		err = fmt.Errorf("no server in it listens at %s:53, where pods ask; use `bind {{.ClusterListenerIP}}`", listener)
	}
	return err
}

// AskDNS takes the answer of any one of the servers.
func (*realBoot) AskDNS(ctx context.Context, spec node.Spec) error {
	servers, name := spec.ClusterDNS, "kubernetes.default.svc."+spec.ClusterDomain+"."
	if spec.LocalDNS != nil {
		servers = []netip.Addr{spec.LocalDNS.ClusterListener}
	}
	err := errors.New("the cluster has none")
	// Each is asked twice, so that one lost packet decides nothing.
	for _, server := range slices.Concat(servers, servers) {
		resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, netip.AddrPortFrom(server, 53).String())
		}}
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, err = resolver.LookupNetIP(ctx, "ip", name)
		cancel()
		failure, ok := errors.AsType[*net.DNSError](err)
		if !ok {
			return err
		}
		// The error would name the host's own server.
		err = fmt.Errorf("%s, asked for %s: %s", server, name, failure.Err)
	}
	return err
}
