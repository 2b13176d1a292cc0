package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/status"
)

// registerTimeout bounds the wait for a kubelet that runs but makes no Node.
const registerTimeout = 3 * time.Minute

// join is one attempt to take the host from wherever it stands to a registered Node. It keeps no record of its own:
// each step finds on the host whether its work is done. Until the node has served, every attempt starts from the
// present settings, so that correcting them is all it takes.
type join struct {
	*daemon
	configuration configuration
	spec          node.Spec
	serverVersion string
	image         image.Image
	contents      platform.Contents
	// certificate waits for the request that runs beside the pull.
	certificate func() error
	// next is nil if the committed slot is already the right one.
	next *commit
}

func (d *daemon) join(ctx context.Context) {
	j := &join{daemon: d, certificate: func() error { return nil }}
	d.board.update(func(h *status.Host) { h.Steps = nil })
	d.try(ctx, j.steps())
	if d.attempt.problem != nil {
		d.report()
	} else {
		d.drift = drift{}
	}
	_ = j.certificate() // After a failed pull, the next attempt finds the certificate or asks again.
}

func (j *join) steps() []step {
	return []step{
		{"enrol", "Prove the host's identity", reasonEnrolmentFailed, j.enrol},
		{"resolve", "Read the node's settings", reasonAPIError, j.readSettings},
		{"pull", "Pull the node image", reasonImagePullFailed, j.pull},
		{"download", "Download what the image lacks", reasonDownloadFailed, j.download},
		{"certify", "Get the kubelet's certificate", reasonCertificateNotIssued, func(context.Context) error { return j.certificate() }},
		{"stage", "Build and check the slot", reasonStagingFailed, j.fillSlot},
		{"commit", "Commit it", reasonStagingFailed, j.commit},
		{"start", "Start the machine", reasonMachineFailed, j.start},
		{"bundle", "", reasonImagePullFailed, j.loadBundle},
		{"register", "Wait for the kubelet to register", reasonNotRegistered, j.awaitNode},
	}
}

func (j *join) enrol(ctx context.Context) error {
	// The API server's address comes from the controller, and may have been corrected there.
	if p := j.attempt.problem; p != nil && p.Reason == reasonAPIServerUnreachable {
		_ = j.link.Renew(ctx) // If it fails, the old credential still stands, and the link reports why.
	}
	if err := j.link.Connect(ctx); err != nil {
		return err
	}
	c := j.link.Credential()
	j.board.detail(fmt.Sprintf("%s %.19s…", c.KeyType, c.KeyHash))
	return nil
}

func (j *join) readSettings(ctx context.Context) error {
	m, err := j.awaitAssignment(ctx)
	if err != nil {
		return err
	}
	if j.configuration, j.spec, err = j.wanted(ctx, m); err != nil {
		return err
	}
	j.board.detail(j.configuration.Ref.VersionName)
	j.serverVersion, err = j.link.ServerVersion(ctx)
	return err
}

func (j *join) pull(ctx context.Context) (err error) {
	j.certificate = sync.OnceValue(func() error { return j.ensureCertificate(ctx, j.spec.Name) })
	go j.certificate() //nolint:errcheck // A later step takes the result.

	j.image, err = j.host.Pull(ctx, j.order())
	j.spec.ImageDigest = j.image.Digest
	return err
}

func (j *join) order() platform.Order {
	return platform.Order{Spec: j.spec, APIServer: j.serverVersion, Show: j.board.detail}
}

// staged is true if the committed slot is of this image and these settings. It then keeps the versions that it was
// made with, whatever the API server's or this agent's defaults have become.
func (j *join) staged() bool {
	now := j.machine.committed
	return now != nil && disruption(now.diff(j.spec)) != v1alpha3.DisruptionRepave && !now.Spec.NeedsKubelet(j.spec, now.KubernetesVersion)
}

func (j *join) download(ctx context.Context) (err error) {
	if j.staged() {
		return nil
	}
	j.contents, err = j.host.Complete(ctx, j.order(), j.image)
	return err
}

func (j *join) fillSlot(ctx context.Context) error {
	if j.staged() {
		return nil
	}
	j.next = &commit{Slot: idleSlot(j.machine.committed), Spec: j.spec, Configuration: j.configuration}
	if err := j.stage(ctx, j.next, j.contents); err != nil {
		return err
	}
	j.board.detail("kubelet " + j.next.KubernetesVersion)
	return nil
}

func (j *join) commit(ctx context.Context) error {
	if err := j.host.Unit.Install(ctx); err != nil {
		return err
	}
	if j.next == nil {
		return j.machine.save(j.machine.committed.inPlace(j.configuration, j.spec))
	}
	// Stopping first keeps the running slot the committed one, wherever this is interrupted.
	if err := j.machine.stop(ctx); err != nil {
		return err
	}
	return j.machine.save(*j.next)
}

func (j *join) start(ctx context.Context) error {
	j.machine.keep(ctx)
	return j.machine.await(ctx, j.wake, 5*time.Minute, j.machine.alive)
}

func (j *join) awaitNode(ctx context.Context) error {
	j.board.detail("node/" + j.spec.Name)
	return j.machine.await(ctx, j.wake, registerTimeout, j.machine.bootstrapped)
}
