package metal

import (
	"context"
	"net/http"
	"os"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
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
		r.say("writing %s (%s)", in.Disk, brief.Clip(plain(in.Description), 200))
		c.log.Info(r.Message, "operation", r.op.Name, "machine", r.MachineRef)
		return nil
	})
	return rendered, err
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

// mayInstall reports whether an installer may run now. Nothing else lets one be served, or write.
func (r *record) mayInstall() bool {
	b := r.BootMedia
	return b != nil && (b.Phase == v1alpha3.BootMediaBooting || b.Phase == v1alpha3.BootMediaInstalling) && !b.ImageWritten && !r.aborted()
}

// aborted reports whether a HostReplace is on its way out, or is about to be.
func (r *record) aborted() bool {
	return r.over() || r.op.DeletionTimestamp != nil || r.holds(v1alpha3.MachineOperationTargetConditionAborted)
}
