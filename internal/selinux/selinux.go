// Package selinux lets Berth run where SELinux is on, as the unconfined service that any third-party daemon is. It
// never changes the policy or its enforcement, and does nothing on other hosts.
package selinux

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/opencontainers/selinux/go-selinux"
)

// FindDenials is the command that shows what SELinux has refused.
const FindDenials = "ausearch -m avc,user_avc,selinux_err -ts recent"

// Enforcing reports whether SELinux refuses what its policy does not allow.
func Enforcing() bool { return selinux.GetEnabled() && selinux.EnforceMode() == selinux.Enforcing }

// Hint ends the report of a failure that SELinux may have caused. It is empty unless SELinux is enforcing.
func Hint() string {
	if !Enforcing() {
		return ""
	}
	return "; SELinux is enforcing, and `" + FindDenials + "` shows whether it is the cause"
}

// LabelPrograms gives the agent in dir the type of an ordinary program, and dir too, so that the next agent inherits it.
// Berth's own units work without it, but the owner's could not run berth. So a failure is only logged.
func LabelPrograms(dir string) {
	if !selinux.GetEnabled() {
		return
	}
	// Other files there may be the owner's.
	for _, path := range []string{dir, filepath.Join(dir, "berth")} {
		if err := setType(path, "bin_t"); err != nil {
			slog.Warn("a file did not get the SELinux type bin_t", "path", path, "error", err)
		}
	}
}

func setType(path, name string) error {
	label, err := selinux.FileLabel(path)
	if err != nil {
		return err
	}
	context, err := selinux.NewContext(label)
	if err != nil {
		return err
	}
	context["type"] = name
	return selinux.SetFileLabel(path, context.Get())
}

// KeepDomain makes the next program that this thread executes stay in the caller's domain. Some policies would move
// systemd-nspawn to a domain that is too narrow for a container runtime. The caller must have locked its thread.
func KeepDomain() error {
	if !selinux.GetEnabled() {
		return nil
	}
	own, err := selinux.CurrentLabel()
	if err == nil {
		err = selinux.SetExecLabel(own)
	}
	if err != nil {
		return fmt.Errorf("keeping the SELinux domain: %w%s", err, Hint())
	}
	return nil
}

// ServiceDomain asks the policy for the domain of Berth's units, which start through /usr/bin/env. It also reports
// whether that is one that stock policies leave unconfined.
func ServiceDomain() (name string, unconfined bool, err error) {
	systemd, pidErr := selinux.PidLabel(1)
	env, fileErr := selinux.FileLabel("/usr/bin/env")
	if err := errors.Join(pidErr, fileErr); err != nil {
		return "", false, err
	}
	label, err := selinux.ComputeCreateContext(systemd, env, "process")
	if err != nil {
		return "", false, err
	}
	context, err := selinux.NewContext(label)
	name = context["type"]
	// The first is Fedora's and RHEL's name, and the second the reference policy's.
	return name, name == "unconfined_service_t" || name == "initrc_t", err
}
