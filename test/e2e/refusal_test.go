package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab"
)

func TestPreflightListsEveryProblemAndChangesNothing(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.NoTPM())
	h.MustRun("mv", "/usr/bin/systemd-nspawn", "/root/")
	h.MustRun("systemd-run", "--unit=kubelet", "sleep", "infinity")
	h.WriteFile("/etc/resolv.conf", "nameserver 127.0.0.1\n", 0o644)
	h.WriteFile("/srv/data/owners", "", 0o644)
	token := h.Cluster.Token(t)
	wrongHash := "sha256:" + strings.Repeat("0", 64)
	args := []string{token.Endpoint, "--token", token.Token, "--ca-hash", wrongHash, "--name", "no_good", "--node-ip", "198.51.100.9",
		"--state-dir", "/srv"}

	for _, command := range []string{"preflight", "join"} {
		wantFailure(t, h.Berth(append([]string{command}, args...)...),
			`name: "no_good" cannot name a node`,
			"systemd-nspawn is missing", "systemd-container",
			"no TPM 2.0 at /dev/tpmrm0", "--no-tpm",
			"the CA hash "+wrongHash+" is not that of the server",
			"198.51.100.9 is not an address of this host", h.IP(),
			"/srv already holds data",
			"only loopback servers", "node.resolvers",
			"systemctl disable --now kubelet")
	}
	if left := h.MustRun("find", "/etc", "/var/lib", "/run", "/usr/local", "-name", "berth*"); left != "" {
		t.Errorf("the host was changed:\n%s", left)
	}
	wantFailure(t, h.Berth("status"), "has not joined")
}

func TestRefusedHostIsToldWhyAndCanTryAgain(t *testing.T) {
	t.Parallel()
	owner, h := lab.Host(t, lab.Pulled()), lab.Host(t, lab.Pulled())
	c := h.Cluster
	expired, single := c.Token(t, "--ttl", "1s"), c.Token(t)
	wantSuccess(t, owner.Berth(owner.JoinArgs(single)...))
	pinned := owner.Machine().Status.Identity

	foreign := h.Name() + "-foreign"
	c.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s}}", foreign))
	t.Cleanup(func() { c.Kubectl(t, "delete", "node", foreign) })

	for _, refusal := range []struct {
		name  string
		token lab.Token
		flags []string
		says  []string
	}{
		{"a wrong CA hash", c.Token(t), []string{"--ca-hash", strings.Repeat("a", 64)}, []string{"is not that of the server", "nothing was changed"}},
		{"an expired token", expired, nil, []string{"TokenExpired", expired.ID}},
		{"a used-up token", single, nil, []string{"TokenUsedUp", single.ID}},
		{"another TPM under a pinned name", c.Token(t), []string{"--name", owner.Name()}, []string{"KeyMismatch", owner.Name()}},
		{"the name of a foreign Node", c.Token(t), []string{"--name", foreign}, []string{"NameTaken", foreign}},
	} {
		t.Run(refusal.name, func(t *testing.T) {
			r := h.Berth(append(h.JoinArgs(refusal.token), refusal.flags...)...)
			wantFailure(t, r, refusal.says...)
			if strings.Contains(r.Stdout+r.Stderr, refusal.token.Token) {
				t.Error("the output holds the token")
			}
		})
	}
	wantText(t, "status", h.Berth("status").Stdout, "NameTaken")
	if now := owner.Machine().Status.Identity; now.KeyHash != pinned.KeyHash {
		t.Errorf("the pin changed from %+v to %+v", pinned, now)
	}

	h.Join()
	awaitWell(t, h)
}
