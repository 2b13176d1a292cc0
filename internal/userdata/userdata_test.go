package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/golden"
	"github.com/berth-project/berth/packaging/installscript"
)

var formats = []Format{CloudInit, Ignition, Script}

// noise compresses as badly as certificates of this many bytes do.
func noise(size int) string {
	raw := make([]byte, size*3/4)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(raw)
	return base64.StdEncoding.EncodeToString(raw) + "\n"
}

func example() Install {
	c := config.New()
	c.NameFrom, c.NamePrefix = config.FromSerial, "shop-"
	c.Controller = config.Controller{URL: "https://[fd00::1]:8443", CAHash: "sha256:" + strings.Repeat("ab", 32)}
	c.Join.Token = "berth_abcdefgh_" + strings.Repeat("k", 26)
	c.Node.Proxy = egress.Proxy{HTTPS: "http://me:pa$$word@proxy.example.com:3128", NoProxy: []string{"*.example.com"}, Cluster: true}
	c.Node.ExtraCA = "the extra CA\n"
	return Install{Config: c, Agent: Source{Version: "v1.2.3", BaseURL: "https://mirror.example.com/berth"}}
}

func text(t *testing.T) func([]byte, error) string {
	return func(out []byte, err error) string {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return string(out)
	}
}

func TestFormats(t *testing.T) {
	for _, f := range formats {
		got := text(t)(render(f, example(), "the install script\n"))
		// What gzip makes of a file may change with the version of Go.
		if f == Ignition {
			for _, rest := range strings.Split(got, "data:;base64,")[1:] {
				packed, _, _ := strings.Cut(rest, `"`)
				r, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
				if err != nil {
					t.Fatal(err)
				}
				got = strings.Replace(got, packed, "<<\n"+text(t)(io.ReadAll(r))+">>", 1)
			}
		}
		golden.Check(t, string(f)+".txt", got)
	}
}

func TestSizeIsLimitedInBase64(t *testing.T) {
	for _, f := range formats {
		in := example()
		in.Config.Controller.CAHash, in.Config.Controller.CA, in.Config.Node.ExtraCA = "", noise(600), noise(4000)
		if size := base64.StdEncoding.EncodedLen(len(text(t)(Render(f, in)))); size >= MaxSize {
			t.Errorf("%s: %d bytes", f, size)
		}
		// This would fit, were it not for base64.
		in.Config.Node.ExtraCA = noise(7000)
		if _, err := Render(f, in); err == nil || !strings.Contains(err.Error(), "the extra CAs take 7001 bytes") {
			t.Errorf("%s: got %v", f, err)
		}
	}
}

func TestScriptsPassShellcheck(t *testing.T) {
	t.Parallel()
	p, err := newPayload(example(), "")
	if err != nil {
		t.Fatal(err)
	}
	for _, script := range []string{text(t)(Render(Script, example())), text(t)(Foreground(example())), text(t)(p.execute("start.sh"))} {
		cmd := exec.CommandContext(t.Context(), "shellcheck", "-")
		cmd.Stdin = strings.NewReader(script)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	}
}

func TestScriptCutOffAtAnyByteRunsNothing(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"install.sh": string(installscript.Script),
		"script":     text(t)(Render(Script, example())),
		"foreground": text(t)(Foreground(example())),
	} {
		// One shell reads the file again after each new byte, and traces all that it runs. Without root, a whole
		// script stops at its first check.
		script = strings.TrimSpace(script)
		driver := bytes.NewBufferString(`file=$(mktemp); exec 5>>"$file"; rm "$file"; set -x` + "\n")
		for _, b := range []byte(script) {
			fmt.Fprintf(driver, "printf '\\%03o' >&5; command . /dev/fd/5\n", b)
		}
		cmd := exec.CommandContext(t.Context(), "dash")
		cmd.Stdin, cmd.Dir, cmd.Env = driver, "/", []string{"PS4=RAN ", "PATH=/usr/bin:/bin"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		out, err := cmd.CombinedOutput()
		readings := strings.Split(string(out), "RAN command . /dev/fd/5\n")[1:]
		if len(readings) != len(script) || !strings.Contains(readings[len(script)-1], "berth: this needs root") {
			t.Fatalf("%s: %d of %d bytes were read: %v\n%s", name, len(readings), len(script), err, out[max(0, len(out)-500):])
		}
		for i, trace := range readings[:len(script)-1] {
			if strings.Count(trace, "RAN ") != 1 {
				t.Fatalf("%s, cut off after %d bytes, ran more than the next printf:\n%s", name, i+1, trace)
			}
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const awkward = "'\"; $(exit 9) `x` \\n %s %i\n# {{.}}\r\nEOF\n}\n\té: ["
	in := example()
	in.Config.Node.LocalDNS = &v1alpha3.LocalDNSSpec{CorefileTemplate: awkward}
	in.Agent = Source{URL: "https://example.com/a'$(b)`c`;d?e&f"}
	p, err := newPayload(in, `cp "$(dirname "$0")/config.yaml" "$out"; printf %s "$BERTH_AGENT_URL $https_proxy"`)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-ec",
		"mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/system; sh -s; find /run -name 'berth*'")
	copied := filepath.Join(t.TempDir(), "config.yaml")
	cmd.Stdin, cmd.Env = strings.NewReader(text(t)(p.execute("foreground.sh"))), append(os.Environ(), "out="+copied)
	if got, want := text(t)(cmd.CombinedOutput()), in.Agent.URL+" "+in.Config.Node.Proxy.HTTPS; got != want {
		t.Errorf("the install script got %q, want %q", got, want)
	}
	// The template is no Corefile, which is the loader's only complaint.
	got, _ := config.Source{File: copied, Elsewhere: true}.Load()
	if got.Node.LocalDNS == nil || got.Node.LocalDNS.CorefileTemplate != awkward {
		t.Errorf("the host got %+v", got.Node.LocalDNS)
	}
}

func TestFirstBootOfAHostJoinedByHandDownloadsNothing(t *testing.T) {
	p, err := newPayload(example(), "")
	if err != nil {
		t.Fatal(err)
	}
	joined := fmt.Sprintf("mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs %s; install -D /bin/echo %s; touch %s %s; sh -s",
		p.UnitDir, p.Agent, p.Joined, p.AgentUnit)
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "--net", "sh", "-ec", joined)
	cmd.Stdin = strings.NewReader(text(t)(p.execute("start.sh")))
	if got := text(t)(cmd.CombinedOutput()); got != "join --first-boot\n" {
		t.Errorf("got %q", got)
	}
}

func TestSourceIsChecked(t *testing.T) {
	sum := strings.Repeat("ab", 32)
	for given, want := range map[Source]Source{
		{Version: "latest"}: {},
		{Version: "v1", BaseURL: "x", URL: " https://a/b?c\n"}:          {URL: "https://a/b?c"},
		{BaseURL: "http://a", SHA256: "SHA256:" + strings.ToUpper(sum)}: {BaseURL: "http://a", SHA256: sum},
	} {
		if got, err := given.Clean(); err != nil || got != want {
			t.Errorf("%+v: got %+v, %v", given, got, err)
		}
	}
	for given, cause := range map[Source]string{
		{Version: "../v1"}:                 "spec.agent.version",
		{BaseURL: "http://me:secret@a"}:    "--agent-sha256",
		{BaseURL: "https://a?secret"}:      "cannot have a query",
		{URL: "ftp://a/b"}:                 "spec.agent.url",
		{URL: `https://me:secret@a/b" -k`}: "spec.agent.url",
		{SHA256: "abc"}:                    "64 hexadecimal digits",
	} {
		if _, err := given.Clean(); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v: got %v, want %q", given, err, cause)
		}
	}
}
