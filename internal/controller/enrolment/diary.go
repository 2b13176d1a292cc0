package enrolment

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"time"
)

// diary gives each host that finds no room a time of its own to come back, at the pace at which grants are being made.
// Left to themselves, thousands would either keep the controller busy with handshakes, or stay away while it is idle.
type diary struct {
	mu sync.Mutex
	// takes is a moving average of the time for one grant, and last the latest appointment.
	takes time.Duration
	last  time.Time
}

func (d *diary) served(began time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	took := time.Since(began)
	d.takes = (15*cmp.Or(d.takes, took) + took) / 16
}

// book returns a number of seconds from now.
func (d *diary) book(now time.Time) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	wait := max(d.last.Sub(now), 0) + cmp.Or(d.takes, queueTimeout)/maxWorking
	if wait > furthestAppointment {
		wait = furthestAppointment/2 + rand.N(furthestAppointment/2)
	} else {
		d.last = now.Add(wait)
	}
	return int(wait/time.Second) + 1
}
