package kmod

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/systemd"
)

// toolLimit is how long a module may take to start. Some GPU drivers need most of a minute.
const toolLimit = 2 * time.Minute

// inform asks the host's modinfo, which knows how its modules are compressed.
func inform(ctx context.Context, field, module string) (string, error) {
	out, err := exec.CommandContext(ctx, "modinfo", "--field="+field, "--", module).Output()
	return strings.TrimSpace(string(out)), err
}

// probe loads one of the host's own modules.
func probe(ctx context.Context, name string) error {
	_, err := systemd.RunApart(ctx, toolLimit, "modprobe", "--", name)
	return err
}

// present reports whether a module is loaded or built in.
func present(name string) bool {
	_, err := os.Stat(filepath.Join("/sys/module", name))
	return err == nil
}

// Loaded reports whether a module has started, and the version that it declares.
func Loaded(name string) (version string, loaded bool) {
	state, _ := os.ReadFile(filepath.Join("/sys/module", name, "initstate"))
	raw, _ := os.ReadFile(filepath.Join("/sys/module", name, "version"))
	return strings.TrimSpace(string(raw)), string(state) == "live\n"
}

func insert(ctx context.Context, o object, kernel string, parameters []string) error {
	args := []string{o.file}
	for _, parameter := range parameters {
		// insmod joins them with spaces, at which the kernel parts them again.
		if key, value, _ := strings.Cut(parameter, "="); strings.Contains(value, " ") {
			parameter = key + `="` + value + `"`
		}
		args = append(args, parameter)
	}
	log := openKernelLog()
	defer log.close()
	_, err := systemd.RunApart(ctx, toolLimit, "insmod", args...)
	if err == nil {
		return nil
	}
	cause := err.Error()
	if _, rest, found := strings.Cut(cause, o.file+": "); found {
		cause = rest
	}
	if said := log.about(o.name); said != "" {
		cause += " (" + said + ")"
	}
	switch {
	case o.builtFor != kernel:
		cause += fmt.Sprintf("; it was built for the kernel %s, and the host runs %s", o.builtFor, kernel)
	case strings.Contains(cause, "Key was rejected") || strings.Contains(cause, "key not available"):
		cause += "; this kernel takes only modules that are signed with a key that it trusts"
	}
	return fmt.Errorf("the kernel refused %s: %s", o.name, cause)
}

func remove(name string) error {
	err := unix.DeleteModule(name, unix.O_NONBLOCK)
	switch {
	case err == nil || errors.Is(err, unix.ENOENT):
		return nil
	case !errors.Is(err, unix.EWOULDBLOCK):
		return fmt.Errorf("%s cannot be unloaded: %w", name, err)
	}
	users := "a process or a device"
	if holders, _ := os.ReadDir(filepath.Join("/sys/module", name, "holders")); len(holders) > 0 {
		users = "the module " + holders[0].Name()
	}
	return fmt.Errorf("%s is in use by %s", name, users)
}

// kernelLog reads what the kernel logs from its opening on. It is empty if it could not be opened.
type kernelLog int

func openKernelLog() kernelLog {
	fd, _ := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	_, _ = unix.Seek(fd, 0, unix.SEEK_END)
	return kernelLog(fd)
}

func (l kernelLog) close() { _ = unix.Close(int(l)) }

// about returns the last line that names a module, apart from the usual remarks on taints.
func (l kernelLog) about(name string) (last string) {
	for record := make([]byte, 8192); ; {
		n, err := unix.Read(int(l), record)
		if err != nil || n == 0 {
			return last
		}
		_, text, _ := strings.Cut(string(record[:n]), ";")
		if text, _, _ = strings.Cut(text, "\n"); strings.Contains(text, name) && !strings.Contains(text, "taint") {
			last = text
		}
	}
}
