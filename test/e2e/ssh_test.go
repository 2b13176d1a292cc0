package e2e_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/sshinstall"
	"github.com/berth-project/berth/test/lab"
)

var anyJoinToken = regexp.MustCompile(`berth_[a-z0-9]{8}_[a-z0-9]{26}`)

// sshSite is a bastion, and a host whose sshd only that bastion can reach.
type sshSite struct {
	*lab.Cluster
	bastion, inner *lab.TestHost
	// agent is the environment of an operator whose ssh-agent has the inner host's key.
	agent []string
	// watcher is that of the installer in the cluster.
	watcher []string
}

func newSSHSite(t *testing.T) sshSite {
	s := sshSite{Cluster: lab.Shared(t), bastion: lab.SSHHost(t, lab.NoTPM()), inner: lab.SSHHost(t)}
	outerKey, innerKey := lab.NewSSHKey(t), lab.NewSSHKey(t)
	s.agent = []string{"SSH_AUTH_SOCK=" + lab.SSHAgent(t, innerKey)}
	s.watcher = []string{"KUBECONFIG=" + s.SSHInstallerKubeconfig(t, "ssh-keys")}
	s.Kubectl(t, "create", "secret", "generic", "outer", "--namespace=ssh-keys",
		"--from-literal=ssh-privatekey=\ufeff"+strings.ReplaceAll(strings.TrimSpace(outerKey.Private), "\n", "\r\n"))

	s.bastion.WriteFile("/root/.ssh/authorized_keys", outerKey.Public, 0o600)
	s.inner.MustRun("useradd", "--create-home", "--password=*", "ops")
	s.inner.WriteFile("/home/ops/.ssh/authorized_keys", innerKey.Public, 0o644)
	s.inner.MustRun("nft", "add table ip site; add chain ip site in { type filter hook input priority 0; }; "+
		"add rule ip site in tcp dport 22 ip saddr != "+s.bastion.IP()+" reject with tcp reset")
	return s
}

func sshMachine(name, label, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: unbounded-cloud.io/v1alpha3, kind: Machine, metadata: {name: %s, labels: {ssh-test: %s}}, spec: {%s}}\n", name, label, spec)
}

func sshReason(reason string) func(*v1alpha3.Machine) error {
	return func(m *v1alpha3.Machine) error {
		if c := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionSSHReachable); c == nil || c.Reason != reason {
			return fmt.Errorf("want the reason %s; SSHReachable is %v", reason, c)
		}
		return nil
	}
}

func (s sshSite) wantNoToken(t *testing.T) {
	t.Helper()
	if left := s.Kubectl(t, "get", "secrets", "--namespace=berth-system", "--selector=app.kubernetes.io/managed-by=berth-ssh", "--output=name"); left != "" {
		t.Errorf("tokens are left: %s", left)
	}
}

func TestSSHInstall(t *testing.T) {
	t.Parallel()
	s := newSSHSite(t)
	s.throughTheBastion(t)
	s.byWatching(t)
}

func (s sshSite) throughTheBastion(t *testing.T) {
	h := s.inner
	install := func(args ...string) lab.Result {
		result := s.StartSSHInstall(t, s.agent, append([]string{"--timeout", lab.Patience.String()}, args...)...).Wait()
		if s.wantNoToken(t); anyJoinToken.MatchString(result.String()) {
			t.Error("the plugin printed a token")
		}
		return result
	}
	s.Apply(t, sshMachine(h.Name(), "once", fmt.Sprintf("agent: {version: v0.0.1}, ssh: {host: %s, username: ops, "+
		"bastion: {host: %s, username: root, privateKeyRef: {name: outer, namespace: ssh-keys}}}", h.IP(), s.bastion.IP()))+
		sshMachine("ssh-direct", "once", "ssh: {host: "+h.IP()+", username: ops}"))
	t.Cleanup(func() { s.Kubectl(t, "delete", "machine", "ssh-direct") })

	wantFailure(t, install(h.Name()), "sudo wants a password", "NOPASSWD")
	first := *h.AwaitMachine("the failure", sshReason("NoRoot")).Status.SSH
	wantText(t, "the host's key", h.MustRun("ssh-keygen", "-lf", "/etc/ssh/ssh_host_ed25519_key.pub"), " "+first.Fingerprint+" ")
	wantText(t, "the bastion's key", s.bastion.MustRun("ssh-keygen", "-lf", "/etc/ssh/ssh_host_ed25519_key.pub"), " "+first.BastionFingerprint+" ")

	// From here on, sudo logs the arguments of every program that runs under it.
	h.WriteFile("/etc/sudoers.d/ops", "ops ALL=(root) NOPASSWD: ALL\nDefaults log_subcmds, intercept_type=dso, logfile=/var/log/sudo.log, loglinelen=0\n", 0o440)
	for _, changed := range []*lab.TestHost{s.bastion, h} {
		before, fingerprint := *h.Machine().Status.SSH, changed.NewSSHHostKeys()
		refusal := install(h.Name())
		wantFailure(t, refusal, "shows the host key "+fingerprint)
		if now := *h.AwaitMachine("the refusal", sshReason("HostKeyChanged")).Status.SSH; now.Fingerprint != before.Fingerprint {
			t.Fatalf("the pin moved from %v to %v", before, now)
		}
		_, command, _ := strings.Cut(refusal.Stdout, "accept the new key with: kubectl ")
		s.Kubectl(t, strings.Fields(strings.ReplaceAll(command, "'", ""))...)
	}
	if h.Run("test", "-e", "/var/log/sudo.log").Code == 0 {
		t.Fatal("a command ran on a host whose key had changed")
	}

	wantFailure(t, install(h.Name(), "--tpm", lab.TPMSocket), "the install failed", "not v0.0.1")
	s.Kubectl(t, "patch", "machine", h.Name(), "--type=merge", "--patch", `{"spec":{"agent":null}}`)

	s.Apply(t, "---\n{apiVersion: v1, kind: Node, metadata: {name: "+h.Name()+"}}")
	wantFailure(t, install(h.Name(), "--tpm", lab.TPMSocket), "cannot enrol: NameTaken")
	s.Kubectl(t, "delete", "node", h.Name())

	mixed := install("-l", "ssh-test=once", "--tpm", lab.TPMSocket, "-o", "json")
	wantFailure(t, mixed, "1 of 2 failed")
	results := decode[struct{ Machines []sshinstall.Result }](t, mixed).Machines
	if len(results) != 2 || results[0].State != sshinstall.Ready || results[1].Reason != "Unreachable" {
		t.Fatalf("want the host Ready through the bastion, and out of reach without it: %+v", results)
	}
	h.AwaitReady()
	if m := h.AwaitMachine("the success", sshReason("Installed")); m.Status.SSH.Fingerprint != m.Spec.SSH.Fingerprint || m.Status.Identity.AdmittedBy != v1alpha3.AdmittedByJoinToken {
		t.Errorf("want the accepted key pinned, and a token used: %+v, %+v", m.Status.SSH, m.Status.Identity)
	}
	commands := h.ReadFile("/var/log/sudo.log")
	wantText(t, "sudo's log", commands, "curl", "berth join")
	if anyJoinToken.MatchString(commands + h.MustRun("journalctl", "--no-pager")) {
		t.Errorf("a token is in a command line or the journal:\n%s", commands)
	}

	wantText(t, "a second run", wantSuccess(t, install(h.Name())).Stdout, "Skipped", "has joined already")
	if h.ReadFile("/var/log/sudo.log") != commands {
		t.Error("a second run touched the host")
	}
	wantText(t, "a reinstall", wantSuccess(t, install(h.Name(), "--reinstall", "--tpm", lab.TPMSocket)).Stdout, "Ready")
}

// byWatching gives its host an image that does not exist, since a watch's work ends at enrolment.
func (s sshSite) byWatching(t *testing.T) {
	h := s.bastion
	watch := s.StartSSHInstall(t, s.watcher, "--watch", "-l", "ssh-test=watched")
	machine := func(name, namespace string) string {
		return sshMachine(name, "watched", fmt.Sprintf("identity: {allowKeyFile: true}, agent: {image: %q}, "+
			"ssh: {host: %s, username: root, privateKeyRef: {name: outer, namespace: %s}}", s.NodeImageRef(h.Name()), h.IP(), namespace))
	}
	s.Apply(t, machine(h.Name(), "default"))
	h.AwaitMachine("a key outside the installer's namespaces to be refused", sshReason("KeyUnavailable"))
	s.Apply(t, machine(h.Name(), "ssh-keys"))
	if m := h.AwaitMachine("the success", sshReason("Installed")); m.Status.Identity.KeyType != v1alpha3.KeyTypeKeyFile {
		t.Errorf("a host without a TPM joined with %+v", m.Status.Identity)
	}
	s.wantNoToken(t)
	watch.Stop()
	if result := watch.Wait(); result.Code != 0 || anyJoinToken.MatchString(result.String()) {
		t.Errorf("want a clean end and no token in the log: %s", result)
	}
	waited := s.StartSSHInstall(t, nil, h.Name(), "--timeout=1ms").Wait()
	if wantFailure(t, waited, "not Ready after 1ms"); strings.Contains(waited.String(), "logging in") {
		t.Errorf("a host that is still joining was installed again: %s", waited)
	}

	wantSuccess(t, h.Berth("reset"))
	h.AwaitMachine("the reset", func(m *v1alpha3.Machine) error {
		if !m.WasReset() {
			return errors.New("it is not marked")
		}
		return nil
	})
	// One worker takes Machines in the order in which it learns of them.
	watch = s.StartSSHInstall(t, s.watcher, "--watch", "-l", "ssh-test=watched", "--parallel=1")
	logged := func(text string) {
		lab.Await(t, "the watch to log "+text, func() error {
			if !strings.Contains(watch.Log(), text) {
				return errors.New(watch.Log())
			}
			return nil
		})
	}
	logged("watching")
	s.Kubectl(t, "annotate", "machine", h.Name(), "edited=yes")
	s.Apply(t, machine("ssh-later", "default"))
	t.Cleanup(func() { s.Kubectl(t, "delete", "machine", "ssh-later") })
	if logged("machine=ssh-later"); strings.Contains(watch.Log(), "machine="+h.Name()) {
		t.Fatal("the watch went back to a host that was reset")
	}
	watch.Stop()

	wantSuccess(t, s.StartSSHInstall(t, nil, h.Name(), "--no-wait").Wait())
	if h.Machine().WasReset() {
		t.Error("naming a Machine that was reset did not install it")
	}
}
