package api_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

// side is where the controller stands with a call to a BMC.
type side string

const (
	before side = "before" // the call has not arrived
	after  side = "after"  // it is carried out, and the answer has not come back
	beyond side = "beyond" // it is answered, and the next call has not arrived
)

// holdRequest holds one side of the first request that reads, as a string, like call. Released, the request goes on.
func (s *server) holdRequest(at side, call string) *hold { return s.interrupt(at, call, true) }

// interrupt is holdRequest, but a request that was held before it arrived is lost unless it is to go on.
func (s *server) interrupt(at side, call string, goOn bool) *hold {
	h := newHold()
	var seen, spent atomic.Bool
	s.bmc.Intercept(func(req bmcsim.Request, serve func()) {
		due := strings.HasPrefix(req.String(), call)
		if at == beyond {
			due = seen.Swap(due)
		}
		if !due || spent.Swap(true) {
			serve()
			return
		}
		if at == after {
			serve()
		}
		if h.wait(s.t.Context()); at != after && goOn {
			serve()
		}
	})
	return h
}

// resets lists the types of the resets that reached the BMC, whatever it made of them.
func (s *server) resets() (types []string) {
	for _, req := range s.bmc.Requests(bmcsim.Reset) {
		if req.Status != 0 {
			types = append(types, req.Detail)
		}
	}
	return types
}

// casualty is an operation that loses its controller at one point.
type casualty struct {
	*server
	kind  v1alpha3.OperationKind
	point string
	hold  *hold
	op    *v1alpha3.MachineOperation
	// wantResets are all that may reach the BMC, before and after.
	wantResets []string
	// wantFailure is the reason, if the operation would fail in any case.
	wantFailure string
}

func (c *casualty) String() string { return fmt.Sprint("the ", c.kind, " that is killed ", c.point) }

// casualties gives a server of its own to each side of each call to a BMC, and to each moment of an installation.
func (r *rack) casualties(t *testing.T, site string) (all []*casualty) {
	add := func(kind v1alpha3.OperationKind, point string, resets []string, disks ...int) *casualty {
		// A BMC that keeps its one-time override makes the controller clear that too.
		bmc := bmcsim.Options{On: kind != powerOn, Faults: bmcsim.Faults{OnceSticks: true}}
		all = append(all, &casualty{server: r.newServer(t, serverSpec{site: site, bmc: bmc, disks: disks}), kind: kind, point: point, wantResets: resets})
		return all[len(all)-1]
	}
	offAndOn := []string{"GracefulShutdown", "On"}
	for _, flow := range []struct {
		kind          v1alpha3.OperationKind
		calls, resets []string
	}{
		{powerOn, []string{"Reset On"}, []string{"On"}},
		{powerOff, []string{"Reset GracefulShutdown"}, []string{"GracefulShutdown"}},
		{hardReboot, []string{"Login", "Reset ForceOff", "Reset On", "Logout"}, []string{"ForceOff", "On"}},
		{replace, []string{"Login", "Reset GracefulShutdown", "Insert", "SetBoot Cd/Once", "Reset On", "Eject", "SetBoot None/Disabled", "Logout"}, offAndOn},
	} {
		for _, call := range flow.calls {
			for _, at := range []side{before, after, beyond} {
				if at != beyond || call != "Logout" {
					c := add(flow.kind, fmt.Sprint(at, " ", call), flow.resets)
					c.hold = c.interrupt(at, call, false)
				}
			}
		}
	}
	for _, at := range []moment{inFirmware, whenWriting, atFirstBoot, whenJoining, whenJoined} {
		c := add(replace, "with its host "+string(at), offAndOn)
		c.hold = c.holdAt(at)
	}
	for _, at := range []side{before, after, beyond} {
		c := add(replace, fmt.Sprint(at, " the Eject that follows a failure"), offAndOn, 2)
		c.hold, c.wantFailure = c.interrupt(at, "Eject", false), "DiskTooSmall"
	}
	return all
}

// killedControllerResumes holds many operations, each at another point, and kills their controller once.
func (r *rack) killedControllerResumes(t *testing.T) {
	const site = "doomed"
	all := r.casualties(t, site)
	controller := r.startSite(t, site, "--lease-duration", "8s")
	// The controller soon gives up on a logout, so those are held last.
	for _, logouts := range []bool{false, true} {
		wave := slices.DeleteFunc(slices.Clone(all), func(c *casualty) bool { return strings.HasSuffix(c.point, "Logout") != logouts })
		for _, c := range wave {
			c.begin()
		}
		for _, c := range wave {
			c.await(c.op, "to be "+c.String(), func() bool { return c.hold.isReached() == nil })
		}
	}
	controller.Process().Kill()
	succeed(t, os.RemoveAll(controller.CacheDir)) // The successor may be on another node.
	succeed(t, controller.Start())
	for _, c := range all {
		c.hold.release()
	}
	for _, c := range all {
		c.check()
	}
}

func (r *rack) restartedControllerResumes(t *testing.T) {
	const site = "upgraded"
	controller, s := r.startSite(t, site), r.newServer(t, serverSpec{site: site})
	h := s.holdAt(whenWriting)
	op := s.order(replace)
	s.reaches(op, h, "Installing/WaitingRepave")
	controller.Process().Stop()
	if result, open := controller.Process().Wait(), s.bmc.Sessions(); result.Code != 0 || len(open) > 0 {
		t.Errorf("the controller ended with the code %d, and left the sessions %q", result.Code, open)
	}
	h.release()
	succeed(t, controller.Start())
	s.completes(op)
	s.wantOrders("Insert", "SetBoot Cd/Once", "Reset On", "Eject")
	s.wantTidy()
}

func (c *casualty) begin() {
	parameters := []string{"bmcTimeout=24s"} // An order that shows no effect is given again after a third of this.
	if c.point == "before Reset GracefulShutdown" {
		// The successor cannot know that the button was not pressed, so it waits and then cuts the power.
		parameters, c.wantResets = append(parameters, "shutdownTimeout=5s"), append([]string{"ForceOff"}, c.wantResets[1:]...)
	}
	c.op = c.order(c.kind, parameters...)
}

func (c *casualty) check() {
	if c.wantFailure == "" {
		c.await(c.op, "to complete, as "+c.String(), func() bool { return c.op.Status.Phase == opComplete })
	} else {
		c.fails(c.op, c.wantFailure)
	}
	if got := c.resets(); !slices.Equal(got, c.wantResets) {
		c.t.Errorf("%s: the resets were %q, want %q", c, got, c.wantResets)
	}
	if media, override := c.bmc.Mounted(), c.bmc.Override(); len(media) > 0 || override.Active() {
		c.t.Errorf("%s: the media %q and the override %+v are left", c, media, override)
	}
	// Nobody learns of a session whose answer never came.
	if open := c.bmc.Sessions(); len(open) > 1 || len(open) == 1 && c.point != "after Login" {
		c.t.Errorf("%s: the sessions %q are left", c, open)
	}
	if c.kind == replace && c.wantFailure == "" {
		c.wantInstalled()
		if starts := len(c.ticketsSeen()); starts != 1 {
			c.t.Errorf("%s: the installer was started %d times", c, starts)
		}
	}
	c.wantNothingServed()
}
