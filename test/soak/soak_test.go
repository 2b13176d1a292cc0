// Package soak disturbs three real hosts at random for a long time, and checks that nothing is lost and nothing grows.
package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/vitals"
	"github.com/berth-project/berth/test/lab"
)

var (
	length = flag.Duration("soak", 20*time.Minute, "for how long to disturb the hosts")
	seed   = flag.Uint64("seed", 1, "picks the disturbances; their timing still differs from run to run")
)

func TestMain(m *testing.M) {
	lab.Patience = 10 * time.Minute
	lab.Main(m)
}

const configuration = `{apiVersion: %s, kind: MachineConfiguration, metadata: {name: soak}, spec: {machineSelector: {}, revisionHistoryLimit: 3,
	updateStrategy: {type: RollingUpdate, settleSeconds: 3, healthTimeoutSeconds: 120, drainTimeoutSeconds: 60},
	template: {kubernetes: {kubelet: {maxPods: %d}}, agent: {image: %q}}}}`

type soak struct {
	*lab.Cluster
	t      *testing.T
	random *rand.Rand
	hosts  []*lab.TestHost
	// images counts those that were pushed. image and maxPods are what is wanted.
	images, maxPods int
	image           string
	// written holds, by host, the last record that its workload has confirmed.
	written map[string]int
}

func TestSoak(t *testing.T) {
	lab.Long(t)
	c := lab.NewCluster(t, lab.Kubernetes)
	s := &soak{Cluster: c, t: t, random: rand.New(rand.NewPCG(*seed, 0)), maxPods: 100, written: map[string]int{}}
	s.newImage()
	for range 3 {
		h := lab.Host(t, lab.In(c), lab.StateDisk(2<<30))
		h.Join()
		s.hosts = append(s.hosts, h)
	}
	c.Apply(t, strings.ReplaceAll(workload, "BUSYBOX", c.Busybox))
	// With a second version, both slots are in use, as they are from then on.
	s.newImage()
	before := s.settle()

	for began, round := time.Now(), 1; time.Since(began) < *length; round++ {
		d, h := disturbances[s.random.IntN(len(disturbances))], s.hosts[s.random.IntN(len(s.hosts))]
		lasts, rest := s.someSeconds(40), s.someSeconds(20)
		t.Logf("%4.0f s: %d, %s (%s)", time.Since(began).Seconds(), round, d.name, h.Name())
		s.noteRecords()
		d.run(s, h, lasts)
		time.Sleep(rest)
	}

	t.Log("The disturbances are over, and one more version is to reach all.")
	s.newImage()
	after := s.settle()
	s.checkOperations()
	for i, h := range s.hosts {
		s.checkRecords(h)
		after[i].compare(t, h.Name(), before[i])
	}
	s.checkQuiet()
}

func (s *soak) someSeconds(most int) time.Duration {
	return time.Duration(s.random.IntN(most*1000)) * time.Millisecond
}

func (s *soak) apply() {
	s.Apply(s.t, fmt.Sprintf(configuration, v1alpha3.GroupVersion, s.maxPods, s.image))
}

// newImage has a layer of its own, large enough to show if old ones are never removed.
func (s *soak) newImage(more ...lab.File) {
	s.images++
	own := lab.File{Path: "/usr/share/soak", Content: strings.Repeat(fmt.Sprintf("%07d\n", s.images), 4<<20)}
	s.image = s.PushNodeImage(s.t, fmt.Sprint("soak-", s.images), append(more, own)...).Ref
	s.apply()
}

// settle waits until all are well on the wanted version, and then measures them. It resumes a rollout that a
// disturbance has halted, as an operator would, and mends nothing else.
func (s *soak) settle() (all []usage) {
	lab.Await(s.t, "all to be Ready on the wanted version", func() error {
		rollout := s.Plugin(s.t, "rollout", "status", "soak", "--timeout=20s")
		if strings.Contains(rollout.Stderr, "is halted") {
			s.t.Logf("resuming after: %s", rollout.Stdout)
			s.Plugin(s.t, "rollout", "resume", "soak")
		}
		if rollout.Code != 0 {
			return rollout.Err()
		}
		for _, h := range s.hosts {
			m, n := h.Machine(), h.Node()
			if m.Status.Phase != v1alpha3.MachinePhaseReady || m.Status.Agent.Image != s.image || len(vitals.Problems(m)) > 0 ||
				!meta.IsStatusConditionFalse(m.Status.Conditions, v1alpha3.MachineConditionRepavePending) ||
				n.Spec.Unschedulable || n.Status.Capacity.Pods().Value() != int64(s.maxPods) {
				return fmt.Errorf("%s\n%+v", s.Plugin(s.t, "status", h.Name()).Stdout, n.Spec)
			}
		}
		if open := s.openOperations(); open != nil {
			return fmt.Errorf("these operations are not over: %v", open)
		}
		var pods corev1.PodList
		if err := s.Client.List(s.t.Context(), &pods); err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if pod.Status.Phase != corev1.PodRunning || len(pod.Status.ContainerStatuses) == 0 || !pod.Status.ContainerStatuses[0].Ready {
				return fmt.Errorf("pod %s on %s is not Ready: %+v", pod.Name, pod.Spec.NodeName, pod.Status)
			}
		}
		return nil
	})
	// An idle agent hands memory back once a minute, and the kubelet collects dead containers as often.
	time.Sleep(80 * time.Second)
	for _, h := range s.hosts {
		all = append(all, measure(s.t, h))
	}
	return all
}

func (s *soak) operations() []v1alpha3.MachineOperation {
	var list v1alpha3.MachineOperationList
	if err := s.Client.List(s.t.Context(), &list); err != nil {
		s.t.Fatal(err)
	}
	return list.Items
}

func (s *soak) openOperations() (open []string) {
	for _, op := range s.operations() {
		if !op.Status.IsTerminal() {
			open = append(open, op.Name+": "+op.Status.Message)
		}
	}
	return open
}

func (s *soak) checkOperations() {
	ends := map[string]int{}
	for _, op := range s.operations() {
		end := meta.FindStatusCondition(op.Status.Conditions, v1alpha3.MachineOperationConditionCompleted)
		if !op.Status.IsTerminal() || end == nil {
			s.t.Errorf("%s is not over: %s", op.Name, op.Status.Message)
			continue
		}
		if ends[fmt.Sprint(op.Spec.OperationKind, " ", end.Reason)]++; end.Reason != v1alpha3.ReasonSucceeded {
			s.t.Logf("%s ended with %s: %s", op.Name, end.Reason, op.Status.Message)
		}
	}
	s.t.Logf("operations: %v", ends)
}

// checkQuiet looks at the end of the wait in settle, in which nothing has happened.
func (s *soak) checkQuiet() {
	for _, h := range s.hosts {
		if said := h.MustRun("journalctl", "--quiet", "--unit=berth-agent", "--since=-45s"); said != "" {
			s.t.Errorf("the idle agent of %s logs:\n%s", h.Name(), said)
		}
	}
}
