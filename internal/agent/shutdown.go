package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	sddaemon "github.com/coreos/go-systemd/v22/daemon"

	"github.com/berth-project/berth/internal/cri"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/nspawn"
)

const (
	kubeletDir = "/var/lib/kubelet"
	// answerLimit is how long a service that is well may take over a simple request.
	answerLimit = 5 * time.Second
	// killLimit is how long a container may take to end once it is killed.
	killLimit = 10 * time.Second
	// nodePodsGrace is what the node's own pods still get when the workloads have used up the cap.
	nodePodsGrace = 15 * time.Second
)

// StopMachine is the ExecStop of the machine's unit: it ends the pods gracefully, and then the machine. It needs
// neither the daemon nor the API server, and writes nothing to disk. A step that fails is logged, and the next one runs.
func StopMachine(ctx context.Context, stateDir string) error {
	findCtx, cancel := context.WithTimeout(ctx, 2*answerLimit)
	defer cancel()
	running, err := nspawn.Find(findCtx, hostpath.MachineUnit)
	if errors.Is(err, nspawn.ErrNotRunning) {
		slog.Info("the machine has already ended")
		return nil
	}
	if err != nil {
		return err
	}
	var live node.Live
	if c, err := commitFile(hostpath.State(stateDir)).Load(); err != nil {
		slog.Warn("using the default of node.shutdownGrace", "err", err)
	} else if c != nil {
		live = c.Spec.Live
	}
	s := &shutdown{machine: running, runtime: cri.New(running.Path(node.ContainerdSocket)), grace: live.ShutdownGrace()}
	s.run(ctx)
	return nil
}

// shutdown is one stop of the machine.
type shutdown struct {
	machine *nspawn.Machine
	runtime *cri.Client
	// grace is the cap on the pods' grace periods.
	grace time.Duration
}

func (s *shutdown) run(ctx context.Context) {
	if !s.step(ctx, "stop the kubelet", answerLimit, s.stopKubelet) {
		s.step(ctx, "kill the kubelet", answerLimit, s.killKubelet)
	}

	// The node's own pods go last, since unmounting and the CNI's clean-up may need them.
	workloads, ofNode := s.findPods(ctx)
	began := time.Now()
	s.step(ctx, "stop the workloads", s.grace+killLimit, workloads.stopContainers(s.grace))
	left := max(s.grace-time.Since(began), min(s.grace, nodePodsGrace)).Round(time.Second)
	s.step(ctx, "unmount the volumes", 45*time.Second, s.unmountVolumes)
	s.step(ctx, "stop the workloads' sandboxes", 20*time.Second, workloads.stopSandboxes)
	s.step(ctx, "stop the node's pods", left+killLimit, ofNode.stopContainers(left))
	s.step(ctx, "stop the node's sandboxes", 10*time.Second, ofNode.stopSandboxes)

	s.step(ctx, "kill leftover containers", answerLimit, s.killContainers)
	if !s.step(ctx, "power off", 10*time.Second, s.machine.PowerOff) {
		s.step(ctx, "kill the machine", answerLimit, s.machine.Kill)
	}
}

// step reports whether do succeeded. Once the machine is gone there is nothing left to do, or to fail.
func (s *shutdown) step(ctx context.Context, name string, limit time.Duration, do func(context.Context) error) bool {
	if !s.machine.Alive() {
		return true
	}
	// Asking for time step by step lets the unit keep a short timeout, which also bounds systemd's own waits.
	_, _ = sddaemon.SdNotify(false, fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", (limit+2*answerLimit).Microseconds()))
	slog.Info("stopping the machine", "step", name, "limit", limit)
	err := runBounded(ctx, limit, do)
	if err != nil {
		slog.Warn("a step of the stop failed; going on", "step", name, "err", err)
	}
	return err == nil
}

// runBounded returns soon after the limit even if do never does.
func runBounded(ctx context.Context, limit time.Duration, do func(context.Context) error) error {
	late := fmt.Errorf("gave up after %s", limit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, late)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- do(ctx) }()
	select {
	case err := <-done:
		if err != nil && errors.Is(context.Cause(ctx), late) && !errors.Is(err, late) {
			return fmt.Errorf("%w: %w", late, err)
		}
		return err
	// The extra moment lets do say what it was waiting for.
	case <-time.After(limit + 250*time.Millisecond):
		return late
	}
}

func (s *shutdown) stopKubelet(ctx context.Context) error {
	return s.machine.StopUnit(ctx, node.KubeletUnit)
}

func (s *shutdown) killKubelet(ctx context.Context) error {
	return s.machine.KillUnits(ctx, node.KubeletUnit)
}

func (s *shutdown) unmountVolumes(ctx context.Context) error {
	return s.machine.RunSelf(ctx, "machine", "unmount")
}

// UnmountVolumes is the part of StopMachine that runs inside the machine, in a process that can be abandoned.
func UnmountVolumes() error { return nspawn.UnmountBelow(kubeletDir) }

// killContainers spares the machine's systemd a wait for containers that have had their time.
func (s *shutdown) killContainers(ctx context.Context) error {
	return s.machine.KillUnits(ctx, containerScope("*"))
}
