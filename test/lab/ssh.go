package lab

import (
	"crypto/ed25519"
	"encoding/pem"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/berth-project/berth/test/lab/rig"
)

// SSHHost boots a host with sudo, and an sshd with host keys of its own.
func SSHHost(t testing.TB, options ...HostOption) *TestHost {
	t.Helper()
	h := Host(t, append(options, Packages(rig.SSHPackages...))...)
	h.NewSSHHostKeys()
	return h
}

// NewSSHHostKeys replaces all of a host's keys, and returns the fingerprint of the one that clients prefer.
func (h *TestHost) NewSSHHostKeys() string {
	h.t.Helper()
	return strings.Fields(h.MustRun("sh", "-ec", `cd /etc/ssh; rm -f ssh_host_*
		for type in ed25519 ecdsa; do ssh-keygen -q -N "" -t $type -f ssh_host_${type}_key; done
		systemctl restart ssh; ssh-keygen -lf ssh_host_ed25519_key.pub`))[1]
}

// SSHKey is a key pair, as OpenSSH's files hold it.
type SSHKey struct{ Private, Public, Fingerprint string }

// NewSSHKey makes an Ed25519 key.
func NewSSHKey(t testing.TB) SSHKey {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	must(t, err)
	key, err := ssh.NewPublicKey(public)
	must(t, err)
	return SSHKey{string(pem.EncodeToMemory(block)), string(ssh.MarshalAuthorizedKey(key)), ssh.FingerprintSHA256(key)}
}

// SSHAgent starts a real ssh-agent that holds these keys, and returns its socket.
func SSHAgent(t testing.TB, keys ...SSHKey) string {
	t.Helper()
	socket := filepath.Join(t.TempDir(), "agent")
	agent, err := current(t).Start(exec.Command("ssh-agent", "-D", "-a", socket))
	must(t, err)
	t.Cleanup(agent.Stop)
	Await(t, "the ssh-agent", func() error {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	for _, key := range keys {
		add := exec.Command("ssh-add", "-")
		add.Env, add.Stdin = append(add.Environ(), "SSH_AUTH_SOCK="+socket), strings.NewReader(key.Private)
		must(t, run.Do(add).Err())
	}
	return socket
}

// StartSSHInstall starts `kubectl berth ssh-install` where it can reach the hosts. It acts as the administrator and has
// no ssh-agent, unless env says otherwise.
func (c *ControlPlane) StartSSHInstall(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	cmd, err := c.plane.PluginBesideHosts(append([]string{"ssh-install"}, args...)...)
	must(t, err)
	cmd.Env = append(append(cmd.Env, "SSH_AUTH_SOCK="), env...)
	p, err := run.Start(cmd)
	must(t, err)
	t.Cleanup(func() {
		p.Stop()
		show(t, "ssh-install "+strings.Join(args, " "), p.Log())
	})
	return p
}

// SSHInstallerKubeconfig installs the SSH installer's account, with a new namespace for keys, and returns a kubeconfig
// with exactly its rights.
func (c *ControlPlane) SSHInstallerKubeconfig(t testing.TB, keyNamespace string) string {
	t.Helper()
	c.Kubectl(t, "create", "namespace", keyNamespace)
	c.Install(t, "--ssh-installer", "--ssh-key-namespace", keyNamespace)
	config, err := clientcmd.LoadFromFile(c.Kubeconfig)
	must(t, err)
	token := strings.TrimSpace(c.Kubectl(t, "create", "token", "berth-ssh-installer", "--namespace=berth-system"))
	for name := range config.AuthInfos {
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: token}
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(*config, path))
	Await(t, "the installer's roles to take effect", func() error {
		return c.TryKubectl("", "--kubeconfig", path, "auth", "can-i", "get", "secrets", "--namespace", keyNamespace).Err()
	})
	return path
}

// SSHServer is a real sshd on loopback, for what needs no host.
type SSHServer struct {
	*Process
	Address string
	HostKey SSHKey
}

// NewSSHServer starts a server on which a key opens every account. setup is a script that runs first, in the server's
// own root, and config holds more lines of sshd_config.
func NewSSHServer(t testing.TB, authorized SSHKey, setup, config string) SSHServer {
	t.Helper()
	s := SSHServer{HostKey: NewSSHKey(t)}
	var err error
	s.Process, s.Address, err = current(t).StartSSHServer(t.Context(), "chmod 600 /lab/host_key\n"+setup, map[string][]byte{
		"host_key": []byte(s.HostKey.Private), "authorized_keys": []byte(authorized.Public), "sshd_config": []byte("HostKey /lab/host_key\n" + config),
	})
	must(t, err)
	t.Cleanup(func() {
		if s.Kill(); t.Failed() {
			show(t, "the log of sshd at "+s.Address, s.Log())
		}
	})
	return s
}
