package rollout

import (
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
)

func scheduleIn(t *testing.T, shared, own string) (Schedule, error) {
	t.Helper()
	var strategy v1alpha3.MachineConfigurationUpdateStrategy
	var m v1alpha3.MachineSpec
	if yaml.UnmarshalStrict([]byte(shared), &strategy.Maintenance) != nil || yaml.UnmarshalStrict([]byte(own), &m.Maintenance) != nil {
		t.Fatalf("cannot read %s or %s", shared, own)
	}
	return ScheduleOf(strategy, m)
}

func TestNextWindow(t *testing.T) {
	// Oslo's clocks go from 02:00 to 03:00 on 29 March 2026, and from 03:00 to 02:00 on 25 October, both at 01:00 UTC.
	const layout = "01-02 15:04"
	for name, tc := range map[string]struct{ windows, own, now, want string }{
		"none":               {``, ``, "01-05 12:00", "01-05 12:00 to never"},
		"later":              {`{start: "2:00", end: "04:00"}`, ``, "01-05 12:00", "01-06 01:00 to 01-06 03:00"},
		"just closed":        {`{days: [Monday], start: "02:00", end: "04:00"}`, ``, "01-05 03:00", "01-12 01:00 to 01-12 03:00"},
		"into the next week": {`{days: [Saturday], start: "22:00", end: "02:00"}`, ``, "01-04 00:30", "01-04 00:30 to 01-04 01:00"},
		"adjoining":          {`{days: [Saturday, Sunday], start: "00:00", end: "00:00"}, {start: "22:00", end: "01:00"}`, ``, "01-02 12:00", "01-02 21:00 to 01-05 00:00"},
		"no gap":             {`{start: "06:00", end: "06:00"}`, ``, "03-27 12:00", "03-27 12:00 to never"},
		"starts in the gap":  {`{start: "02:30", end: "04:00"}`, ``, "03-28 12:00", "03-29 01:00 to 03-29 02:00"},
		"within the gap":     {`{days: [Sunday], start: "02:00", end: "02:30"}`, ``, "03-23 12:00", "04-05 00:00 to 04-05 00:30"},
		"over the repeat":    {`{start: "01:00", end: "04:00"}`, ``, "10-24 12:00", "10-24 23:00 to 10-25 03:00"},
		"within the repeat":  {`{start: "02:00", end: "02:30"}`, ``, "10-25 00:45", "10-25 01:00 to 10-25 01:30"},
		"own zone":           {`{start: "02:00", end: "04:00"}`, `timeZone: Asia/Kolkata`, "01-05 12:00", "01-05 20:30 to 01-05 22:30"},
		"own windows":        {`{start: "02:00", end: "04:00"}`, `windows: [{start: "15:00", end: "16:00"}]`, "01-05 12:00", "01-05 14:00 to 01-05 15:00"},
	} {
		s, err := scheduleIn(t, "{timeZone: Europe/Oslo, windows: ["+tc.windows+"]}", tc.own)
		now, badTime := time.Parse("2006-"+layout, "2026-"+tc.now)
		if err != nil || badTime != nil {
			t.Fatal(name, err, badTime)
		}
		opens, closes := s.Next(now)
		end := "never"
		if !closes.IsZero() {
			end = closes.UTC().Format(layout)
		}
		if got := opens.UTC().Format(layout) + " to " + end; got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestBadScheduleNamesItsField(t *testing.T) {
	for own, says := range map[string]string{
		`timeZone: Europe/Olso`:                                 `spec.maintenance.timeZone: "Europe/Olso"`,
		`timeZone: Local`:                                       "timeZone",
		`windows: [{start: "25:00", end: "1:00"}]`:              "windows[0]",
		`windows: [{days: [Mon], start: "1:00", end: "02:00"}]`: "Monday to Sunday",
	} {
		if s, err := scheduleIn(t, "drain: false", own); err == nil || !strings.Contains(err.Error(), says) || s.Drain() {
			t.Errorf("%s: got the error %v, and drain %t", own, err, s.Drain())
		}
	}
}
