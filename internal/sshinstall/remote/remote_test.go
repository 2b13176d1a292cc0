package remote_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/sshinstall/remote"
	"github.com/berth-project/berth/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const patience = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("want an error with %q, got %v", part, err)
	}
}

func login(t *testing.T, address, user string, pair lab.SSHKey) remote.Login {
	t.Helper()
	key, err := remote.ParseKey([]byte(pair.Private))
	must(t, err)
	return remote.Login{Address: address, User: user, Key: key}
}

func dial(t *testing.T, host remote.Login, bastion *remote.Login) (*remote.Conn, remote.HostKeys, error) {
	conn, keys, err := remote.NewDialer(patience).Dial(t.Context(), host, bastion)
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, keys, err
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"rack-7": "rack-7:22", " 10.0.0.7:2222\n": "10.0.0.7:2222", "fd00::7": "[fd00::7]:22", "[fd00::7]": "[fd00::7]:22", "[fd00::7]:2": "[fd00::7]:2",
		"": "", ":22": "", "a:0": "", "a:": "", "a:70000": "", "a:ssh": "", "root@a": "", "ssh://a": "", "a b": "", "-oProxy": "",
	} {
		if got, err := remote.ParseAddress(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestKeysAsPeopleStoreThem(t *testing.T) {
	t.Parallel()
	generate := func(args ...string) string {
		path := filepath.Join(t.TempDir(), "key")
		must(t, exec.Command("ssh-keygen", append([]string{"-q", "-f", path}, args...)...).Run())
		text, err := os.ReadFile(path)
		must(t, err)
		return string(text)
	}
	pair := lab.NewSSHKey(t)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(pair.Private, "\n", "\r\n"), strings.TrimSpace(pair.Private), "\n  " + pair.Private + "\n\n",
		generate("-t", "rsa", "-b", "2048", "-m", "PEM", "-N", ""), generate("-t", "ecdsa", "-m", "PKCS8", "-N", ""),
	} {
		_, err := remote.ParseKey([]byte(text))
		must(t, err)
	}
	for text, want := range map[string]string{
		generate("-t", "ed25519", "-a", "1", "-N", "a passphrase"):   "has a passphrase",
		generate("-t", "ecdsa", "-m", "PEM", "-N", "a passphrase"):   "has a passphrase",
		generate("-t", "ecdsa", "-m", "PKCS8", "-N", "a passphrase"): "has a passphrase",
		pair.Public: "is a public key", "PuTTY-User-Key-File-3: ssh-ed25519": "puttygen", pair.Private[:200]: "is not an", "": "is empty",
	} {
		_, err := remote.ParseKey([]byte(text))
		wantError(t, err, want)
	}
}

func TestHostKeys(t *testing.T) {
	t.Parallel()
	pair := lab.NewSSHKey(t)
	server := lab.NewSSHServer(t, pair, `for type in ecdsa rsa; do ssh-keygen -q -N "" -t $type -f /lab/$type; done`, "HostKey /lab/ecdsa\nHostKey /lab/rsa")
	l := login(t, server.Address, "root", pair)
	l.Expect = lab.NewSSHKey(t).Fingerprint
	_, _, err := dial(t, l, nil)
	if changed, ok := errors.AsType[*remote.KeyChangedError](err); !ok || changed.Shown != server.HostKey.Fingerprint {
		t.Fatalf("want a changed key, got %v", err)
	}
	if strings.Contains(server.Log(), "root") {
		t.Errorf("a server with another key learnt the user's name")
	}

	l.Expect = ""
	conn, keys, err := dial(t, l, nil)
	if must(t, err); keys.Host != server.HostKey.Fingerprint {
		t.Errorf("saw %s at first use, want the Ed25519 key", keys.Host)
	}
	// A pin of either of these is from before the server gained the keys that come earlier.
	for _, kind := range []string{"ecdsa", "rsa"} {
		out, err := conn.Run(t.Context(), []byte("ssh-keygen -lf /lab/"+kind+".pub"))
		must(t, err)
		l.Expect = strings.Fields(out.Stdout)[1]
		if _, keys, err := dial(t, l, nil); err != nil || keys.Host != l.Expect {
			t.Errorf("with the %s key pinned: saw %s, %v", kind, keys.Host, err)
		}
	}
}

func TestBecomingRoot(t *testing.T) {
	t.Parallel()
	pair := lab.NewSSHKey(t)
	server := lab.NewSSHServer(t, pair, `for user in free asked seated barred; do useradd -m -p '*' -s /bin/bash $user; done
		printf '%s\n' 'free,seated ALL=(root) NOPASSWD: ALL' 'asked ALL=(root) ALL' 'Defaults:seated requiretty' >/etc/sudoers.d/users
		echo 'printf "a greeting without an end"' >/home/free/.bashrc`,
		"Match User barred\nForceCommand echo Please log in as free")
	for user, want := range map[string]string{
		"root": "", "free": "", "asked": "sudo wants a password", "seated": "Defaults:seated !requiretty", "barred": "Please log in as free",
	} {
		conn, _, err := dial(t, login(t, server.Address, user, pair), nil)
		must(t, err)
		if err := conn.BecomeRoot(t.Context()); want != "" {
			wantError(t, err, want)
		} else if out, _ := conn.Run(t.Context(), []byte("echo; id -un")); err != nil || !out.Says("root") {
			t.Errorf("%s: %v, %+v", user, err, out)
		}
	}

	conn, _, err := dial(t, login(t, server.Address, "root", pair), nil)
	must(t, err)
	out, err := conn.Run(t.Context(), []byte("rm /usr/bin/sudo; seq 1000000 >&2; exit 3"))
	if err != nil || out.Code != 3 || len(out.Stderr) > 64<<10 || !strings.HasSuffix(out.Cause(), "999999 1000000") {
		t.Errorf("a flood: %v, status %d, %d bytes kept, cause %q", err, out.Code, len(out.Stderr), out.Cause())
	}
	must(t, conn.BecomeRoot(t.Context()))
	conn, _, err = dial(t, login(t, server.Address, "free", pair), nil)
	must(t, err)
	wantError(t, conn.BecomeRoot(t.Context()), "has no sudo")
}

func TestAgent(t *testing.T) {
	pair := lab.NewSSHKey(t)
	server := lab.NewSSHServer(t, pair, "", "MaxAuthTries 3")
	other := func() lab.SSHKey { return lab.NewSSHKey(t) }
	for socket, want := range map[string]string{
		lab.SSHAgent(t, other(), pair): "", "": "SSH_AUTH_SOCK is not set", lab.SSHAgent(t): "run `ssh-add`",
		lab.SSHAgent(t, other()): "authorized_keys", lab.SSHAgent(t, other(), other(), other(), pair): "keep fewer keys",
	} {
		t.Setenv("SSH_AUTH_SOCK", socket)
		if _, _, err := dial(t, remote.Login{Address: server.Address, User: "root", Key: remote.AgentKey()}, nil); want == "" {
			must(t, err)
		} else {
			wantError(t, err, want)
		}
	}
}

func TestACrowdSharesOneLoginOnTheBastion(t *testing.T) {
	t.Parallel()
	pair := lab.NewSSHKey(t)
	target := lab.NewSSHServer(t, pair, "", "MaxStartups 100")
	bastion := lab.NewSSHServer(t, pair, "", "MaxStartups 1\nPermitOpen "+target.Address)
	dialer, host := remote.NewDialer(patience), login(t, target.Address, "root", pair)
	crowd := func(through remote.Login, check func(remote.HostKeys, error)) {
		var all sync.WaitGroup
		for range 16 {
			all.Go(func() {
				conn, keys, err := dialer.Dial(t.Context(), host, &through)
				if check(keys, err); err == nil {
					t.Cleanup(conn.Close) // That keeps the bastion's connection, however slowly the test goes on.
				}
			})
		}
		all.Wait()
	}
	through := login(t, bastion.Address, "root", pair)
	crowd(through, func(keys remote.HostKeys, err error) {
		if err != nil || keys != (remote.HostKeys{Host: target.HostKey.Fingerprint, Bastion: bastion.HostKey.Fingerprint}) {
			t.Errorf("saw %+v, %v", keys, err)
		}
	})
	_, keys, err := dialer.Dial(t.Context(), login(t, bastion.Address, "root", pair), &through)
	if wantError(t, err, "PermitOpen"); keys.Bastion == "" {
		t.Error("the bastion's key is lost when the host fails")
	}
	crowd(login(t, bastion.Address, "root", lab.NewSSHKey(t)), func(_ remote.HostKeys, err error) {
		if !errors.As(err, new(remote.BastionError)) || !errors.Is(err, remote.ErrLoginRefused) {
			t.Errorf("with a wrong key: %v", err)
		}
	})
	lab.Await(t, "one login and one refusal in the bastion's log", func() error {
		if log := bastion.Log(); strings.Count(log, "Accepted publickey") != 1 || strings.Count(log, "authenticating user root") != 1 {
			return errors.New(log)
		}
		return nil
	})
}

// cable leads to a server. It hangs up on the first connections, and carries nothing once it is cut.
type cable struct {
	address string
	cut     atomic.Bool
}

func newCable(t *testing.T, to string, hangUps int) *cable {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	c := &cable{address: listener.Addr().String()}
	carry := func(to io.WriteCloser, from io.Reader) {
		defer to.Close()
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if !c.cut.Load() {
				_, _ = to.Write(buffer[:n])
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if hangUps--; hangUps >= 0 {
				near.Close()
			} else if far, err := net.Dial("tcp", to); err == nil {
				go carry(near, far)
				go carry(far, near)
			}
		}
	}()
	return c
}

func TestNoWaitIsEndless(t *testing.T) {
	t.Parallel()
	pair := lab.NewSSHKey(t)
	server := lab.NewSSHServer(t, pair, "", "")
	const timeout = 3 * time.Second
	dialer, itself := remote.NewDialer(timeout), login(t, server.Address, "root", pair)
	var all sync.WaitGroup
	defer all.Wait()
	for _, bastion := range []*remote.Login{nil, &itself} {
		link := newCable(t, server.Address, 1)
		conn, _, err := dialer.Dial(t.Context(), login(t, link.address, "root", pair), bastion)
		must(t, err)
		link.cut.Store(true)
		all.Go(func() {
			_, err := conn.Run(t.Context(), []byte("true"))
			wantError(t, err, "fell silent for 3s")
		})
		all.Go(func() {
			_, _, err := dialer.Dial(t.Context(), login(t, link.address, "root", pair), bastion)
			wantError(t, err, "no answer within 3s")
		})
	}

	conn, _, err := dialer.Dial(t.Context(), itself, nil)
	must(t, err)
	// Keep-alives carry a quiet script past the time that silence would get.
	ctx, cancel := context.WithTimeoutCause(t.Context(), 2*timeout, errors.New("the caller's deadline"))
	defer cancel()
	_, err = conn.Run(ctx, []byte("sleep 1000"))
	wantError(t, err, "the caller's deadline")
}
