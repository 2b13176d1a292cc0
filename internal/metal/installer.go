package metal

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/metal/order"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/internal/seed"
)

func (c *caller) hello(ctx context.Context, h imaging.Hello) (plan imaging.Plan, err error) {
	err = c.change(ctx, func(r *record) error {
		m, images, err := c.admit(ctx, r)
		if err != nil {
			return err
		}
		b := r.BootMedia
		if b.LoaderStartedAt == nil || b.LoaderStartedAt.Before(b.PhaseStartedAt) {
			b.LoaderStartedAt = now()
		}
		r.set(v1alpha3.MachineOperationConditionBootLoaderDownloaded, true, v1alpha3.ReasonSucceeded, "the host has fetched its boot loader")
		owners, err := c.machinesBy(ctx, byKey, string(h.EKHash))
		if err != nil {
			return err
		}
		var names []string
		for _, owner := range owners {
			names = append(names, owner.Name)
		}
		if err := order.CheckHost(h, m, b.Netboot, names); err != nil {
			return fail(reasonWrongHost, "%s", plain(err.Error()))
		}
		b.WithoutTPM = h.EKHash == ""
		rendered, err := c.seed(ctx, r, m)
		plan = imaging.Plan{TargetDisk: b.Netboot.TargetDisk, Image: images.disk.Image, SeedSize: seed.Size(rendered), Ignition: rendered.Ignition != nil}
		if b.Claim != nil { // A later attempt may see other disks, and must not spoil a second one.
			plan.TargetDisk = b.Claim.Disk
		}
		return err
	})
	return plan, err
}

// admit checks that an installer is wanted now, for a Machine that still exists.
func (c *caller) admit(ctx context.Context, r *record) (*v1alpha3.Machine, *images, error) {
	if !r.mayInstall() {
		return nil, nil, errGone
	}
	m, err := fleet.MachineNamed(ctx, c.live, r.MachineRef)
	if err != nil {
		return nil, nil, err
	}
	if !isMachineOf(r.BootMedia, m) {
		return nil, nil, fail(reasonMachineDeleted, "Machine %s was deleted", r.MachineRef)
	}
	images := c.job.heldImages()
	if images == nil {
		return nil, nil, errNotReady
	}
	return m, images, nil
}

func isMachineOf(b *v1alpha3.MachineOperationBootMediaStatus, m *v1alpha3.Machine) bool {
	return m != nil && m.UID == b.MachineUID && m.DeletionTimestamp == nil
}

// claim is the point of no return. It is stored before the installer hears of it.
func (c *caller) claim(ctx context.Context, in imaging.Claim) (rendered imaging.Seed, err error) {
	if in.BootID == "" || in.Disk == "" || len(in.BootID) > 64 || len(in.Disk) > 512 || plain(in.BootID+in.Disk) != in.BootID+in.Disk {
		return rendered, refusal("a claim needs a boot ID and a disk")
	}
	err = c.change(ctx, func(r *record) error {
		m, _, err := c.admit(ctx, r)
		b := r.BootMedia
		switch {
		case err != nil:
			return err
		case b.LoaderStartedAt == nil:
			return refusal("the host has not been checked")
		case b.Claim != nil && b.Claim.Disk != in.Disk:
			return fail(string(imaging.ReasonNoDisk), "the installer has chosen %s, after %s in an earlier boot", in.Disk, b.Claim.Disk)
		}
		if rendered, err = c.seed(ctx, r, m); err != nil {
			return err
		}
		if err := c.issueToken(ctx, r, m); err != nil || b.Phase == v1alpha3.BootMediaInstalling && b.Claim.InstallerBootID == in.BootID {
			return err
		}
		node, err := c.node(ctx, fleet.NodeName(m))
		if err != nil {
			return err
		}
		b.Claim = &v1alpha3.DiskClaim{
			Disk: in.Disk, InstallerBootID: in.BootID, HeardAt: *now(), FormerCredentialID: credentialID(m), FormerNodeBootID: node.Status.NodeInfo.BootID,
		}
		if b.Phase == v1alpha3.BootMediaBooting {
			r.enterPhase(v1alpha3.BootMediaInstalling, v1alpha3.OperationStageWaitingRepave)
		}
		r.say("writing %s (%s)", in.Disk, fleet.Clip(plain(in.Description), 200))
		c.log.Info(r.Message, "operation", r.op.Name, "machine", r.MachineRef)
		return nil
	})
	return rendered, err
}

func (r *record) claimedBy(bootID string) bool {
	return r.BootMedia.Claim != nil && r.BootMedia.Claim.InstallerBootID == bootID
}

func (c *caller) download(w http.ResponseWriter, req *http.Request) error {
	images := c.job.heldImages()
	if !c.cached.mayInstall() {
		return errGone
	} else if images == nil {
		return errNotReady
	}
	file, err := os.Open(images.disk.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(operation.WriteLimit)); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/gzip")
	w.Header().Set("ETag", `"`+images.disk.SHA256+`"`)
	http.ServeContent(w, req, "", time.Time{}, file)
	return nil
}

func (c *caller) progress(ctx context.Context, in imaging.Progress) (struct{}, error) {
	const every = 10 * time.Second
	images := c.job.heldImages()
	if images == nil && c.cached.mayInstall() {
		return struct{}{}, errNotReady
	}
	// The last bytes may take long to reach the disk, with nothing left to count.
	news := func(claim *v1alpha3.DiskClaim) bool {
		return in.Written != claim.Written || in.Written >= images.disk.DiskSize
	}
	if r := c.cached; r.mayInstall() && r.claimedBy(in.BootID) &&
		(!news(r.BootMedia.Claim) || time.Since(r.BootMedia.Claim.HeardAt.Time) < min(every, r.timeouts.Stall/4)) {
		return struct{}{}, nil
	}
	return struct{}{}, c.change(ctx, func(r *record) error {
		if images == nil || !r.mayInstall() || !r.claimedBy(in.BootID) {
			return errGone
		}
		if claim, size := r.BootMedia.Claim, images.disk.DiskSize; news(claim) {
			claim.Written, claim.HeardAt = min(max(in.Written, 0), size), *now()
			r.say("writing %s: %d%% of %d MiB", claim.Disk, claim.Written*100/size, size>>20)
		}
		return nil
	})
}

var reasonPattern = regexp.MustCompile(`^[A-Z][A-Za-z]{2,40}$`)

func (c *caller) end(ctx context.Context, in imaging.End) (leave imaging.Leave, err error) {
	if b := c.cached.BootMedia; b.Phase == v1alpha3.BootMediaDetaching {
		return leave, nil
	}
	err = c.change(ctx, func(r *record) error {
		switch b := r.BootMedia; {
		case b.Released:
			leave.Reboot, b.RebootRequestedAt = true, cmp.Or(b.RebootRequestedAt, now())
		case !r.mayInstall(): // The reconciler is about to clean up.
		case in.Reason != "":
			if images := c.job.heldImages(); images != nil && in.Reason == imaging.ReasonImageInvalid {
				// It was whole when it came, so this copy may have been damaged since.
				if err := images.disk.Discard(); err != nil {
					c.log.Warn("cannot drop an image from the cache", "image", images.disk.Ref, "error", err)
				}
			}
			if !reasonPattern.MatchString(string(in.Reason)) {
				in.Reason = imaging.ReasonInstallFailed
			}
			r.abort(fail(string(in.Reason), "%s", plain(in.Message)))
		case !r.claimedBy(in.BootID):
			return errGone
		default:
			b.ImageWritten = true
			r.set(v1alpha3.MachineOperationConditionBootImageWritten, true, v1alpha3.ReasonSucceeded, "the image is on "+b.Claim.Disk)
			r.enterPhase(v1alpha3.BootMediaDetaching, v1alpha3.OperationStageRestoringBoot)
			r.say("the image is written")
		}
		return nil
	})
	return leave, err
}

func (c *caller) firstBoot(_ http.ResponseWriter, req *http.Request) error {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return err
	}
	word, detail, _ := strings.Cut(string(body), "\n")
	detail = strings.ReplaceAll(plain(detail), c.keys.joinToken(c.job.uid).Secret, "…")
	if len(detail) > maxMessage/2 { // The last lines tell the most, after the first, which has cloud-init's error.
		detail = fleet.Clip(detail, maxMessage/6) + strings.ToValidUTF8(detail[len(detail)-maxMessage/3:], "")
	}
	if detail != "" {
		detail = ": " + detail
	}
	return c.change(req.Context(), func(r *record) error {
		const condition = v1alpha3.MachineOperationConditionCloudInitDone
		switch word = strings.TrimSpace(word); {
		case r.aborted():
			return errGone
		case !r.BootMedia.ImageWritten:
			return errNotReady
		case word == imaging.FirstBootDone:
			r.set(condition, true, v1alpha3.ReasonSucceeded, "the first boot is done"+detail)
		case word == imaging.FirstBootError:
			r.set(condition, false, v1alpha3.ReasonFailed, "the first boot had an error"+detail)
		default:
			r.set(condition, false, v1alpha3.ReasonRunning, "the first boot is under way"+detail)
		}
		return nil
	})
}

// plain makes a host's words safe to show on a terminal, on one line.
func plain(text string) string {
	text = strings.ReplaceAll(strings.TrimSpace(strings.ToValidUTF8(text, "")), "\n", "; ")
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
