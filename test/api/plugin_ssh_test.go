package api_test

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

// sshCase is an sshd that lets root in, but on which no install can succeed, since it has no systemd.
type sshCase struct {
	t      *testing.T
	c      *lab.ControlPlane
	server lab.SSHServer
	// name is that of the Secret's namespace, and the value of each Machine's label "case".
	name string
}

func newSSHCase(t *testing.T, c *lab.ControlPlane, name, setup string) sshCase {
	key := lab.NewSSHKey(t)
	c.Kubectl(t, "create", "secret", "generic", "key", "--namespace", name, "--from-literal=ssh-privatekey="+key.Private,
		"--from-literal=other="+lab.NewSSHKey(t).Private)
	t.Cleanup(func() { c.Kubectl(t, "delete", "machines", "--selector=case="+name) })
	return sshCase{t, c, lab.NewSSHServer(t, key, setup, ""), name}
}

func (s sshCase) apply(name, host, entry, more string) {
	s.c.Apply(s.t, fmt.Sprintf("---\n{apiVersion: unbounded-cloud.io/v1alpha3, kind: Machine, metadata: {name: %s, labels: {case: %s}}, spec: {ssh: "+
		"{host: %q, username: root, privateKeyRef: {name: key, namespace: %[2]s, key: %[4]s}, %s}}}", name, s.name, host, entry, more))
}

func (s sshCase) await(name string, status metav1.ConditionStatus, reason, message string) (m v1alpha3.Machine) {
	s.t.Helper()
	lab.Await(s.t, name+" to be "+reason, func() error {
		succeed(s.t, s.c.Client.Get(s.t.Context(), client.ObjectKey{Name: name}, &m))
		c := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionSSHReachable)
		if c == nil || c.Status != status || c.Reason != reason || !strings.Contains(c.Message, message) || !strings.Contains(m.Status.Message, c.Message) {
			return fmt.Errorf("SSHReachable is %v, and the message %q", c, m.Status.Message)
		}
		return nil
	})
	return m
}

func (s sshCase) tokens() string {
	return s.c.Kubectl(s.t, "get", "secrets", "--namespace=berth-system", "--selector=app.kubernetes.io/managed-by=berth-ssh",
		"--output=jsonpath={.items[*].metadata.ownerReferences[*].name}")
}

func TestSSHInstallExplainsEachHost(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	c.Kubectl(t, "create", "namespace", "ssh-once")
	// The account "slow" is root too, and hangs once it is given anything longer than a probe.
	s := newSSHCase(t, c, "ssh-once", `printf '%s\n' '#!/bin/sh' 'in=$(cat); [ ${#in} -lt 200 ] || sleep 1000; echo "$in" | sh' >/bin/slow
		chmod +x /bin/slow; useradd -o -u 0 -p '*' -s /bin/slow slow`)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	succeed(t, err)
	defer silent.Close()

	s.apply("ssh-a-silent", silent.Addr().String(), "ssh-privatekey", "")
	s.apply("ssh-address", "root@127.0.0.1", "ssh-privatekey", "")
	s.apply("ssh-entry", s.server.Address, "id_rsa", "")
	s.apply("ssh-login", s.server.Address, "other", "")
	s.apply("ssh-impostor", s.server.Address, "ssh-privatekey", "fingerprint: '"+lab.NewSSHKey(t).Fingerprint+"'")
	s.apply("ssh-script", s.server.Address, "ssh-privatekey", "fingerprint: '"+strings.Replace(s.server.HostKey.Fingerprint, "SHA", "sha", 1)+"='")
	s.apply("ssh-slow", s.server.Address, "ssh-privatekey", "")
	c.Kubectl(t, "patch", "machine", "ssh-slow", "--type=merge", "--patch", `{"spec":{"ssh":{"username":"slow"}}}`)
	run := startPlugin(t, c, true, "ssh-install", "-l", "case=ssh-once", "--connect-timeout=1h", "--parallel=3")

	s.await("ssh-address", "False", "InvalidSpec", "spec.ssh.host")
	s.await("ssh-entry", "False", "KeyUnavailable", "no entry id_rsa; its entries are [other ssh-privatekey]")
	for _, m := range []v1alpha3.Machine{
		s.await("ssh-login", "False", "LoginRefused", "authorized_keys"),
		s.await("ssh-impostor", "False", "HostKeyChanged", "kubectl patch machine ssh-impostor"),
	} {
		if m.Status.SSH != nil {
			t.Errorf("%s has a pin without a login: %+v", m.Name, m.Status.SSH)
		}
	}
	if m := s.await("ssh-script", "True", "InstallFailed", "does not run systemd"); m.Status.SSH.Fingerprint != s.server.HostKey.Fingerprint {
		t.Errorf("the pin is %+v", m.Status.SSH)
	}
	run.shows("ssh-script failed")
	lab.Await(t, "a token for the host that is being installed, and no other", func() error {
		if owners := s.tokens(); !strings.Contains(owners, "ssh-slow") || strings.Contains(owners, "ssh-script") || strings.Contains(owners, "silent") {
			return errors.New(owners)
		}
		return nil
	})
	run.types("\x03")
	run.ends(1, "7 of 7 failed", "interrupt")
	if owners := s.tokens(); strings.Contains(owners, "ssh-slow") {
		t.Errorf("an interrupt left tokens of %s", owners)
	}

	for want, args := range map[string][]string{
		"give either": {}, "either names": {"a", "--all"}, "takes no names": {"a", "--watch"}, "--parallel: must": {"--all", "--parallel=0"},
		"--reinstall: needs": {"--all", "--reinstall"}, "no such Machine": {"ssh-missing"}, `and matches "case=none"`: {"-l", "case=none"},
		"SSH_AUTH_SOCK is not set": {"ssh-login", "--ssh-agent"},
	} {
		if r := c.StartSSHInstall(t, nil, args...).Wait(); r.Code != 1 || !strings.Contains(r.String(), want) {
			t.Errorf("%q: want a failure with %q, got %s", args, want, r)
		}
	}
}

func TestSSHInstallerInTheCluster(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	kubeconfig := c.SSHInstallerKubeconfig(t, "ssh-watch")
	s := newSSHCase(t, c, "ssh-watch", "")
	watch := c.StartSSHInstall(t, []string{"KUBECONFIG=" + kubeconfig}, "--watch", "-l", "case=ssh-watch")
	s.apply("ssh-watched", s.server.Address, "other", "")
	s.await("ssh-watched", "False", "LoginRefused", "")
	s.apply("ssh-watched", s.server.Address, "ssh-privatekey", "")
	failed := s.await("ssh-watched", "True", "InstallFailed", "does not run systemd")

	lab.Await(t, "the pause to double", func() error {
		if log := watch.Log(); !regexp.MustCompile(`reason=InstallFailed .* retryIn=1\d`).MatchString(log) {
			return errors.New(log)
		}
		return nil
	})
	watch.Stop() // The next attempt would have a token.
	// The controller may write its own conditions meanwhile, so the resource version says nothing.
	written := func(m v1alpha3.Machine) v1alpha3.MachineStatus {
		reachable := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionSSHReachable)
		return v1alpha3.MachineStatus{SSH: m.Status.SSH, Conditions: []metav1.Condition{*reachable}}
	}
	if diff := cmp.Diff(written(failed), written(s.await("ssh-watched", "True", "InstallFailed", ""))); diff != "" {
		t.Errorf("the same failure was written again:\n%s", diff)
	}
	if n := strings.Count(s.server.Log(), "Accepted publickey"); n > 3 {
		t.Errorf("the watch logged in %d times", n)
	}
	if strings.Contains(s.tokens(), "ssh-watched") {
		t.Error("a token is left")
	}
	s.wantConfined(kubeconfig, &failed)
}

func (s sshCase) wantConfined(kubeconfig string, m *v1alpha3.Machine) {
	t, ctx := s.t, s.t.Context()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	succeed(t, err)
	installer, err := client.New(config, client.Options{Scheme: s.c.Client.Scheme(), DryRun: new(true), FieldOwner: "berth-ssh"})
	succeed(t, err)
	secret := func(name string) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "berth-system", Name: name}}
	}
	status := func(patch string) error {
		return installer.Status().Patch(ctx, m.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"status":`+patch+`}`)))
	}
	ca, theirs := secret("berth-ca"), secret("berth-token-"+s.c.Token(t).ID)
	for i, denied := range []struct {
		want string
		try  func() error
	}{
		{"cannot get", func() error { return installer.Get(ctx, client.ObjectKeyFromObject(ca), ca) }},
		{"cannot list", func() error { return installer.List(ctx, &corev1.SecretList{}, client.InNamespace(s.name)) }},
		{"cannot update", func() error { return installer.Update(ctx, m.DeepCopy()) }},
		{"its own join tokens", func() error { return installer.Delete(ctx, ca) }},
		{"its own join tokens", func() error { return installer.Delete(ctx, theirs) }},
		{"its own join tokens", func() error { return installer.Create(ctx, secret("berth-token-x")) }},
		{"only ssh and", func() error { return status(`{"identity":{"keyHash":"sha256:00"}}`) }},
		{"only ssh and", func() error { return status(`{"conditions":null}`) }},
	} {
		// The API server takes a moment to load a new policy.
		lab.Await(t, fmt.Sprint("request ", i, " to be denied"), func() error {
			if err := denied.try(); !strings.Contains(fmt.Sprint(err), denied.want) {
				return fmt.Errorf("want %q: %w", denied.want, err)
			}
			return nil
		})
	}
}
