package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// SSHPackages make a host one that `kubectl berth ssh-install` can log in to.
var SSHPackages = []string{"openssh-server", "sudo"}

// SSHTree returns the root file system of a host with SSHPackages.
func SSHTree(ctx context.Context) (string, error) { return with(hostTree, SSHPackages).Dir(ctx) }

// PluginBesideHosts is Plugin in the cluster's network, from where the hosts can be reached.
func (c *ControlPlane) PluginBesideHosts(args ...string) (*exec.Cmd, error) {
	outside, err := c.Plugin(args...)
	inside := c.net.command(outside.Path, args...)
	inside.Env = outside.Env
	return inside, err
}

// StartSSHServer starts an sshd on this machine's loopback, in a root of its own, and returns its address. The script
// setup first runs in that root, where the files are in /lab. They must include sshd_config and authorized_keys.
func (r *Run) StartSSHServer(ctx context.Context, setup string, given map[string][]byte) (*Process, string, error) {
	tree, errTree := SSHTree(ctx)
	dir, errDir := r.newDir("sshd")
	port, errPort := freePort()
	script, errScript := files.ReadFile("files/sshd.sh")
	if err := errors.Join(errTree, errDir, errPort, errScript); err != nil {
		return nil, "", err
	}
	address := net.JoinHostPort(loopback, port)
	given["sshd_config"] = fmt.Appendf(nil, "ListenAddress %s\nAuthorizedKeysFile /etc/ssh/authorized_keys\n%s", address, given["sshd_config"])
	if err := errors.Join(writeFiles(dir, given), os.Mkdir(filepath.Join(dir, "root"), 0o755)); err != nil {
		return nil, "", err
	}
	p, err := r.Start(exec.Command("unshare", "--mount", "--pid", "--kill-child", "sh", "-c", string(script), "sshd", dir, tree, setup))
	if err != nil {
		return nil, "", err
	}
	return p, address, p.await(time.Minute, func() error {
		if !strings.Contains(p.Log(), "Server listening") {
			return errors.New("it does not listen yet")
		}
		return nil
	})
}
