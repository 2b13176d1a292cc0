package agent

import (
	"testing"
	"time"
)

func TestSettling(t *testing.T) {
	var (
		well     *fault
		notReady = &fault{text: "not Ready"}
		silent   = &fault{text: "silent", local: true}
		crashing = &fault{text: "crashing", local: true, final: true}
		cutOff   = &fault{text: "no link", cutOff: true}
	)
	// spell is what each look finds, until a second.
	type spell struct {
		until int
		found *fault
	}
	const passed, forever = "", 1 << 20
	for name, c := range map[string]struct {
		spells []spell
		at     int
		want   string
	}{
		"healthy for the settling time":    {[]spell{{4, notReady}, {forever, well}}, 35, passed},
		"healthy just in time":             {[]spell{{299, notReady}, {forever, well}}, 330, passed},
		"never Ready":                      {[]spell{{forever, notReady}}, 301, "after 5m1s, not Ready"},
		"dies while it settles":            {[]spell{{9, well}, {forever, crashing}}, 10, "crashing"},
		"a relapse starts the time anew":   {[]spell{{20, well}, {21, notReady}, {forever, well}}, 52, passed},
		"one relapse moves the deadline":   {[]spell{{290, notReady}, {310, well}, {600, notReady}, {610, well}, {forever, notReady}}, 612, "after 10m12s, not Ready"},
		"a lost link outlasts the timeout": {[]spell{{1000, cutOff}, {1100, notReady}, {forever, well}}, 1131, passed},
		"a lost link hides no crash":       {[]spell{{100, cutOff}, {forever, crashing}}, 101, "crashing"},
		"a lost link hides no silence":     {[]spell{{100, cutOff}, {forever, silent}}, 401, "after 6m41s, silent"},
		"a link that stays lost":           {[]spell{{forever, cutOff}}, 1831, "after 30m31s, no link"},
	} {
		t.Run(name, func(t *testing.T) {
			start := time.Unix(0, 0)
			s := newSettling(start, 30*time.Second, 5*time.Minute)
			for second := 0; second < 3600; second++ {
				if second > c.spells[0].until {
					c.spells = c.spells[1:]
				}
				got := passed
				if f := s.weigh(c.spells[0].found, start.Add(time.Duration(second)*time.Second)); f != nil && !f.final {
					continue
				} else if f != nil {
					got = f.text
				}
				if second != c.at || got != c.want {
					t.Errorf("got %q at second %d, want %q at %d", got, second, c.want, c.at)
				}
				return
			}
			t.Error("no verdict in an hour")
		})
	}
}
