// Package installer writes a host image to the disk of a bare machine, as the only program of a netboot image.
//
// Main prepares the machine and describes it as a Host. Install speaks the protocol of package imaging: it checks all
// that it can before it claims the disk, and from its first write to its last the disk has no partition table, so that
// half an image never boots.
package installer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/version"
)

const (
	progressInterval = 2 * time.Second
	leaveInterval    = 500 * time.Millisecond
	// leaveAfterFailure is how long a failed installation waits for the leave to reboot.
	leaveAfterFailure = 15 * time.Minute
)

// Host is the machine as the installer found it.
type Host struct {
	BootID string
	// MACs are in lower case, with colons.
	MACs []string
	// Cards names the network cards to try, one by one, when the routes do not lead to the server.
	Cards []string
	// EKHash is empty if there is no usable TPM, and TPMError then says why.
	EKHash   enroll.Hash
	TPMError string
	Disks    []Disk
	// Doubt says why Disks may be incomplete. The target must then be named.
	Doubt string
	// ListDisks, if set, returns the disks as they are now.
	ListDisks func() []Disk
	// EFIVars is where efivarfs is mounted. Without it no boot entry is made.
	EFIVars string
	// LoadModule, if set, loads a module of the kernel by name.
	LoadModule func(name string) error
}

// failure is an error with the reason to report for it.
type failure struct {
	reason imaging.Reason
	error
}

func (f *failure) Unwrap() error { return f.error }

func fail(reason imaging.Reason, format string, args ...any) error {
	return &failure{reason, fmt.Errorf(format, args...)}
}

type installation struct {
	host   Host
	server *client
	log    *slog.Logger
}

// Install carries out the installation that the ticket leads to, reports how it went, and returns when the host may
// reboot. If the server refused to go on, the error is an *imaging.Refusal.
func Install(ctx context.Context, ticket imaging.Ticket, host Host, log *slog.Logger) error {
	in := installation{host, newClient(ticket, host.Cards, log), log}
	defer in.server.http.CloseIdleConnections()

	var plan imaging.Plan
	hello := imaging.Hello{
		BootID: host.BootID, Version: version.Version, Architecture: runtime.GOARCH,
		MACs: host.MACs, EKHash: host.EKHash, TPMError: host.TPMError,
	}
	if err := in.server.post(ctx, imaging.PathHello, hello, &plan); err != nil {
		return fmt.Errorf("no disk was touched: %w", err)
	}
	err := in.carryOut(ctx, plan)
	if err == nil {
		log.Info("the disk is written; waiting for the leave to reboot")
		return in.end(ctx, imaging.End{BootID: host.BootID})
	}
	if _, refused := errors.AsType[*imaging.Refusal](err); refused || ctx.Err() != nil {
		return err
	}

	end := imaging.End{BootID: host.BootID, Reason: imaging.ReasonInstallFailed, Message: shorten(err.Error())}
	if f, ok := errors.AsType[*failure](err); ok {
		end.Reason = f.reason
	}
	log.Error("the installation failed; waiting for the leave to reboot", "reason", end.Reason, "error", err)
	ctx, cancel := context.WithTimeout(ctx, leaveAfterFailure)
	defer cancel()
	if err := in.end(ctx, end); err != nil {
		log.Warn("no leave to reboot", "error", err)
	}
	return err
}

// shorten keeps a message within imaging.MaxRequest, even if JSON escapes all of it.
func shorten(message string) string {
	if limit := imaging.MaxRequest / 8; len(message) > limit {
		return message[:limit] + "…"
	}
	return message
}

func (in installation) carryOut(ctx context.Context, plan imaging.Plan) error {
	disk, err := in.host.choose(plan.TargetDisk)
	if err != nil {
		return err
	}
	claim := imaging.Claim{BootID: in.host.BootID, Disk: in.host.lastingPath(disk), Description: disk.description()}
	if err := checkRoom(disk, plan.Image, seedRoom(plan.SeedSize)); err != nil {
		return fmt.Errorf("%s: %w", claim.Disk, err)
	}
	target, err := openTarget(disk)
	if err != nil {
		return err
	}
	defer target.file.Close()

	ctx, stop := context.WithCancelCause(ctx)
	var reporter sync.WaitGroup
	defer reporter.Wait()
	defer stop(nil)

	var home ignitionHome
	if plan.Ignition {
		if home, err = in.findIgnitionHome(ctx, plan.Image); err != nil {
			return err
		}
	}
	image, err := openImage(ctx, in.server, plan.Image)
	if err != nil {
		return err
	}
	defer image.close()
	if err := image.table.suits(disk, !plan.Ignition); err != nil {
		return err
	}
	if err := in.host.confirm(disk, plan.TargetDisk); err != nil {
		return err
	}

	var seed imaging.Seed
	if err := in.server.post(ctx, imaging.PathClaim, claim, &seed); err != nil {
		return err
	}
	reporter.Go(func() { stop(in.reportProgress(ctx, target, plan.Image.DiskSize)) })
	plant, err := prepareSeed(seed, plan, home, image.table, target)
	if err != nil {
		return err
	}

	in.log.Info("overwriting the disk", "disk", claim.Disk, "description", claim.Description)
	for _, step := range []func() error{
		target.destroyTables,
		func() error { return target.fill(ctx, image) },
		func() error { return target.clearSignatures(plan.Image.DiskSize) },
		plant,
		target.sync,
		// A refusal that came since the last report must still leave the disk unable to boot.
		func() error { return in.progress(ctx, plan.Image.DiskSize) },
		func() error { return target.writeTable(image.table) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	if in.host.EFIVars != "" {
		if err := addBootEntry(in.host.EFIVars, image.table); err != nil {
			in.log.Warn("no UEFI boot entry was made, so the firmware must find the disk by itself", "error", err)
		}
	}
	return nil
}

func (in installation) progress(ctx context.Context, written int64) error {
	return in.server.post(ctx, imaging.PathProgress, imaging.Progress{BootID: in.host.BootID, Written: written}, nil)
}

// reportProgress returns why the writing must stop.
func (in installation) reportProgress(ctx context.Context, t *target, total int64) error {
	for tenths := int64(0); ; {
		written := t.written.Load()
		if now := written * 10 / total; now > tenths {
			tenths = now
			in.log.Info("writing", "done", formatSize(written), "of", formatSize(total))
		}
		if err := in.progress(ctx, written); err != nil {
			return err
		}
		if err := sleep(ctx, progressInterval); err != nil {
			return err
		}
	}
}

func (in installation) end(ctx context.Context, end imaging.End) error {
	for {
		var leave imaging.Leave
		if err := in.server.post(ctx, imaging.PathEnd, end, &leave); err != nil || leave.Reboot {
			return err
		}
		if err := sleep(ctx, leaveInterval); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
