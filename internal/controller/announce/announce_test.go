package announce

import (
	"testing"
	"time"
)

func TestTheSpreadKeepsTheRateAndSeldomChanges(t *testing.T) {
	values := map[time.Duration]bool{}
	for machines := range 5001 {
		span := spread(machines)
		if values[span] = true; float64(machines)/span.Seconds() > hostsPerSecond {
			t.Fatalf("%d hosts would follow within %s", machines, span)
		}
	}
	if len(values) > 10 || spread(5000) > 9*time.Minute {
		t.Errorf("a fleet that grows to 5,000 is told %d values, and the last is %s", len(values), spread(5000))
	}
}
