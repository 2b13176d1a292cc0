package agent

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/berth-project/berth/internal/agent/preload"
	"github.com/berth-project/berth/internal/node"
)

// bundleLimit bounds one load, during which the agent does nothing else.
const bundleLimit = 30 * time.Minute

// loadBundle gives the running machine's containerd the pod images of the committed spec's bundle, if it has one.
func (d *daemon) loadBundle(ctx context.Context) error {
	m := &d.machine
	spec := m.committed.Spec
	job := preload.Job{
		Bundle: spec.Bundle, Sandbox: spec.Sandbox(), Node: m.committed.Image,
		// The record shares the fate of the images that it speaks of.
		Record: onHost(d.state, "/var/lib/containerd/berth-bundle.json"),
	}
	// An agent on trial must answer promptly.
	if spec.Bundle == "" || d.trial != nil || !job.Due() {
		return nil
	}
	var running *realBoot
	listens := func() bool {
		if running, _ = m.running.(*realBoot); !m.alive() {
			return false
		}
		conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "unix", running.Path(node.ContainerdSocket))
		return err == nil && conn.Close() == nil
	}
	if m.bootstrapped() && !listens() {
		return nil // The machine's health is reported elsewhere, and the next pass comes back here.
	}
	if err := m.await(ctx, d.wake, startTimeout, listens); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bundleLimit)
	defer cancel()
	if err := job.Run(ctx, running.Machine); err != nil {
		return fmt.Errorf("loading the images of %s: %w", spec.Bundle, err)
	}
	return nil
}
