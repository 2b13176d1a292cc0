package rollout

import (
	"cmp"
	"fmt"
	"sync"
	"time"
	_ "time/tzdata" // Neither the controller's image nor Windows has the zones.

	"github.com/berth-project/berth/api/v1alpha3"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
)

// Schedule says when and how one Machine may be disturbed. A window is open whenever the zone's wall clock shows a time
// within it, so daylight saving can shorten, lengthen or skip one.
type Schedule struct {
	spans   []span
	zone    *time.Location
	noDrain bool
}

// span is a window on one day. from counts from the start of Sunday.
type span struct{ from, length time.Duration }

// ScheduleOf lets each field that the Machine sets replace the strategy's. Drain is right even beside an error.
func ScheduleOf(strategy v1alpha3.MachineConfigurationUpdateStrategy, m v1alpha3.MachineSpec) (Schedule, error) {
	const sharedPath, ownPath = "spec.updateStrategy.maintenance", "the Machine's spec.maintenance"
	shared, own := cmp.Or(strategy.Maintenance, &v1alpha3.Maintenance{}), cmp.Or(m.Maintenance, &v1alpha3.Maintenance{})
	s := Schedule{noDrain: !*cmp.Or(own.Drain, shared.Drain, new(true))}

	zone, path := shared.TimeZone, sharedPath
	if own.TimeZone != "" {
		zone, path = own.TimeZone, ownPath
	}
	if s.zone = zoneNamed(zone); s.zone == nil {
		return s, fmt.Errorf("%s.timeZone: %q is no time zone; use a name such as Europe/Oslo or UTC", path, zone)
	}
	windows, path := shared.Windows, sharedPath
	if len(own.Windows) > 0 {
		windows, path = own.Windows, ownPath
	}
	for i, w := range windows {
		spans, err := spansOf(w)
		if err != nil {
			return s, fmt.Errorf("%s.windows[%d]: %w", path, i, err)
		}
		s.spans = append(s.spans, spans...)
	}
	return s, nil
}

// zones spares each of thousands of Machines the reading of its zone.
var zones sync.Map

func zoneNamed(name string) *time.Location {
	if zone, known := zones.Load(name); known {
		return zone.(*time.Location)
	}
	zone, err := time.LoadLocation(name)
	if err != nil || zone == time.Local { // That would be one zone to the controller and another to the plugin.
		return nil
	}
	zones.Store(name, zone)
	return zone
}

func spansOf(w v1alpha3.MaintenanceWindow) (spans []span, err error) {
	start, badStart := time.Parse("15:04", w.Start)
	end, badEnd := time.Parse("15:04", w.End)
	if badStart != nil || badEnd != nil {
		return nil, fmt.Errorf("start and end must be times such as 02:30, not %q and %q", w.Start, w.End)
	}
	length := end.Sub(start)
	if length <= 0 {
		length += day
	}
	unknown := map[v1alpha3.Weekday]bool{}
	for _, name := range w.Days {
		unknown[name] = true
	}
	for d := range time.Weekday(7) {
		if name := v1alpha3.Weekday(d.String()); len(w.Days) == 0 || unknown[name] {
			spans = append(spans, span{time.Duration(d)*day + sinceMidnight(start), length})
			delete(unknown, name)
		}
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("days must be from Monday to Sunday, not %q", w.Days)
	}
	return spans, nil
}

func sinceMidnight(t time.Time) time.Duration {
	h, m, s := t.Clock()
	return time.Duration(h*3600+m*60+s)*time.Second + time.Duration(t.Nanosecond())
}

// Drain reports whether the pods are evicted before a repave.
func (s Schedule) Drain() bool { return !s.noDrain }

// Next returns the window that is open, with opens being now, or else the next. Windows that touch count as one. closes
// is zero if there are none, or if they leave no gap.
func (s Schedule) Next(now time.Time) (opens, closes time.Time) {
	if len(s.spans) == 0 {
		return now, time.Time{}
	}
	opens = s.first(true, now)
	return opens, s.first(false, opens)
}

// first returns the first moment at which the schedule is open, or closed. It is zero if that never comes.
func (s Schedule) first(open bool, from time.Time) time.Time {
	for t := from; t.Sub(from) < 3*week; {
		is, until := s.at(t)
		if is == open {
			return t
		}
		t = until
	}
	return time.Time{}
}

// at reports whether a window is open, and the first moment at which that could change.
func (s Schedule) at(t time.Time) (open bool, until time.Time) {
	t = t.In(s.zone)
	position, step := time.Duration(t.Weekday())*day+sinceMidnight(t), week
	for _, w := range s.spans {
		if since := (position - w.from + week) % week; since < w.length {
			open, step = true, min(step, w.length-since)
		} else {
			step = min(step, week-since)
		}
	}
	if _, shift := t.ZoneBounds(); shift.After(t) {
		step = min(step, shift.Sub(t))
	}
	return open, t.Add(step)
}
