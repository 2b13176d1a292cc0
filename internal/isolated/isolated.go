// Package isolated runs tests that mount things or change the network where the machine that runs them is safe.
package isolated

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

const inside = "BERTH_TEST_ISOLATED"

// Main is a TestMain. It runs the tests in mount and network namespaces of their own, with an empty /run and /sys/fs.
func Main(m *testing.M) {
	if os.Getenv(inside) != "" {
		os.Exit(m.Run())
	}
	const script = `mount -t tmpfs run /run && mount -t tmpfs fs /sys/fs && exec "$@"`
	cmd := exec.Command("unshare", append([]string{"--mount", "--net", "sh", "-c", script, "sh"}, os.Args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inside+"=1"), os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "the tests, which need root:", err)
		os.Exit(1)
	}
}

// Network gives the test's goroutine, and the commands that it runs, a new and empty network. Subtests do not share it.
func Network(t *testing.T) {
	t.Helper()
	runtime.LockOSThread() // The thread ends with the test.
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}
}

// Shell runs a script that must succeed, and returns its output.
func Shell(t *testing.T, script string) string {
	t.Helper()
	if os.Getenv(inside) == "" {
		t.Fatal("the package's TestMain must be isolated.Main")
	}
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s\nin: %s", err, out, script)
	}
	return string(out)
}

// Folder makes a new file system the working folder, and at the end drops it with all that is mounted in it.
func Folder(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	Shell(t, "mount -t tmpfs test "+dir)
	t.Cleanup(func() { Shell(t, "umount --lazy "+dir) })
	t.Chdir(dir)
	return dir
}
