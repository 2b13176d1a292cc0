package metal

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/imaging"
)

func (r *record) claimedBy(bootID string) bool {
	return r.BootMedia.Claim != nil && r.BootMedia.Claim.InstallerBootID == bootID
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
			if images := c.job.heldImages(); images != nil && in.Reason == imaging.ReasonImageUnusable {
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
	detail = strings.NewReplacer(c.keys.joinToken(c.job.uid).Secret, "…", c.secret, "…").Replace(plain(detail))
	const head, tail = 500, 1000 // The last lines tell the most, after the first, which has cloud-init's error.
	if len(detail) > head+tail {
		detail = brief.Clip(detail, head) + strings.ToValidUTF8(detail[len(detail)-tail:], "")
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
