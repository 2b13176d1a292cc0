package fuzz

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"

	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/isolated"
	"github.com/berth-project/berth/internal/redfish"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/internal/sshinstall/remote"
	"github.com/berth-project/berth/internal/textfile"
)

// FuzzSecretFiles covers what people put into Secrets: passwords, SSH keys, certificates and Docker's logins.
func FuzzSecretFiles(f *testing.F) {
	key, err := ssh.MarshalPrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "")
	must(f, err)
	authority, err := ca.Generate(time.Now())
	must(f, err)
	f.Add(pem.EncodeToMemory(key))
	f.Add(append(authority["tls.crt"], authority["tls.key"]...))
	f.Add([]byte("\xff\xfep\x00w\x00\r\x00\n\x00"))
	f.Add([]byte("\n pass word \r\n\r\n"))
	f.Add([]byte(`{"auths":{"https://R.example/v1/":{"auth":"dTpw"},"b":{"username":"u","password":"p"}}}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		checkEditors(t, raw)
		if password, err := redfish.ParsePassword(raw); err == nil && (strings.TrimSpace(password) == "" || strings.ContainsAny(password, "\r\n")) {
			t.Errorf("the password is read as %q", password)
		}
		if _, err := remote.ParseKey(raw); err != nil && len(raw) > 200 && strings.Contains(err.Error(), string(raw[100:140])) {
			t.Errorf("the error quotes the key: %v", err)
		}
		if clean, err := resolve.CleanPEM(raw); err == nil {
			if again, err := resolve.CleanPEM([]byte(clean)); err != nil || again != clean || strings.Contains(clean, "PRIVATE KEY") {
				t.Errorf("the certificates are read as %q, and those as %q (%v)", clean, again, err)
			}
		}
		logins, _ := enroll.PullCredentials(raw)
		for _, login := range logins {
			if login.Password == "" || strings.Contains(login.Registry, "/") {
				t.Errorf("a login is read as %+v", login)
			}
		}
		if len(raw) > 0 {
			logins, err := enroll.PullCredentials(fmt.Appendf(nil, `{"auths":{"r":{"auth":"%s"}}}`, base64.StdEncoding.EncodeToString(append([]byte("u:"), raw...))))
			if err != nil || logins[0].Password != string(raw) {
				t.Errorf("the password %q is read as %+v (%v)", raw, logins, err)
			}
		}
	})
}

// checkEditors saves a clean text as editors on Windows do.
func checkEditors(t *testing.T, text []byte) {
	if !utf8.Valid(text) || bytes.ContainsAny(text, "\r\ufeff") {
		return
	}
	crlf := bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf)
	must(t, err)
	for _, saved := range [][]byte{text, crlf, append([]byte("\ufeff"), crlf...), wide} {
		if got, err := textfile.Clean(saved); err != nil || !bytes.Equal(got, text) {
			t.Errorf("%q is read as %q (%v), want %q", saved, got, err, text)
		}
	}
}

// FuzzAgentConfig runs in a jail, since a configuration names files that are then read.
func FuzzAgentConfig(f *testing.F) {
	const head = "apiVersion: " + config.APIVersion + "\nkind: AgentConfig\n"
	f.Add(head+"name: Rack-7\nstateDir: /data/berth/\ncontroller:\n  url: https://C.example:8443/\n  caHash: "+digits+"\n", "identity: {keyFile: true}\n")
	f.Add(head+"nameFrom: serial\nnamePrefix: &a shop-\njoin: {token: abcdef.0123456789abcdef}\n",
		"node:\n  ip: 10.0.0.7\n  labels: {a: b}\n  taints: ['k=v:NoSchedule']\n  proxy: {http: 'u:p@proxy:3128', noProxy: [.example]}\n")
	f.Add(head+"controller: &c {caFile: /none}\nnode: *c\n---\n", "join: {tokenFile: /none}\n")
	jail := isolated.NewJail(f)
	f.Fuzz(func(t *testing.T, base, dropIn string) {
		jail.Enter(t)
		write(t, "/config.yaml", []byte(base))
		write(t, "/config.d/1.yaml", []byte(dropIn))
		loaded, err := config.Source{File: "/config.yaml", DropIns: "/config.d", Elsewhere: true}.Load()
		if err != nil {
			if mistakes, ok := errors.AsType[config.Mistakes](err); !ok || len(mistakes) == 0 {
				t.Fatalf("the error lists no mistake: %v", err)
			}
			return
		}
		// This is the file that a join installs, and that the agent reads at each start.
		installed, err := loaded.YAML()
		must(t, err)
		write(t, "/installed.yaml", installed)
		if again, err := (config.Source{File: "/installed.yaml", Elsewhere: true}).Load(); err != nil || !again.Equal(loaded) {
			t.Errorf("the configuration\n%s\nis read back as %+v (%v)", installed, again, err)
		}
	})
}
