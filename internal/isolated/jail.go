package isolated

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// Jail confines a fuzz target that works on files, even if the code under test is wrong. It is a small file system
// in memory, on which device nodes do not work.
type Jail struct {
	dir  string
	home *os.File
}

// NewJail makes a jail that lasts as long as the target.
func NewJail(f *testing.F) Jail {
	f.Helper()
	if os.Getenv(inside) == "" {
		f.Fatal("the package's TestMain must be isolated.Main")
	}
	dir := f.TempDir()
	if err := unix.Mount("jail", dir, "tmpfs", unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOEXEC, "size=16m,nr_inodes=4096"); err != nil {
		f.Fatal(err)
	}
	home, err := os.Open("/")
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() {
		if err := errors.Join(home.Close(), unix.Unmount(dir, unix.MNT_DETACH)); err != nil {
			f.Error(err)
		}
	})
	return Jail{dir, home}
}

// Enter makes an empty folder the root of the whole process until the test ends. No other test may run meanwhile.
func (j Jail) Enter(t *testing.T) {
	t.Helper()
	cell, err := os.MkdirTemp(j.dir, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(cell)
	if err := unix.Chroot("."); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(j.home.Chdir(), unix.Chroot("."), os.RemoveAll(cell)); err != nil {
			t.Fatal(err)
		}
	})
}
