package lab

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/test/lab/rig"
)

const (
	// BerthPath is where a host has the built berth, as if it had just been downloaded.
	BerthPath = rig.BerthPath
	// TPMSocket is where a container host finds its TPM.
	TPMSocket = rig.TPMSocket
)

// HostOption makes a host differ from a container with a TPM, beside the shared cluster.
type HostOption func(*hostConfig)

type hostConfig struct {
	rig.HostOptions
	cluster *Cluster
}

// Hostname sets the host's name, spelled just so.
func Hostname(name string) HostOption { return func(c *hostConfig) { c.Hostname = name } }

// NoTPM leaves out the TPM. The host then joins with --no-tpm.
func NoTPM() HostOption { return func(c *hostConfig) { c.NoTPM = true } }

// StateDisk gives /var/lib/berth a file system of this many bytes, which ResizeStateDisk can change.
func StateDisk(size int64) HostOption { return func(c *hostConfig) { c.StateDisk = size } }

// Pulled puts the default node image into the host's store, as `berth image pull` would, which spares a join most of
// its work.
func Pulled() HostOption { return func(c *hostConfig) { c.Pulled = true } }

// Packages gives the host more Debian packages.
func Packages(names ...string) HostOption { return func(c *hostConfig) { c.Packages = names } }

// In puts the host beside another cluster than the shared one.
func In(cluster *Cluster) HostOption { return func(c *hostConfig) { c.cluster = cluster } }

// TestHost is a running Debian 12 host. Its methods fail the test that made it.
type TestHost struct {
	// Cluster is the one that it can reach.
	Cluster *Cluster

	t    testing.TB
	host *rig.Host
	name string
}

// Host boots a host that has not joined. When the test ends it is gone, with its Machine, Node and pods.
func Host(t testing.TB, options ...HostOption) *TestHost {
	t.Helper()
	takeTurn(t)
	var config hostConfig
	for _, option := range options {
		option(&config)
	}
	if config.cluster == nil {
		config.cluster = Shared(t)
	}
	host, err := config.cluster.cluster.NewHost(t.Context(), config.HostOptions)
	must(t, err)
	h := &TestHost{Cluster: config.cluster, t: t, host: host}
	h.rename(host.Hostname)
	atEnd(t, h.remove)
	return h
}

func (h *TestHost) rename(spelling string) {
	h.name, _ = enroll.NormalizeName(spelling) // A host whose name is refused has no Machine.
	h.Cluster.hosts.Store(h, h.name)
}

// For returns the same host, with methods that fail a subtest.
func (h *TestHost) For(t testing.TB) *TestHost {
	return &TestHost{Cluster: h.Cluster, t: t, host: h.host, name: h.name}
}

// JoinsAs tells the lab the name that the host takes by other means than Join, such as user data.
func (h *TestHost) JoinsAs(name string) { h.rename(name) }

// Name is the name of the host's Machine and Node.
func (h *TestHost) Name() string { return h.name }

// IP is the address of the host's only link.
func (h *TestHost) IP() string { return h.host.IP }

// Run runs a command as root, with no shell. The code is 255 while the host is down.
func (h *TestHost) Run(args ...string) Result { return h.host.Run(args...) }

// MustRun runs a command that must succeed, and returns its standard output.
func (h *TestHost) MustRun(args ...string) string {
	h.t.Helper()
	return succeeded(h.t, args, h.Run(args...))
}

// Berth runs the built berth.
func (h *TestHost) Berth(args ...string) Result {
	return h.Run(append([]string{BerthPath}, args...)...)
}

// Start starts a command in the background. It ends with the host at the latest.
func (h *TestHost) Start(args ...string) *Process {
	h.t.Helper()
	cmd, err := h.host.Command(args...)
	must(h.t, err)
	p, err := run.Start(cmd)
	must(h.t, err)
	return p
}

// StartBerth starts the built berth in the background.
func (h *TestHost) StartBerth(args ...string) *Process {
	h.t.Helper()
	return h.Start(append([]string{BerthPath}, args...)...)
}

// WriteFile writes a file, making its folder if need be.
func (h *TestHost) WriteFile(path, content string, mode fs.FileMode) {
	h.t.Helper()
	must(h.t, h.host.WriteFile(path, content, mode))
}

// ReadFile returns the content of a file that must exist.
func (h *TestHost) ReadFile(path string) string {
	h.t.Helper()
	return h.MustRun("cat", "--", path)
}

// JoinArgs are berth's arguments that join this host with a token, starting with "join".
func (h *TestHost) JoinArgs(token Token) []string { return h.host.JoinArgs(token) }

// Join makes a token and runs `berth join`, which must succeed. The token is for the host's Machine if the test has
// made one, and otherwise creates it.
func (h *TestHost) Join(extraFlags ...string) Result {
	h.t.Helper()
	if i := slices.Index(extraFlags, "--name"); i >= 0 && i+1 < len(extraFlags) {
		h.rename(extraFlags[i+1])
	}
	var tokenFlags []string
	if _, err := h.machine(); err == nil {
		tokenFlags = append(tokenFlags, "--machine", h.name)
	}
	if h.host.NoTPM {
		tokenFlags = append(tokenFlags, "--allow-key-file")
	}
	args := slices.Concat(h.JoinArgs(h.Cluster.Token(h.t, tokenFlags...)), []string{"--timeout", Patience.String()}, extraFlags)
	result := h.Berth(args...)
	succeeded(h.t, []string{"berth join"}, result)
	return result
}

// AwaitReady waits until the host's Node is Ready, on the word of a kubelet that runs in the host's present boot.
func (h *TestHost) AwaitReady() {
	h.t.Helper()
	Await(h.t, "node "+h.name+" to be Ready", func() error { return h.host.Ready(h.t.Context(), h.name) })
}

// Machine returns the host's Machine, which must exist.
func (h *TestHost) Machine() *v1alpha3.Machine {
	h.t.Helper()
	machine, err := h.machine()
	must(h.t, err)
	return machine
}

func (h *TestHost) machine() (*v1alpha3.Machine, error) {
	var machine v1alpha3.Machine
	return &machine, h.Cluster.Client.Get(h.t.Context(), client.ObjectKey{Name: h.name}, &machine)
}

// AwaitMachine waits until the host's Machine exists and passes a check, and returns it.
func (h *TestHost) AwaitMachine(what string, check func(*v1alpha3.Machine) error) (machine *v1alpha3.Machine) {
	h.t.Helper()
	Await(h.t, what, func() (err error) {
		if machine, err = h.machine(); err != nil {
			return err
		}
		return check(machine)
	})
	return machine
}

// Node returns the host's Node, which must exist.
func (h *TestHost) Node() *corev1.Node {
	h.t.Helper()
	var node corev1.Node
	must(h.t, h.Cluster.Client.Get(h.t.Context(), client.ObjectKey{Name: h.name}, &node))
	return &node
}

// RegistryRequests lists what the host has asked of the cluster's registry, such as "GET /v2/busybox/manifests/lab".
func (h *TestHost) RegistryRequests() (requests []string) {
	for line := range strings.Lines(h.Cluster.cluster.RegistryLog()) {
		if fields := strings.Split(line, `"`); strings.HasPrefix(line, h.IP()+" ") && len(fields) > 1 {
			requests = append(requests, strings.TrimSuffix(fields[1], " HTTP/1.1"))
		}
	}
	return requests
}

// BootID changes with each boot.
func (h *TestHost) BootID() string {
	h.t.Helper()
	return strings.TrimSpace(h.ReadFile(bootIDPath))
}

const bootIDPath = "/proc/sys/kernel/random/boot_id"

// PowerCycle kills the host and its TPM without warning, and waits until it has booted again.
func (h *TestHost) PowerCycle() {
	h.t.Helper()
	must(h.t, h.host.PowerCycle())
}

// PowerOff kills the host and its TPM without warning. PowerCycle brings them back.
func (h *TestHost) PowerOff() {
	h.t.Helper()
	must(h.t, h.host.PowerOff())
}

// Reboot types `systemctl reboot`, and waits until the host has booted again.
func (h *TestHost) Reboot() {
	h.t.Helper()
	before := h.ReadFile(bootIDPath)
	typed := h.Run("systemctl", "reboot") // The shutdown may well kill it.
	Await(h.t, h.host.Hostname+" to reboot", func() error {
		now := h.Run("cat", bootIDPath)
		if now.Stdout == before {
			return errors.New("it is still in the same boot, after systemctl's " + typed.String())
		}
		return now.Err()
	})
}

// ReplaceTPM gives the host a TPM with another endorsement key. Like the real repair, it takes a power cycle.
func (h *TestHost) ReplaceTPM() {
	h.t.Helper()
	must(h.t, h.host.ReplaceTPM())
}

// ResizeStateDisk changes the size of the disk that the StateDisk option made, while the host runs.
func (h *TestHost) ResizeStateDisk(size int64) {
	h.t.Helper()
	must(h.t, h.host.ResizeStateDisk(size))
}

func (h *TestHost) remove() error {
	if h.t.Failed() {
		h.showLogs()
	}
	h.Cluster.hosts.Delete(h)
	return errors.Join(h.host.FindSecrets(), h.Cluster.plane.FindSecretsOf(cmp.Or(h.name, "-")), h.host.Close(), h.forget())
}

// forget deletes the host's objects, unless another host bears the same name.
func (h *TestHost) forget() error {
	for _, name := range h.Cluster.hosts.Range {
		if name == h.name {
			return nil
		}
	}
	if h.name == "" {
		return nil
	}
	named := metav1.ObjectMeta{Name: h.name}
	if err := h.Cluster.deleteNow(&v1alpha3.Machine{ObjectMeta: named}, &corev1.Node{ObjectMeta: named}); err != nil {
		return err
	}
	var pods corev1.PodList
	err := h.Cluster.Client.List(context.Background(), &pods, client.MatchingFields{"spec.nodeName": h.name})
	for _, pod := range pods.Items {
		err = errors.Join(err, h.Cluster.deleteNow(&pod))
	}
	return err
}

func (h *TestHost) showLogs() {
	title := h.host.Hostname + ": "
	show(h.t, title+"its Machine", h.Cluster.TryKubectl("", "get", "machine", cmp.Or(h.name, "-"), "--output=yaml").String())
	show(h.t, title+"its pods", h.Cluster.TryKubectl("", "get", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+h.name).String())
	h.host.WriteLogs(h.t.Output())
}
