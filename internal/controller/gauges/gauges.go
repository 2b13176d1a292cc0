// Package gauges tells Prometheus how the fleet stands, from the leader's cache at each scrape. No label names a
// Machine or a Site, and what hosts say of themselves is bounded, so the number of series does not grow with the fleet.
package gauges

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/vitals"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("berth_"+name, help, labels, nil)
}

var (
	machinesByPhase = describe("machines", "Machines, by phase and by the reason of their Ready condition.", "phase", "reason")
	troubled        = describe("machine_problems", "Machines on which a condition says that something is wrong.", "condition")
	versions        = describe("machine_versions", "Machines, by the version of their kubelet or agent.", "program", "version")
	open            = describe("operations", "Operations on one Machine that are not over.", "kind", "phase")
	rolloutState    = describe("rollout_state", "Is 1 for the state of each configuration's rollout.", "configuration", "state")
	rolloutMachines = describe("rollout_machines", "Where each configuration's Machines stand.", "configuration", "state")
	repairs         = describe("repairs", "Machines that are due for repair, by the reason of their Repairing condition.", "reason")
	waiting         = describe("join_requests", "Hosts that wait for approval.")
	tokenExpiry     = describe("earliest_token_expiry_timestamp_seconds", "When the first token runs out, among the agents that are heard from.")
	caExpiry        = describe("certificate_expiry_timestamp_seconds", "When Berth's CA, or your own certificate for the endpoint, runs out.", "certificate")
)

// mostVersions is how many versions of a program get a series of their own.
const mostVersions = 10

type collector struct {
	cache client.Reader
	trust func() (ca.Trust, error)
}

// Add runs this concern on the leader, so that a sum over the replicas counts each thing once.
func Add(mgr ctrl.Manager, trust func() (ca.Trust, error)) error {
	return mgr.Add(manager.RunnableFunc(func(context.Context) error { return metrics.Registry.Register(collector{mgr.GetClient(), trust}) }))
}

// Describe says nothing, which is how a collector whose series come and go is registered.
func (collector) Describe(chan<- *prometheus.Desc) {}

// page adds up the series of one scrape.
type page map[series]float64

type series struct {
	of            *prometheus.Desc
	first, second string
	labels        int
}

func (p page) add(of *prometheus.Desc, value float64, labels ...string) {
	padded := append(slices.Clone(labels), "", "")
	p[series{of, padded[0], padded[1], len(labels)}] += value
}

func (c collector) Collect(to chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	p := page{}
	if err := errors.Join(c.machines(ctx, p), c.work(ctx, p)); err != nil {
		to <- prometheus.NewInvalidMetric(machinesByPhase, err)
	}
	if trust, err := c.trust(); err == nil {
		p.add(caExpiry, float64(trust.NotAfter().Unix()), "ca")
		if trust.Own != nil {
			p.add(caExpiry, float64(trust.Own.NotAfter().Unix()), "own")
		}
	}
	for s, value := range p {
		to <- prometheus.MustNewConstMetric(s.of, prometheus.GaugeValue, value, []string{s.first, s.second}[:s.labels]...)
	}
}

func (c collector) machines(ctx context.Context, p page) error {
	var machines v1alpha3.MachineList
	var leases coordinationv1.LeaseList
	err := errors.Join(c.cache.List(ctx, &machines, client.UnsafeDisableDeepCopy), c.cache.List(ctx, &leases, client.UnsafeDisableDeepCopy))
	p.add(machinesByPhase, 0, string(v1alpha3.MachinePhaseReady), v1alpha3.ReasonNodeReady)
	kubelets, agents, heard := map[string]int{}, map[string]int{}, map[string]bool{}
	for i := range machines.Items {
		m := &machines.Items[i]
		p.add(machinesByPhase, 1, string(cmp.Or(m.Status.Phase, v1alpha3.MachinePhasePending)), vitals.ReadyReason(m))
		for _, problem := range vitals.Problems(m) {
			// A host that is meant to be away is expected to be silent.
			if vitals.ReadyReason(m) != v1alpha3.ReasonPoweredOff && !m.IsRevoked() {
				p.add(troubled, 1, problem.Type)
			}
		}
		if due := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionRepairing); due != nil {
			p.add(repairs, 1, due.Reason)
		}
		if a := m.Status.Agent; a != nil && !m.WasReset() {
			kubelets[a.KubernetesVersion]++
			agents[a.Version]++
			heard[clusterconfig.HeartbeatPrefix+m.Name] = !m.IsRevoked() && !vitals.AgentSilent(m)
		}
	}
	p.addVersions("kubelet", kubelets)
	p.addVersions("agent", agents)
	var ends []time.Time
	for i := range leases.Items {
		if at, err := time.Parse(time.RFC3339, leases.Items[i].Annotations[clusterconfig.TokenExpiresAnnotation]); err == nil && heard[leases.Items[i].Name] {
			ends = append(ends, at)
		}
	}
	if len(ends) > 0 {
		p.add(tokenExpiry, float64(slices.MinFunc(ends, time.Time.Compare).Unix()))
	}
	return err
}

func (p page) addVersions(program string, counts map[string]int) {
	delete(counts, "")
	commonFirst := func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) }
	for i, version := range slices.SortedFunc(maps.Keys(counts), commonFirst) {
		label := brief.Clip(version, 64)
		if i >= mostVersions {
			label = "other"
		}
		p.add(versions, float64(counts[version]), program, label)
	}
}

func (c collector) work(ctx context.Context, p page) error {
	var configurations v1alpha3.MachineConfigurationList
	var requests v1alpha3.JoinRequestList
	ops, err := fleet.AllOpenOperations(ctx, c.cache)
	err = errors.Join(err, c.cache.List(ctx, &configurations, client.UnsafeDisableDeepCopy), c.cache.List(ctx, &requests, client.UnsafeDisableDeepCopy))
	p.add(waiting, float64(len(slices.DeleteFunc(requests.Items, func(r v1alpha3.JoinRequest) bool { return r.Spec.Approved }))))
	for i := range ops {
		phase := v1alpha3.OperationPhasePending
		if ops[i].Status.Phase == v1alpha3.OperationPhaseInProgress {
			phase = v1alpha3.OperationPhaseInProgress
		}
		p.add(open, 1, string(ops[i].Spec.OperationKind), string(phase))
	}
	for i := range configurations.Items {
		name, status := configurations.Items[i].Name, configurations.Items[i].Status
		p.add(rolloutState, 1, name, cmp.Or(meta.FindStatusCondition(status.Conditions, v1alpha3.ConfigurationConditionRolledOut), &metav1.Condition{Reason: v1alpha3.RolloutWaiting}).Reason)
		n := cmp.Or(status.Machines, &v1alpha3.RolloutCounts{})
		for state, count := range map[string]int32{"Updated": n.Updated, "Updating": n.Updating, "Waiting": n.Waiting, "PassedOver": n.PassedOver, "Failed": n.Failed} {
			p.add(rolloutMachines, float64(count), name, state)
		}
	}
	return err
}
