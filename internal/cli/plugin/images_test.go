package plugin

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// privateRegistry admits one user, and fails the test if it is sent the login of another.
func privateRegistry(t *testing.T, user string) (host string) {
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got, password, given := r.BasicAuth()
		if given && got != user {
			t.Errorf("the registry of %s was sent the login of %s", user, got)
		}
		if password != "right" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestImagesUseDockersLogins(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	from, to, dir := privateRegistry(t, "reader"), privateRegistry(t, "writer"), t.TempDir()
	image, err := random.Image(1024, 1)
	must(err)
	ref, err := name.ParseReference(from + "/shop/till:1")
	must(err)
	must(remote.Write(ref, image, remote.WithAuth(&authn.Basic{Username: "reader", Password: "right"})))

	t.Setenv("DOCKER_CONFIG", dir)
	for _, c := range []struct{ command, to, reader, writer, refused string }{
		{"save", filepath.Join(dir, "b.tar"), "wrong", "right", "reader"},
		{"save", filepath.Join(dir, "b.tar"), "right", "right", ""},
		{"copy", to, "right", "wrong", "writer"},
		{"copy", to, "right", "right", ""},
	} {
		must(os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil,
			`{"auths": {%q: {"username": "reader", "password": %q}, %q: {"username": "writer", "password": %q}}}`,
			from, c.reader, to, c.writer), 0o600))
		cmd := Command()
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		cmd.SetArgs([]string{"images", c.command, "--offline", "--to", c.to, ref.String()})
		err := cmd.ExecuteContext(t.Context())
		if (err == nil) != (c.refused == "") || (err != nil && !strings.Contains(err.Error(), fmt.Sprintf("401 Unauthorized to user %q", c.refused))) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
