package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/berth-project/berth/internal/cri"
	"github.com/berth-project/berth/internal/node"
)

// leastGrace is what the kubelet too gives a container whose pod asks for less.
const leastGrace = 2 * time.Second

// containerScope is the unit in which runc puts a container.
func containerScope(id string) string { return "cri-containerd-" + id + ".scope" }

// podGroup is pods that stop together.
type podGroup struct {
	*shutdown
	pods       []cri.Pod
	containers []cri.Container
	// unlisted stands for all containers, when containerd cannot say which there are.
	unlisted bool
}

// findPods restarts a containerd that does not answer, which its containers outlive.
func (s *shutdown) findPods(ctx context.Context) (workloads, ofNode podGroup) {
	// An abandoned step may still send, so there is room for both.
	found := make(chan podGroup, 2)
	list := func(ctx context.Context) error {
		// A connection to a hung containerd is of no use for its successor.
		runtime := cri.New(s.machine.Path(node.ContainerdSocket))
		pods, err := runtime.Pods(ctx)
		if err != nil {
			return err
		}
		containers, err := runtime.Containers(ctx)
		if err == nil {
			found <- podGroup{shutdown: s, pods: pods, containers: containers}
		}
		return err
	}
	if !s.step(ctx, "list the pods", answerLimit, list) {
		s.step(ctx, "restart containerd", 15*time.Second, func(ctx context.Context) error {
			if err := s.machine.ReviveUnit(ctx, node.ContainerdUnit); err != nil {
				return err
			}
			for {
				if err := list(ctx); err == nil || ctx.Err() != nil {
					return err
				}
				time.Sleep(100 * time.Millisecond)
			}
		})
	}
	select {
	case all := <-found:
		return all.split()
	default:
		return podGroup{shutdown: s, unlisted: true}, podGroup{shutdown: s}
	}
}

func (g podGroup) split() (workloads, ofNode podGroup) {
	workloads.shutdown, ofNode.shutdown = g.shutdown, g.shutdown
	groups := map[bool]*podGroup{false: &workloads, true: &ofNode}
	byID := map[string]cri.Pod{}
	for _, p := range g.pods {
		if byID[p.ID] = p; p.Ready {
			groups[p.OfNode].pods = append(groups[p.OfNode].pods, p)
		}
	}
	for _, c := range g.containers {
		p := byID[c.PodID]
		c.Name = p.Name + "/" + c.Name
		groups[p.OfNode].containers = append(groups[p.OfNode].containers, c)
	}
	return workloads, ofNode
}

// stopContainers returns the step that gives each container its pod's grace period, up to a limit.
func (g podGroup) stopContainers(limit time.Duration) func(context.Context) error {
	return func(ctx context.Context) error {
		if g.unlisted {
			tasks, err := cri.Tasks(g.machine.Path("/"))
			return errors.Join(err, atOnce(tasks, func(t cri.Task) error { return g.stopTask(ctx, t, min(limit, cri.DefaultGrace)) }))
		}
		return atOnce(g.containers, func(c cri.Container) error {
			if c.Grace > limit {
				slog.Info("node.shutdownGrace cuts a grace period short", "container", c.Name, "asked", c.Grace, "given", limit)
			}
			if err := g.stopContainer(ctx, c.ID, min(max(c.Grace, leastGrace), limit)); err != nil {
				return fmt.Errorf("%s: %w", c.Name, err)
			}
			return nil
		})
	}
}

func (g podGroup) stopContainer(ctx context.Context, id string, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, grace+killLimit)
	defer cancel()
	began := time.Now()
	err := g.runtime.StopContainer(ctx, id, grace)
	if left := grace - time.Since(began); err != nil && left > 0 {
		// containerd has failed, which must not cost the container the rest of its time.
		if task, readErr := cri.ReadTask(g.machine.Path("/"), id); readErr == nil {
			return errors.Join(err, g.stopTask(ctx, task, left))
		}
	}
	return err
}

// stopTask does without containerd. Stopping the scope instead would also signal all that the container starts in
// order to end cleanly.
func (g podGroup) stopTask(ctx context.Context, t cri.Task, grace time.Duration) error {
	scope := containerScope(t.ID)
	if err := runBounded(ctx, grace, func(ctx context.Context) error { return g.machine.Terminate(ctx, scope, t.PID) }); err != nil {
		return fmt.Errorf("%s: %w", scope, errors.Join(err, g.machine.KillUnits(ctx, scope)))
	}
	return nil
}

func (g podGroup) stopSandboxes(ctx context.Context) error {
	return atOnce(g.pods, func(p cri.Pod) error {
		if err := g.runtime.StopPod(ctx, p.ID); err != nil {
			return fmt.Errorf("%s: %w", p.Name, err)
		}
		return nil
	})
}

func atOnce[T any](items []T, do func(T) error) error {
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = do(item) })
	}
	wg.Wait()
	return errors.Join(errs...)
}
