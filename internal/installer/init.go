package installer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/version"
	"github.com/berth-project/berth/tpm"
)

const (
	efiVarsDir = "/sys/firmware/efi/efivars"
	// readingTime keeps an error on the console before the reboot clears it.
	readingTime = 10 * time.Second
)

// Main is the netboot image's /init, and ends in a reboot. Anywhere else it only says what it is.
func Main() {
	if !startedByKernel() {
		fmt.Printf("berth-installer %s\nThis is the /init of Berth's netboot image, which a HostReplace boots. Run in any other way, it does nothing.\n", version.Get())
		return
	}
	mountErr := mountBasics()
	// Should the runtime itself crash, it prints why and exits, and the kernel panics. This makes a reboot of that.
	_ = os.WriteFile("/proc/sys/kernel/panic", []byte("30"), 0)
	commandLine := attribute("/proc/cmdline")
	log := consoleLog(commandLine)
	log.Info("berth-installer " + version.Get().String())

	err := mountErr
	if err == nil {
		err = run(context.Background(), commandLine, log)
	}
	if err != nil {
		log.Error("rebooting in "+readingTime.String(), "error", err)
		time.Sleep(readingTime)
	}
	log.Info("rebooting")
	time.Sleep(200 * time.Millisecond) // For a serial line to drain.
	for {
		log.Error("the reboot failed", "error", unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART))
		time.Sleep(time.Minute)
	}
}

// startedByKernel is false for the first process of a container too, which is given a /proc.
func startedByKernel() bool {
	var root unix.Statfs_t
	if os.Getpid() != 1 || unix.Statfs("/", &root) != nil || (root.Type != unix.TMPFS_MAGIC && root.Type != unix.RAMFS_MAGIC) {
		return false
	}
	_, err := os.Stat("/proc/self")
	return errors.Is(err, fs.ErrNotExist)
}

func mountBasics() error {
	return errors.Join(mount("proc", "/proc"), mount("sysfs", "/sys"), mount("devtmpfs", "/dev"), os.MkdirAll(os.TempDir(), 0o700))
}

func mount(kind, dir string) error {
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		err = unix.Mount(kind, dir, kind, unix.MS_NOSUID|unix.MS_NOEXEC, "")
	}
	if err != nil {
		return fmt.Errorf("mounting %s: %w", kind, err)
	}
	return nil
}

func run(ctx context.Context, commandLine string, log *slog.Logger) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	ticket, err := imaging.ParseTicket(commandLine)
	if err != nil {
		return err
	}
	modules, err := readModules("/lib/modules/"+attribute("/proc/sys/kernel/osrelease"), commandLine)
	if err != nil {
		log.Warn("only the kernel's built-in drivers are at hand", "error", err)
	}
	host := Host{BootID: attribute("/proc/sys/kernel/random/boot_id"), LoadModule: modules.load}
	_ = modules.load("efivarfs") // The mount tells whether it is there.
	if err := mount("efivarfs", efiVarsDir); err != nil {
		log.Warn("no UEFI boot entry will be made", "error", err)
	} else {
		host.EFIVars = efiVarsDir
	}

	devices := &devices{sys: "/sys", modules: modules, log: log}
	go devices.watch(ctx)
	if err := bringUp(ctx, ticket.Links, log); err != nil {
		return err
	}
	// A TPM takes seconds to make its key, which the disks can use to settle. Its driver may come as late as they do.
	ek, tpmErr := endorsementKey()
	host.Disks, host.Doubt = devices.settle()
	host.ListDisks = func() []Disk { return listDisks(devices.sys) }
	if tpmErr != nil {
		ek, tpmErr = endorsementKey()
	}
	if host.EKHash = ek; tpmErr != nil {
		host.TPMError = tpmErr.Error()
		log.Warn("no usable TPM", "error", tpmErr)
	}
	for _, card := range cards() {
		host.MACs, host.Cards = append(host.MACs, card.HardwareAddr.String()), append(host.Cards, card.Name)
	}
	for _, d := range host.Disks {
		log.Info("disk", "device", d.Path, "path", host.lastingPath(d), "description", d.description(), "eligible", d.eligible())
	}
	log.Info("asking for the plan", "server", ticket.Server)
	return Install(ctx, ticket, host, log)
}

func endorsementKey() (enroll.Hash, error) {
	chip, err := tpm.Open(tpm.DefaultPath)
	if err != nil {
		return "", err
	}
	defer chip.Close()
	keys, err := chip.Keys()
	if err != nil {
		return "", err
	}
	public, err := keys.EKPublicKey()
	if err != nil {
		return "", err
	}
	return enroll.HashKey(public), nil
}
