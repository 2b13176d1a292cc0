package installscript_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
)

func TestShellcheckFindsNothing(t *testing.T) {
	t.Parallel()
	if out, err := exec.CommandContext(t.Context(), "shellcheck", "--shell=sh", "install.sh").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestArgumentsReachJoinUnchanged(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for shell, args := range map[string][]string{
		"dash":         s.args("--name", "a  $(b) *"),
		"bash --posix": {"--no-wait", "--ca-hash=" + strings.ToUpper(string(s.ca.Hash())), s.URL + "/"},
		"sh":           {s.URL, "--ca-file", fileHolding(t, strings.ReplaceAll(s.ca.PEM(), "\n", "\r\n"))},
	} {
		r := host{shell: shell}.run(t, args...)
		if want := "ran " + hostpath.InstallDir + "/berth join " + strings.Join(args, " ") + "\n"; r.code != 0 || r.stdout != want {
			t.Errorf("%s: want %q, got %+v", shell, want, r)
		}
	}
}

func TestOnlyTheCertificateWithTheHashIsTrusted(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newCA(t)
	hash := string(other.Hash())
	host{}.run(t, s.URL, "--ca-hash", hash).wantFailure(t, 1, "the CA hash "+hash+" is not that of the server")

	// This server's own certificate is in its bundle, and among the host's CAs.
	s = newSite(t)
	server := httptest.NewUnstartedServer(s)
	server.Config.ErrorLog = s.Config.ErrorLog
	server.StartTLS()
	t.Cleanup(server.Close)
	own := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	s.files[enroll.BundlePath] = own + other.PEM() + own
	trusting := host{setup: `cp "$ca" /etc/ssl/certs/ca-certificates.crt; openssl rehash /etc/ssl/certs`, env: []string{"ca=" + fileHolding(t, own)}}
	trusting.run(t, server.URL, "--ca-hash", hash).wantFailure(t, 1, "this host's clock, which says")
	if s.asked(agentPath + enroll.ChecksumSuffix) {
		t.Error("the script talked to a server that it should not trust")
	}
}

func TestControllerWithTheUsersCertificateIsKnownByBerthsCA(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.front = newCA(t)
	s.files[enroll.BundlePath] += s.front.PEM()
	host{}.run(t, s.args()...).wantJoin(t)
}

func TestWrongClockIsPointedOut(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.ahead = 30 * 24 * time.Hour
	host{}.run(t, s.args()...).wantFailure(t, 1, "not yet valid; check the CA, and this host's clock, which says")
}

func TestDownloadWaitsOutA429AndResumes(t *testing.T) {
	t.Parallel()
	breakOff := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(agent)))
		fmt.Fprint(w, agent[:12])
	}
	s := newSite(t)
	var refused time.Time
	s.faults = []http.HandlerFunc{
		func(w http.ResponseWriter, _ *http.Request) {
			refused = time.Now()
			w.Header().Set("Retry-After", "1")
			http.Error(w, "busy", http.StatusTooManyRequests)
		},
		func(w http.ResponseWriter, r *http.Request) {
			if waited := time.Since(refused); waited < time.Second {
				t.Errorf("the script waited only %s", waited)
			}
			breakOff(w, r)
		},
	}
	r := host{}.run(t, s.args()...)
	if r.wantJoin(t); !s.asked(agentPath+" bytes=12-") || !strings.Contains(r.stderr, "waiting 1 s") {
		t.Errorf("want a wait and a request for the rest, got %q and %+v", s.requests, r)
	}

	noRanges := newSite(t)
	noRanges.faults = []http.HandlerFunc{breakOff, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, agent) }}
	host{}.run(t, noRanges.args()...).wantJoin(t)
}

func TestAgentFromTheControllerIsChecked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host{env: []string{"BERTH_AGENT_VERSION=1.2.3"}}.run(t, s.args()...).wantJoin(t)
	host{env: []string{"BERTH_AGENT_VERSION=v2.0.0"}}.run(t, s.args()...).wantFailure(t, 1, "serves agent v1.2.3, not v2.0.0")
	host{env: []string{"BERTH_AGENT_SHA256=../x"}}.run(t, s.args()...).wantFailure(t, 1, "not 64 hexadecimal digits")
	host{}.run(t, "--config", "host.yaml").wantFailure(t, 1, "give the controller's URL")

	s = newSite(t)
	s.files[agentPath] += "# changed\n"
	host{}.run(t, s.args()...).wantFailure(t, 1, "does not have the checksum")
	s.Close()
	host{}.run(t, s.args()...).wantFailure(t, 75, "cannot fetch "+s.URL)
}

func TestAgentFromAMirrorIsChecked(t *testing.T) {
	t.Parallel()
	s, packed := newSite(t), archive(t)
	plain := httptest.NewServer(s)
	t.Cleanup(plain.Close)
	list := checksum("") + "  " + archiveName + ".sbom\r\n" + strings.ToUpper(checksum(packed)) + " *" + archiveName
	s.files = map[string]string{
		"/download/v1/" + archiveName: packed, "/download/v1/checksums.txt": list,
		"/latest/download/" + archiveName: packed + "x", "/latest/download/checksums.txt": list,
		"/own.tgz": packed, "/own.tgz.sha256": checksum(packed) + "\n", "/bare.tgz": packed,
	}
	withLogin := strings.Replace(s.URL, "//", "//user:secret@", 1)
	for _, c := range []struct{ env, cause string }{
		{"BASE_URL=" + s.URL + "/ VERSION=v1", ""},
		{"BASE_URL=" + s.URL, "/latest/download/" + archiveName + " does not have the checksum"},
		{"URL=" + s.URL + "/own.tgz?x=1 VERSION=v9", ""},
		{"URL=" + withLogin + "/bare.tgz?key=secret", "no checksum at " + s.URL + "/bare.tgz.sha256"},
		{"URL=" + plain.URL + "/own.tgz", "needs its checksum in BERTH_AGENT_SHA256"},
		{"URL=" + plain.URL + "/bare.tgz SHA256=" + checksum(packed), ""},
		{"URL=" + plain.URL + "/missing SHA256=" + checksum(packed), "404"},
	} {
		var h host
		for setting := range strings.FieldsSeq(c.env) {
			h.env = append(h.env, "BERTH_AGENT_"+setting)
		}
		r := h.run(t, "--extra-ca", fileHolding(t, s.ca.PEM()))
		if c.cause == "" {
			r.wantJoin(t)
		} else if r.wantFailure(t, 1, c.cause); strings.Contains(r.stderr, "secret") {
			t.Errorf("a password is shown: %s", r.stderr)
		}
	}
	host{env: []string{"BERTH_AGENT_URL=" + s.URL + "/own.tgz", "CURL_CA_BUNDLE=" + fileHolding(t, newCA(t).PEM())}}.run(t).wantFailure(t, 1, "check the CA")
}

func TestProxyIsUsedForTheControllerOnlyIfAsked(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.front = newCA(t)
	proxy, carried := newProxy(t, s)
	if (host{}).run(t, s.args("--proxy", proxy)...).wantJoin(t); carried(s) {
		t.Error("the controller was reached through the proxy")
	}
	if (host{env: []string{"https_proxy=" + proxy}}).run(t, s.args("--proxy-cluster")...).wantJoin(t); !carried(s) {
		t.Error("the controller was not reached through the proxy")
	}
}

func TestAptGetsTheProxyAndTheExtraCA(t *testing.T) {
	t.Parallel()
	s, mirror := newSite(t), newSite(t)
	proxy, carried := newProxy(t, mirror)
	h := host{setup: `rm /usr/bin/systemd-nspawn; mkdir /var/lib/apt /var/lib/dpkg /var/cache/apt; : >/var/lib/dpkg/status
		echo 'deb [trusted=yes] ` + mirror.URL + ` ./' >/etc/apt/sources.list`}
	h.run(t, s.args("--proxy", proxy, "--extra-ca", fileHolding(t, mirror.ca.PEM()))...).wantFailure(t, 75, "cannot install systemd-container")
	if !carried(mirror) || !mirror.asked("/./InRelease") {
		t.Errorf("through the proxy: %t; requests: %q", carried(mirror), mirror.requests)
	}
}

func TestHardenedHosts(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const hardened = "mount -o remount,bind,ro /usr; mount -o bind,noexec /tmp /tmp; mount -o remount,noexec /var/lib"
	r := host{setup: hardened}.run(t, s.args()...)
	if r.wantJoin(t); !strings.Contains(r.stdout, hostpath.OtherInstallDir) {
		t.Errorf("the agent ran from elsewhere: %s", r.stdout)
	}
	host{setup: hardened + "; mount -o remount,ro /opt"}.run(t, s.args()...).wantFailure(t, 1, "mounted noexec")
	host{setup: "rm /usr/bin/systemd-nspawn; " + hardened}.run(t, s.args()...).wantFailure(t, 1, "systemd-nspawn is missing and /usr is read-only")
}

func TestInstalledAgentIsUsedUnlessAnotherIsAskedFor(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h := host{setup: `install "$agent" /usr/bin/berth`, env: []string{"agent=" + fileHolding(t, agent)}}
	if h.run(t, s.args()...).wantJoin(t); s.asked(agentPath) {
		t.Error("the agent was downloaded")
	}
	h.env = append(h.env, "BERTH_AGENT_VERSION=v1.2.3")
	if h.run(t, s.args()...).wantJoin(t); !s.asked(agentPath) {
		t.Error("the agent was not downloaded")
	}
}

func TestSecondInstallationSaysWhyItStops(t *testing.T) {
	t.Parallel()
	h := host{setup: "mkdir " + hostpath.InstallDir + "; exec 9<" + hostpath.InstallDir + "; flock 9"}
	h.run(t, newSite(t).args()...).wantFailure(t, 75, "another installation is running")
}

func TestAtFirstBootOnlyWhatNeedsAPersonGoesToTheConsole(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host{env: []string{"BERTH_AGENT_VERSION=v2"}}.run(t, s.args("--first-boot")...).wantFailure(t, 1, "not v2")
	s.Close()
	if r := (host{}).run(t, s.args("--first-boot")...); r.code != 75 || r.stderr != "" || !strings.Contains(r.stdout, "cannot fetch") {
		t.Errorf("got %+v", r)
	}
}
