package metal

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/netboot"
	"github.com/berth-project/berth/internal/redfish"
)

// job is what is kept in memory for the operation that a Machine is at. A successor does without it.
type job struct {
	machine, operation string
	uid                types.UID
	replace            bool
	// reports bounds the writes that a host can cause.
	reports *rate.Limiter

	// These are the reconciler's alone.
	version string // of the operation, as last read or written
	// attentiveSince is when this controller was first able to serve the operation. No host is blamed for the time before.
	attentiveSince time.Time
	lookedAt       time.Time // when the BMC was last asked
	lastOrder      string    // to the power, by this controller; a predecessor may have saved one and never sent it
	login          *login
	session        *redfish.Session
	system         *redfish.System
	// boot is nil unless the installer is on offer, to the cards in links. Both are written under jobs.mu.
	boot  *netboot.Boot
	links []imaging.Link

	mu sync.Mutex
	// fetch is nil unless the images are held or on their way.
	fetch *fetch
	heard heard
}

// heard is what the network boot servers have seen of a host in one attempt.
type heard struct {
	discovered, loaderSent bool
	trouble                string
}

func (j *job) isFor(op v1alpha3.MachineOperation) bool { return op.UID == j.uid }

// hasSeenNewerThan reports whether the cache has yet to show this job's last write.
func (j *job) hasSeenNewerThan(op *v1alpha3.MachineOperation) bool {
	order, err := resourceversion.CompareResourceVersion(j.version, op.ResourceVersion)
	return err == nil && order > 0
}

// overdue reports whether a host has had this long since a moment, with this controller there to serve it.
func (j *job) overdue(elapsed, limit time.Duration) bool {
	return min(elapsed, time.Since(j.attentiveSince)) >= limit
}

func (j *job) hear(e netboot.Event, detail string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch e {
	case netboot.Discovered:
		j.heard.discovered = true
	case netboot.LoaderSent:
		j.heard.loaderSent = true
	case netboot.Trouble:
		j.heard.trouble = detail
	}
}

func (j *job) heardSoFar() heard {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.heard
}

// jobs holds the jobs by their Machines' names.
type jobs struct {
	mu  sync.RWMutex
	all map[string]*job
	// offers has each job's boot by its ID, which is looked up for every block that is served.
	offers map[string]netboot.Host
}

func (s *jobs) add(op *v1alpha3.MachineOperation) *job {
	j := &job{
		machine: op.Spec.MachineRef, operation: op.Name, uid: op.UID, replace: op.Spec.OperationKind == v1alpha3.OperationHostReplace,
		reports: rate.NewLimiter(2, 20), attentiveSince: time.Now(),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.all == nil {
		s.all, s.offers = map[string]*job{}, map[string]netboot.Host{}
	}
	s.all[j.machine] = j
	return j
}

func (s *jobs) of(machine string) *job {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.all[machine]
}

// offer replaces a job's offer. A nil boot withdraws it, which also cuts the transfers that are under way.
func (s *jobs) offer(j *job, boot *netboot.Boot, links []imaging.Link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j.boot != nil {
		delete(s.offers, j.boot.ID)
	}
	if j.boot, j.links = boot, links; boot == nil {
		return
	}
	s.offers[boot.ID] = netboot.Host{Name: j.machine, Boot: boot}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.heard = heard{}
}

func (s *jobs) offersTo(mac string) (found []netboot.Host) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, j := range s.all {
		if slices.ContainsFunc(j.links, func(l imaging.Link) bool { return l.MAC == mac }) {
			found = append(found, s.offers[j.boot.ID])
		}
	}
	return found
}

// dismiss lets go of all that a job holds. A token that it fails to delete goes with the operation that owns it.
func (s *site) dismiss(ctx context.Context, j *job) {
	s.jobs.mu.Lock()
	delete(s.jobs.all, j.machine)
	s.jobs.mu.Unlock()
	s.jobs.offer(j, nil, nil)
	j.dropImages()
	s.logOut(j)
	if j.replace {
		if err := s.withdrawToken(ctx, j.uid); err != nil {
			s.log.Warn("cannot delete a join token", "operation", j.operation, "error", err)
		}
	}
}
