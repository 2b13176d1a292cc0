package rig

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Program returns the path of berth, berth-controller or kubectl-berth. The first call of a run builds them with
// `make build`, unless BERTH_BIN names a folder that holds them.
func (r *Run) Program(name string) (string, error) {
	dir, err := r.programs()
	return filepath.Join(dir, name), err
}

func (r *Run) build() (string, error) {
	if dir := os.Getenv("BERTH_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	// Test packages run side by side. They take turns at bin/, and keep copies that a later build cannot change.
	turn, err := os.Open(root)
	if err != nil {
		return "", err
	}
	defer turn.Close()
	if err := unix.Flock(int(turn.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}
	build, err := r.Start(exec.Command("make", "-C", root, "build"))
	if err != nil {
		return "", err
	}
	<-build.done
	if err := build.Wait().Err(); err != nil {
		return "", fmt.Errorf("make build: %w", err)
	}
	dir := filepath.Join(r.dir, "bin")
	return dir, os.CopyFS(dir, os.DirFS(filepath.Join(root, "bin")))
}

// ModuleRoot is the top of the source tree in which the test or demo was started.
func ModuleRoot() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
}

// CopyProgram copies a program, replacing in one step any that is there.
func CopyProgram(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	out, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithStaticPermissions(0o755))
	if err != nil {
		return err
	}
	defer out.Cleanup() //nolint:errcheck // It matters only after another error.
	if _, err := io.Copy(out, in); err != nil {
		return err
	}
	return out.CloseAtomicallyReplace()
}
