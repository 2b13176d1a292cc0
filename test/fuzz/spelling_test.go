package fuzz

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/internal/image/transfer"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/internal/redfish"
	"github.com/berth-project/berth/internal/sshinstall/remote"
	"github.com/berth-project/berth/internal/version"
)

// speller gives what a person typed its one spelling.
type speller func(string) (string, error)

func spelled[T any](parse func(string) (T, error)) speller {
	return func(text string) (string, error) {
		value, err := parse(text)
		return fmt.Sprint(value), err
	}
}

// checkSpelling holds what Berth relies on when it stores a value, compares it and writes it into a file.
func checkSpelling(t *testing.T, text string, spellers map[string]speller) {
	for name, spell := range spellers {
		clean, err := spell(text)
		if err != nil {
			if !printable(err.Error()) {
				t.Errorf("%s: the error for %q is not safe to print: %q", name, text, err)
			}
			continue
		}
		if !printable(clean) || strings.ContainsAny(clean, ` "\`) {
			t.Errorf("%s: %q gives %q, which would need quoting", name, text, clean)
		}
		if again, err := spell(clean); err != nil || again != clean {
			t.Errorf("%s: %q gives %q, which gives %q (%v)", name, text, clean, again, err)
		}
		if pasted, err := spell(text + "\r\n"); err != nil || pasted != clean {
			t.Errorf("%s: %q gives %q, but with a line end %q (%v)", name, text, clean, pasted, err)
		}
	}
}

var digits = strings.Repeat("0aF9", 16)

func FuzzIdentifiers(f *testing.F) {
	for _, seed := range []string{
		"SHA256:" + digits, digits, "SHA256:" + strings.Repeat("a+/", 14) + "Q=", "Rack-7.Example.", "berth_abcd1234_" + strings.Repeat("x", 26),
		"abcdef.0123456789abcdef", "example.com/gpu=a100:NoSchedule", "k:NoExecute", "v1.2.3-rc.1-4-g0a1b2c3-dirty", "V1.34", "1.2.3+k3s1",
		"/etc//a/../b",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkSpelling(t, text, map[string]speller{
			"hash": spelled(enroll.ParseHash), "name": enroll.NormalizeName, "token": enroll.NormalizeToken, "taint": spelled(node.ParseTaint),
			"checksum": programs.CleanChecksum, "program version": programs.Kubernetes.CleanVersion,
			"BMC fingerprint": redfish.ParseFingerprint, "SSH fingerprint": remote.ParseFingerprint,
		})
		if token, ok := enroll.ParseToken(text); ok && (token.Reveal() != text || strings.Contains(fmt.Sprint(token), token.Secret)) {
			t.Errorf("the token %q is read as %q and printed as %s", text, token.Reveal(), token)
		}
		if _, err := version.Parse(text); err == nil && (version.Newer(text, text) || version.Newer(text, strings.TrimSuffix(text, "-dirty")+"-dirty")) {
			t.Errorf("the version %q is out of order with itself", text)
		}
		if path, err := node.CleanPath(text); err == nil && (!strings.HasPrefix(path, "/") || strings.Contains(path+"/", "/../") || !printable(path)) {
			t.Errorf("the path %q is read as %q", text, path)
		}
	})
}

func FuzzAddresses(f *testing.F) {
	for _, seed := range []string{
		"user:p%40ss@Proxy.example:3128", "https://[fd00::1]:443/7/redfish/v1/", "http://127.0.0.1:80", "docker.io=mirror.example/v2/hub",
		"*=http://10.0.0.1:5000", "registry.example:5000/a/b:v1@sha256:" + digits, "busybox", "[fd00::7]:22", "rack-7",
		"https://example.com/%s/%[2]s/a%2Fb?sig=1",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkSpelling(t, text, map[string]speller{
			"proxy": egress.CleanProxyURL, "mirror": spelled(egress.ParseMirror), "image": spelled(oci.ParseReference),
			"BMC": redfish.ParseURL, "SSH": remote.ParseAddress,
		})
		if proxy, err := egress.CleanProxyURL(text); err == nil {
			shown, err := url.Parse(egress.Proxy{HTTP: proxy}.Redacted().HTTP)
			must(t, err)
			if password, set := shown.User.Password(); set && password != "xxxxx" {
				t.Errorf("the proxy %q is shown as %s", text, shown)
			}
		}
		if target, err := transfer.ParseTarget(text, nil); err == nil {
			if _, err := target.Mirror("docker.io").Clean(); err != nil {
				t.Errorf("no host could use the copies at %q: %v", text, err)
			}
		}
		if plain, err := oci.ParsePlainHosts([]string{text}); err == nil && !plain.Allow(text) {
			t.Errorf("%q is listed as a plain HTTP registry, but not allowed", text)
		}
		download := programs.Download{Name: programs.Runc, Version: "1.0.0", Arch: "amd64", Source: programs.Source{URL: text}}
		if u, err := download.URL(); err == nil && (u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https") {
			t.Errorf("the template %q gives %q", text, u)
		}
	})
}
