package api_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/test/lab"
)

func TestOperationAgentIsServed(t *testing.T) {
	t.Parallel()
	c, dir := lab.API(t), t.TempDir()
	h := newWireHost(t, c, "any").via(c.StartController(t, "--agent-dir", dir).URL)
	fetch := func(arch string, status int) []byte {
		t.Helper()
		resp, err := h.http.Get(h.url + enroll.AgentPath + arch)
		succeed(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if err != nil || resp.StatusCode != status {
			t.Fatalf("%s: got %s, error %v", arch, resp.Status, err)
		}
		return body
	}
	lacks := func(arch, says string) {
		t.Helper()
		var no enroll.Refusal
		succeed(t, json.Unmarshal(fetch(arch, http.StatusNotFound), &no))
		succeed(t, refusedWith(&no, "AgentNotFound", says))
	}
	serves := func(file string, content []byte) {
		t.Helper()
		succeed(t, os.WriteFile(filepath.Join(dir, file), content, 0o644))
		if !bytes.Equal(fetch(runtime.GOARCH, http.StatusOK), content) {
			t.Errorf("the answer is not %s", file)
		}
	}
	archive, other := "berth-linux-"+runtime.GOARCH+".tar.gz", map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]

	lacks(runtime.GOARCH, archive)
	succeed(t, os.WriteFile(filepath.Join(dir, "berth"), []byte("#!/bin/sh\n"), 0o755))
	lacks(runtime.GOARCH, dir)
	program, err := os.ReadFile(lab.Program(t, "berth-controller")) // Any program of this architecture will do.
	succeed(t, err)
	serves("berth", program)
	lacks(other, "built for "+other)
	lacks("..%2Fberth", "not an architecture")
	serves(archive, []byte("an archive"))
}
