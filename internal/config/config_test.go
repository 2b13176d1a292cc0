package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/golden"
	"github.com/berth-project/berth/internal/resolve"
)

var (
	hash  = "sha256:" + strings.Repeat("ab", 32)
	token = "berth_abcdefgh_" + strings.Repeat("k", 26)
	valid = "apiVersion: " + APIVersion + "\nkind: AgentConfig\nname: rack-7\n" +
		"controller:\n  url: https://berth.example.com:8443\n  caHash: " + hash + "\n"
)

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(t *testing.T, s Source) Config {
	t.Helper()
	c, err := s.Load()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestOrdinaryFilesReadLikeCleanOnes(t *testing.T) {
	dir := t.TempDir()
	want := load(t, Source{File: write(t, dir, "clean", valid+"join: {token: "+token+"}\n")})
	withFile := valid + "join: {tokenFile: " + write(t, dir, "token", "\ufeff"+strings.ToUpper(token)+"\r\n") + "}\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(withFile)
	for name, text := range map[string]string{
		"Windows":          "\ufeff" + strings.ReplaceAll(withFile, "\n", "\r\n"),
		"UTF-16":           utf16,
		"document markers": "---\n" + withFile + "---\n",
		"other spellings": strings.NewReplacer(hash, strings.ToUpper(hash[7:]), "rack-7", "Rack-7.",
			"berth.example.com:8443", "Berth.Example.com:8443/").Replace(withFile),
	} {
		if diff := cmp.Diff(want, load(t, Source{File: write(t, dir, "variant", text)})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestEmptyListIsNone(t *testing.T) {
	text := valid + "node: {credentialProviders: [{name: a, matchImages: [a.example], args: []}]}"
	if args := load(t, Source{File: write(t, t.TempDir(), "config", text)}).Node.CredentialProviders[0].Args; args != nil {
		t.Errorf("got %#v", args)
	}
}

func TestNoCertificateOfABundleIsLost(t *testing.T) {
	// It returns a certificate and its CA.
	pair, _, err := cert.GenerateSelfSignedCertKey("a.example", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	two := string(pair)
	for name, joined := range map[string]string{"no last line end": strings.TrimSpace(two) + two, "a byte order mark": two + "\ufeff" + two} {
		if got, err := resolve.CleanPEM([]byte(joined)); err != nil || got != two+two {
			t.Errorf("files joined with %s: %v\n%s", name, err, got)
		}
	}
	if _, err := resolve.CleanPEM(pair[:len(pair)-100]); err == nil || !strings.Contains(err.Error(), "only 1 of its 2") {
		t.Errorf("a bundle that is cut short: %v", err)
	}
}

func TestEveryMistakeIsListedWithItsPlace(t *testing.T) {
	_, err := Source{File: "testdata/mistakes.yaml"}.Load()
	if err == nil {
		t.Fatal("it loaded")
	}
	golden.Check(t, "mistakes.txt", err.Error()+"\n")
}

func TestUnreadableFileIsOneMistake(t *testing.T) {
	dir := t.TempDir()
	for text, says := range map[string]string{
		"name: [":                    "line 1",
		"- a list":                   "key: value",
		valid + "---\n" + valid:      "a second YAML document",
		strings.Repeat("#", 1<<20+1): "larger than the limit",
	} {
		_, err := Source{File: write(t, dir, "bad", text)}.Load()
		if mistakes, _ := err.(Mistakes); len(mistakes) != 1 || !strings.Contains(err.Error(), says) { //nolint:errorlint // Load promises the type.
			t.Errorf("%.20q: %v", text, err)
		}
	}
}

func TestDropInsApplyInOrderAndStayOutOfTheBase(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "20.yml", "node: {labels: {b: late}, taints: ['late:NoSchedule']}")
	write(t, dir, "10.yaml", "node: {labels: {a: 1, b: early}, taints: ['early:NoSchedule']}")
	write(t, dir, "30.yaml.dpkg-old", "nonsense")
	s := Source{File: write(t, t.TempDir(), "config", valid), DropIns: dir, Edit: func(c *Config) { c.Join.Token = token }}

	want := resolve.Host{Labels: map[string]string{"a": "1", "b": "late"}, Taints: []string{"late:NoSchedule"}}
	if diff := cmp.Diff(want, load(t, s).Node); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if base := s.Base(); !(Source{File: s.File}).Says(base) {
		t.Errorf("the base is not just the file: %+v", base)
	}

	write(t, dir, "40.yaml", "join: {token: abcdef.0123456789abcdef}")
	if _, err := s.Load(); err == nil || !strings.Contains(err.Error(), "would stay on the host") {
		t.Errorf("a token in a drop-in: %v", err)
	}
}
