package agent

import (
	"fmt"
	"time"

	"github.com/berth-project/berth/internal/operation"
)

// fault is why a node does not count as healthy yet.
type fault struct {
	text string
	// unit is the one whose log may say more.
	unit string
	// local says that it would be so with any network. cutOff says that the cluster could not be asked.
	local, cutOff bool
	// final says that there is no use in waiting.
	final bool
}

// settling turns a series of looks at a node into a verdict. It reads no clock and no host.
type settling struct {
	settle, timeout time.Duration
	since, deadline time.Time
	// extended says that the deadline has been moved for a relapse, which it is only once.
	extended  bool
	wellSince time.Time
	// waiting is for people.
	waiting string
}

func newSettling(now time.Time, settle, timeout time.Duration) settling {
	return settling{settle: settle, timeout: timeout, since: now, deadline: now.Add(timeout)}
}

// settled reports whether one more good look is all that it takes.
func (s *settling) settled(now time.Time) bool {
	return !s.wellSince.IsZero() && now.Sub(s.wellSince) >= s.settle
}

// weigh takes what a look has found. It returns nil if the node has passed, and a final fault if it never will.
func (s *settling) weigh(f *fault, now time.Time) *fault {
	switch {
	case f == nil && s.settled(now):
		return nil
	case f == nil:
		if s.wellSince.IsZero() {
			s.wellSince = now
		}
		s.waiting = fmt.Sprintf("the node is healthy, and must stay so for %s", s.settle)
		return &fault{text: s.waiting}
	case f.cutOff:
		s.deadline = now.Add(s.timeout)
	case !s.wellSince.IsZero() && !s.extended:
		s.deadline, s.extended = now.Add(s.timeout), true
	}
	s.wellSince, s.waiting = time.Time{}, f.text
	verdict, waited := *f, now.Sub(s.since)
	if !f.final && (now.After(s.deadline) || (f.cutOff && waited > operation.OutageLimit+s.settle)) {
		verdict.final, verdict.text = true, fmt.Sprintf("after %s, %s", waited.Round(time.Second), f.text)
	}
	return &verdict
}
