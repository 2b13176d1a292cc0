package podnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/cidr"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/network"
)

// lookEvery is the least time between two looks for drift that nothing has announced.
const lookEvery = 10 * time.Second

// Wish is what the host knows of the network that it should have. What it does not know changes nothing.
type Wish struct {
	Node    string
	Address netip.Addr
	// ConfigDir is the machine's folder of CNI configurations, by its path on the host.
	ConfigDir string
	// Machine is nil while the cluster has not been heard from.
	Machine *v1alpha3.Machine
	// Slices is nil while they are not known. They are never changed, only replaced.
	Slices *[]v1alpha3.SiteNodeSliceSpec
}

// Report is what the Machine's status is to say.
type Report struct {
	Network *v1alpha3.NodeNetwork
	// Ready and Reachable have no Type where there is nothing to say.
	Ready, Reachable metav1.Condition
}

// Keeper keeps a host's pod network as it should be. One goroutine may use it.
type Keeper struct {
	state   hostpath.State
	changed func()

	stored *stored
	plan   *plan
	// applied is the plan that was last put in the kernel, and saved is the one on the disk.
	applied, saved *plan
	// unlisted says that the slices are known, and lack the node.
	unlisted  bool
	lingering lingering
	prober    prober

	seen     seen
	lookedAt time.Time
	// due says that a route was deleted, or a node has lingered long enough.
	due        atomic.Bool
	stopWatch  chan struct{}
	watchEnded <-chan struct{}
	report     Report
}

// seen is the part of a Wish whose change calls for work at once.
type seen struct {
	address netip.Addr
	slices  *[]v1alpha3.SiteNodeSliceSpec
	role    role
}

// role is what the cluster says of Berth's part on this node.
type role int

const (
	unheard role = iota
	noSite
	unmanaged
	managed
	// dispossessed is managed, but the ranges of the stored network are no longer the node's.
	dispossessed
)

func (k *Keeper) roleIn(m *v1alpha3.Machine) role {
	switch {
	case m == nil:
		return unheard
	case m.Status.Site == nil:
		return noSite
	case !m.Status.Site.PodNetwork:
		return unmanaged
	case k.unlisted && k.plan != nil && !slices.Equal(m.Status.Site.PodCIDRs, cidr.Texts(k.plan.self.ranges)):
		return dispossessed
	}
	return managed
}

// NewKeeper reads the stored network, if there is one. It calls changed, from any goroutine, when Keep has work to do.
func NewKeeper(state hostpath.State, changed func()) (*Keeper, error) {
	k := &Keeper{state: state, changed: changed, prober: prober{changed: changed}}
	var err error
	// The controller publishes all of it again.
	if k.stored, err = storedFile(state).Load(); errors.Is(err, durable.ErrDamaged) {
		err = nil
	}
	if k.stored != nil {
		k.plan = makePlan(k.stored.Node, k.stored.Slices)
		k.saved = k.plan
	}
	return k, err
}

// Stop ends the probes and the watch for drift. The network stays.
func (k *Keeper) Stop() {
	_ = k.prober.aim(probeSettings{}) // It opens nothing.
	if k.stopWatch != nil {
		close(k.stopWatch)
		k.stopWatch, k.watchEnded = nil, nil
	}
}

func (k *Keeper) wake() {
	k.due.Store(true)
	k.changed()
}

// Keep does what is due, and is cheap when nothing is.
func (k *Keeper) Keep(ctx context.Context, w Wish) Report {
	now := seen{w.Address, w.Slices, k.roleIn(w.Machine)}
	if k.due.Swap(false) || now != k.seen || time.Since(k.lookedAt) >= lookEvery {
		if now.slices != k.seen.slices || len(k.lingering) > 0 || k.plan == nil {
			k.adopt(w)
			now.role = k.roleIn(w.Machine)
		}
		k.seen, k.lookedAt = now, time.Now()
		k.report.Ready = k.look(ctx, w, now.role)
	}
	k.report.Reachable = k.reachable(w.Machine)
	return k.report
}

// adopt takes the published nodes, if this one is among them.
func (k *Keeper) adopt(w Wish) {
	if k.unlisted = w.Slices != nil && !lists(*w.Slices, w.Node); w.Slices == nil || k.unlisted {
		k.lingering = nil
		return
	}
	next := &stored{Node: w.Node, Slices: *w.Slices}
	if k.stored != nil {
		if next.Slices = k.lingering.keep(k.stored.Slices, next.Slices, time.Now()); len(k.lingering) > 0 {
			time.AfterFunc(lingerFor, k.wake)
		}
	}
	if !reflect.DeepEqual(next, k.stored) {
		k.stored, k.plan = next, makePlan(next.Node, next.Slices)
	}
}

func ready(status metav1.ConditionStatus, reason, format string, args ...any) metav1.Condition {
	return metav1.Condition{Type: v1alpha3.MachineConditionPodNetworkReady, Status: status, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// The reasons of PodNetworkReady.
const (
	reasonReady       = "Ready"
	reasonNoSite      = "NoSite"
	reasonUnavailable = "ProtocolUnavailable"
	reasonFailed      = "PodNetworkFailed"
	reasonRangeLost   = "RangeLost"
)

func (k *Keeper) look(ctx context.Context, w Wish, r role) metav1.Condition {
	if k.plan == nil && r != managed {
		k.report.Network = nil
		return metav1.Condition{}
	}
	other := otherCNI(w.ConfigDir)
	err := k.describeSelf(w.Address)
	if k.plan != nil {
		err = errors.Join(err, locked(ctx, func() error {
			return k.converge(ctx, filepath.Join(w.ConfigDir, configName), other == "" && r != unmanaged && r != dispossessed)
		}))
	}
	switch {
	case errors.Is(err, errUnavailable):
		return ready(metav1.ConditionFalse, reasonUnavailable, "%v", err)
	case err != nil:
		return ready(metav1.ConditionFalse, reasonFailed, "%v", err)
	case other != "":
		if k.plan == nil {
			k.report.Network = nil // The controller then takes the node out.
		}
		return ready(metav1.ConditionFalse, v1alpha3.ReasonOtherCNI, "Berth writes no CNI configuration, because the node has %s; "+
			"set manageCniPlugin to false in the Site, or remove that file", other)
	case r == unmanaged && k.plan == nil:
		k.report.Network = nil
		return metav1.Condition{}
	case r == unmanaged:
		return ready(metav1.ConditionFalse, v1alpha3.ReasonOtherCNI, "the Site leaves the pod network to another CNI; Berth's stays until its last pod here has gone")
	case k.plan == nil:
		return ready(metav1.ConditionUnknown, v1alpha3.ReasonWaiting, "the controller has not published the node yet; see the condition SiteJoined")
	case r == dispossessed:
		return ready(metav1.ConditionFalse, reasonRangeLost, "its pods have addresses from %s, which is no longer the node's, and no new pod gets one; "+
			"see the condition SiteJoined", k.plan.self.ranges[0])
	case r == noSite:
		return ready(metav1.ConditionFalse, reasonNoSite, "the node is in no Site any more, and keeps the pod network that it had in %s", k.plan.self.site)
	}
	return ready(metav1.ConditionTrue, reasonReady, "pods get addresses from %s, with an MTU of %d", strings.Join(cidr.Texts(k.plan.self.ranges), " and "), k.plan.podMTU)
}

// describeSelf keeps the last description while the host lacks its address, so that a link that is down for a moment
// changes nothing on other nodes.
func (k *Keeper) describeSelf(address netip.Addr) error {
	up, absent := findUplink(address)
	if absent != nil {
		return nil //nolint:nilerr // Applying a plan reports it.
	}
	key, err := ownKey(k.state)
	if err != nil {
		return err
	}
	k.report.Network = &v1alpha3.NodeNetwork{Address: up.address.String(), MTU: int32(up.mtu), WireGuardKey: key.PublicKey().String()}
	if up.linkLocal.IsValid() {
		k.report.Network.LinkLocal = up.linkLocal.String()
	}
	return nil
}

// converge applies the plan. If Berth is not to be the CNI, it gives new pods up at once, and the rest with its last pod.
func (k *Keeper) converge(ctx context.Context, configFile string, serve bool) (err error) {
	p := k.plan
	if !serve {
		if err := durable.Remove(configFile); err != nil {
			return err
		}
		if !p.hasPods() {
			return k.retire(ctx)
		}
	}
	// A full disk must not keep a new node's path from being made.
	if k.saved != p {
		if err = storedFile(k.state).Save(k.stored); err == nil {
			k.saved = p
		}
	}
	failure := p.apply(k.state, k.applied != p)
	if failure == nil {
		k.applied = p
	}
	err = errors.Join(failure, err, k.watch(), k.prober.aim(p.probes()))
	if !serve {
		return err
	}
	// Pods on one node are of use even if a path to another is missing.
	text, failure := p.cniConfig()
	if failure == nil {
		failure = durable.WriteFile(configFile, text, 0o644)
	}
	return errors.Join(err, failure)
}

func (k *Keeper) retire(ctx context.Context) error {
	k.Stop()
	if k.saved != nil || k.applied != nil {
		if err := errors.Join(remove(ctx), durable.Remove(k.state.Network())); err != nil {
			return err
		}
	}
	k.stored, k.plan, k.applied, k.saved = nil, nil, nil, nil
	return nil
}

func (k *Keeper) watch() (err error) {
	select {
	case <-k.watchEnded:
		close(k.stopWatch)
	default:
		if k.watchEnded != nil {
			return nil
		}
	}
	k.stopWatch = make(chan struct{})
	k.watchEnded, err = network.WatchRoutes(k.stopWatch, k.wake)
	return err
}

func (k *Keeper) reachable(m *v1alpha3.Machine) metav1.Condition {
	if k.plan == nil {
		return metav1.Condition{}
	}
	c := metav1.Condition{Type: v1alpha3.MachineConditionPeersReachable, Status: metav1.ConditionTrue, Reason: "Reachable", Message: "every node that this one probes answers"}
	switch silent, sure := k.prober.silent(); {
	case k.plan.self.settings.ProbeMilliseconds == 0:
		c.Status, c.Reason, c.Message = metav1.ConditionUnknown, "NotProbed", "the Site has turned the probes off"
	case len(silent) > 0:
		c.Status, c.Reason, c.Message = metav1.ConditionFalse, "PeersSilent", "no answer from "+brief.Some(silent)
	case !sure:
		// A new agent or a new peer is no news yet.
		c.Status, c.Reason, c.Message = metav1.ConditionUnknown, "Probing", "not every node has answered yet"
		if m != nil {
			c = *cmp.Or(meta.FindStatusCondition(m.Status.Conditions, c.Type), &c)
		}
	}
	return c
}
