package bench

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/operation"
	"github.com/berth-project/berth/test/lab"
)

// clusterWithSite needs no CNI's pod for a node to be Ready.
func clusterWithSite(t *testing.T, flags ...string) *lab.Cluster {
	c := lab.NewClusterWithoutCNI(t)
	must(t, c.Plugin(t, append([]string{"site", "create", "bench", "--node-cidr=" + lab.Network, "--pod-cidr=10.244.0.0/16"}, flags...)...).Err())
	return c
}

// joinTime takes a new host for each round.
func joinTime(t *testing.T, r report) {
	c := clusterWithSite(t)
	var h *lab.TestHost
	r.race(t, "join to Ready", 1.15, func() time.Duration {
		if h != nil {
			h.PowerOff()
		}
		h = lab.Host(t, lab.In(c))
		args := h.JoinArgs(c.Token(t))
		h.MustRun("sync")
		var joined lab.Result
		took := timed(func() { joined = h.Berth(args...) })
		t.Log(joined.Stderr)
		must(t, joined.Err())
		return took
	}, side{"a pull and a bare boot", func() time.Duration {
		c.Kubectl(t, "wait", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+h.Name(), "--for=condition=Ready", "--timeout=2m")
		h.MustRun("sh", "-ec", "systemctl stop "+hostpath.AgentUnit+" "+hostpath.MachineUnit+"; sync")
		pull := timed(func() {
			must(t, h.Berth("image", "pull", c.NodeImage, "--plain-http-registry", lab.Gateway+":5000", "--state-dir", "/var/lib/berth/bare").Err())
		})
		var began time.Time
		ready := awaitNewBoot(t, h, func() {
			began = time.Now()
			h.MustRun("systemctl", "start", "--no-block", hostpath.MachineUnit)
		})
		boot := ready.Sub(began)
		t.Logf("%s to pull, %s to boot", pull, boot)
		return pull + boot
	}})
}

// operationLatency counts from sending an operation until a watch shows that its agent has begun it.
func operationLatency(t *testing.T, r report) {
	h := lab.Host(t, lab.Pulled())
	h.Join()
	c := h.Cluster
	watcher := value(client.NewWithWatch(c.Config, client.Options{Scheme: c.Client.Scheme()}))(t)
	// It finds nothing to change.
	order := func(machine string) *v1alpha3.MachineOperation {
		return &v1alpha3.MachineOperation{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}, Spec: v1alpha3.MachineOperationSpec{
			MachineRef: machine, OperationKind: v1alpha3.OperationNodeRepave, Parameters: map[string]string{operation.ParamUpTo: string(v1alpha3.DisruptionLive)},
		}}
	}
	// Both sides find the cluster idle, and its processors' caches cold.
	const rest = time.Second
	r.race(t, "operation to its first step", 5, func() (took time.Duration) {
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		defer cancel()
		events := value(watcher.Watch(ctx, &v1alpha3.MachineOperationList{}, client.MatchingFields{"spec.machineRef": h.Name()}))(t)
		time.Sleep(rest)
		op, began := order(h.Name()), time.Now()
		must(t, c.Client.Create(ctx, op))
		for event := range events.ResultChan() {
			if seen, ok := event.Object.(*v1alpha3.MachineOperation); ok && seen.UID == op.UID {
				if took == 0 && seen.Status.Phase == v1alpha3.OperationPhaseInProgress {
					took = time.Since(began)
				}
				if took > 0 && seen.Status.IsTerminal() {
					return took
				}
			}
		}
		t.Fatal("the operation did not run")
		return 0
	}, side{"one write to the API server", func() time.Duration {
		time.Sleep(rest)
		return timed(func() { must(t, c.Client.Create(t.Context(), order("nobody"))) })
	}})
}

// heartbeats counts the renewals of an agent's Lease for a while.
func heartbeats(t *testing.T, c *lab.Cluster, machine string, span time.Duration) (n float64) {
	ctx, cancel := context.WithTimeout(t.Context(), span)
	defer cancel()
	watcher := value(client.NewWithWatch(c.Config, client.Options{Scheme: c.Client.Scheme()}))(t)
	events := value(watcher.Watch(ctx, &coordinationv1.LeaseList{}, client.InNamespace(clusterconfig.MachineNamespace),
		client.MatchingFields{"metadata.name": clusterconfig.HeartbeatPrefix + machine}))(t)
	for event := range events.ResultChan() {
		if event.Type == watch.Modified {
			n++
		}
	}
	if ctx.Err() == nil {
		t.Fatal("the watch on the heartbeat ended early")
	}
	return n
}

func idleAgent(t *testing.T, r report) {
	// The span holds a heartbeat.
	const settle, span = 75 * time.Second, 2 * time.Minute
	c := clusterWithSite(t)
	h := lab.Host(t, lab.In(c))
	c.Apply(t, fmt.Sprintf("{apiVersion: %s, kind: Machine, metadata: {name: %s}, spec: {agent: {localDNS: {enabled: true}}}}", v1alpha3.GroupVersion, h.Name()))
	h.Join()
	process := "/proc/" + strings.TrimSpace(h.MustRun("systemctl", "show", "--value", "--property=MainPID", hostpath.AgentUnit))
	number := func(script string) int64 {
		return value(strconv.ParseInt(strings.TrimSpace(h.MustRun("sh", "-c", script)), 10, 64))(t)
	}
	busy := func() int64 {
		return number(`awk '{ns += $1} END {printf "%.0f", ns}' ` + process + "/task/*/schedstat")
	}
	time.Sleep(settle)
	written, before := writes(t, c.ControlPlane), busy()
	beats := heartbeats(t, c, h.Name(), span)
	r.atMost("idle agent: share of a core", "", "", 100*float64(busy()-before)/float64(span), 0.1, "%")
	r.atMost("idle agent: resident", "", "", megabytes(number(`awk '/VmRSS/ {print $2}' `+process+"/status")<<10), 30, " MB")
	r.atMost("idle agent: writes a minute", "", "", (writes(t, c.ControlPlane)-written+beats)/span.Minutes(), 1, "")
	r.atMost("size of berth", "", "", megabytes(value(os.Stat(lab.Program(t, "berth")))(t).Size()), 26, " MB")
}
