package parts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Tree is the recipe of a Debian root file system.
type Tree struct {
	Name     string
	Suite    string
	Packages []string
	// ExtractOnly unpacks the packages and their dependencies without running any of their scripts.
	ExtractOnly bool
	// Architecture is this machine's if empty. Another one takes ExtractOnly.
	Architecture string
	// Firmware lets Packages name those of Debian's non-free-firmware.
	Firmware bool
	// Hooks are shell commands, run outside the finished tree with its path as $1.
	Hooks []string
}

var unwanted = []string{"/usr/share/doc/*", "/usr/share/info/*", "/usr/share/man/*", "/usr/share/locale/*", "/usr/share/lintian/*"}

// Dir returns the root of the tree, building it first if need be, which takes root.
func (t Tree) Dir(ctx context.Context) (string, error) {
	args := []string{"--mode=root", "--format=directory", "--include=" + strings.Join(t.Packages, ",")}
	if t.ExtractOnly {
		args = append(args, "--variant=extract")
	} else {
		args = append(args, "--variant=essential", "--dpkgopt=force-unsafe-io")
		for _, pattern := range unwanted {
			args = append(args, "--dpkgopt=path-exclude="+pattern)
		}
		// The licences ask that these travel with the programs.
		args = append(args, "--dpkgopt=path-include=/usr/share/doc/*/copyright")
	}
	if t.Architecture != "" {
		args = append(args, "--architectures="+t.Architecture, "--skip=check/qemu")
	}
	if t.Firmware {
		args = append(args, "--components=main,non-free-firmware")
	}
	for _, hook := range t.Hooks {
		args = append(args, "--customize-hook="+hook)
	}
	args = append(args, t.Suite)

	dir, err := Cached(t.Name, fmt.Sprintf("%q", args), func(dir string) error {
		if _, err := exec.LookPath("mmdebstrap"); err != nil || os.Geteuid() != 0 {
			return errors.New("it takes root and mmdebstrap, which `sudo go run ./test/lab/prepare` installs")
		}
		epoch := fmt.Sprint("SOURCE_DATE_EPOCH=", Epoch.Unix())
		// In namespaces of its own, an interrupted build leaves no process and no mount below the cache.
		confined := []string{"--mount", "--pid", "--mount-proc", "--kill-child", "env", epoch, "mmdebstrap"}
		return Run(ctx, "unshare", append(append(confined, args...), filepath.Join(dir, "root"))...)
	})
	return filepath.Join(dir, "root"), err
}
