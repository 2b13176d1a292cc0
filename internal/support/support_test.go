package support

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
)

func unpack(t *testing.T, archive []byte) map[string]string {
	t.Helper()
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for r := tar.NewReader(unzipped); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		text, readErr := io.ReadAll(r)
		if err = errors.Join(err, readErr); err != nil {
			t.Fatal(err)
		}
		files[header.Name] = string(text)
	}
}

func TestSecretsAreHidden(t *testing.T) {
	const body = "MHcCAQEEIBvT0XqhSECRETq0lY7mQ9rUo3kPZs5fWn1dLxCe"
	hide := newHider([]string{"hunter2\n", `a"b<c`, "hunter2-longer", "x", ""})
	for text, want := range map[string]string{
		"login with hunter2-longer or hunter2":                                                   "login with (hidden) or (hidden)",
		`{"p": "a\"b\u003cc"} aHVudGVyMg==`:                                                      `{"p": "(hidden)"} (hidden)`,
		"berth join --token berth_abcdefgh_" + strings.Repeat("a", 26):                           "berth join --token (hidden)",
		"kubeadm join with abcdef.0123456789abcdef":                                              "kubeadm join with (hidden)",
		"got eyJhbGciOiJSUzI1.eyJhdWQiOlsi.c2ln now":                                             "got (hidden) now",
		"via http://user:p@ss@proxy:3128/":                                                       "via http://(hidden)proxy:3128/",
		"Authorization: Basic dXNlcjpwYXNz":                                                      "Authorization: Basic (hidden)",
		`/a?sv=1\u0026sig=0a1b\u0026b=2`:                                                         `/a?sv=1\u0026sig=(hidden)\u0026b=2`,
		"GET /blob?X-Amz-Signature=0a1b2c&part=2":                                                "GET /blob?X-Amz-Signature=(hidden)&part=2",
		`DB_PASSWORD=opensesame msg="{\"token\":\"abc def\"}" "password": "p q"`:                 `DB_PASSWORD=(hidden) msg="{\"token\":\"(hidden)\"}" "password": "(hidden)"`,
		"a\n1 -----BEGIN EC PRIVATE KEY-----\n2 " + body + "\n3 -----END EC PRIVATE KEY-----\nb": "a\n1 (hidden)\nb",
		"a\n-----BEGIN PRIVATE KEY-----\n" + body:                                                "a\n(hidden)",
		"a\n2 " + body + "\n3 -----END PRIVATE KEY-----\nb":                                      "a\n(hidden)\nb",
		"the host holds a fresh token: x, image@sha256:0a, https://example.com/a":                "the host holds a fresh token: x, image@sha256:0a, https://example.com/a",
	} {
		if got := hide(text); got != want {
			t.Errorf("%q\n got %q\nwant %q", text, got, want)
		}
	}
}

func TestLongLogsLoseTheirStart(t *testing.T) {
	var noise strings.Builder
	for random := rand.New(rand.NewPCG(1, 1)); noise.Len() < 1<<20; {
		fmt.Fprintf(&noise, "line %x\n", random.Uint64())
	}
	const limit = 100 << 10
	archive, err := Pack("host", []File{{"log", noise.String() + "the end\n"}, {"status", "short"}}, nil, limit)
	if err != nil || len(archive) > limit || len(archive) < limit/3 {
		t.Fatalf("%d bytes, %v", len(archive), err)
	}
	files := unpack(t, archive)
	first, rest, _ := strings.Cut(files["host/log"], "\n")
	if files["host/status"] != "short" || !strings.Contains(first, "left out") || !strings.HasPrefix(rest, "line ") || !strings.HasSuffix(rest, "the end\n") {
		t.Errorf("got %.80q and %q", files["host/log"], files["host/status"])
	}
	if _, err := Pack("host", []File{{"a", "b"}}, nil, 10); err == nil {
		t.Error("an archive fits in ten bytes")
	}
}
