package lab

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth-project/berth/internal/version"
	"github.com/berth-project/berth/test/lab/rig"
)

// Package packs the built berth as a "deb" or an "rpm", just as `make dist` would, and returns the file's path.
func Package(t testing.TB, format string) string {
	t.Helper()
	program := Program(t, "berth")
	var built version.Info
	must(t, json.Unmarshal([]byte(output(t, exec.Command(program, "version", "-o", "json"))), &built))
	return PackageOf(t, format, program, built.Version)
}

// PackageOf packs any program as a version of berth.
func PackageOf(t testing.TB, format, program, version string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "berth."+format)
	cmd := goCommand(t, "run", "-buildvcs=false", "./packaging/dist", "package", program, file)
	cmd.Env = append(cmd.Env, "VERSION="+version)
	output(t, cmd)
	return file
}

// BerthAs builds berth once more, under another version, and returns its path.
func BerthAs(t testing.TB, version string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "berth")
	output(t, goCommand(t, "build", "-buildvcs=false", "-o", program,
		"-ldflags", "-s -w -X github.com/berth-project/berth/internal/version.Version="+version, "./cmd/berth"))
	return program
}

// Upload copies a file to the host.
func (h *TestHost) Upload(from, to string) {
	h.t.Helper()
	data, err := os.ReadFile(from)
	must(h.t, err)
	h.WriteFile(to, string(data), 0o644)
}

func goCommand(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	root, err := rig.ModuleRoot()
	must(t, err)
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	return cmd
}

func output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	p, err := current(t).Start(cmd)
	must(t, err)
	return succeeded(t, cmd.Args, p.Wait())
}
