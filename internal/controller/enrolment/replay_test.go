package enrolment

import (
	"strings"
	"testing"
	"time"
)

func TestNoChallengeIsSpentTwiceHoweverManyFollow(t *testing.T) {
	now, record := time.Now(), "junk"
	spend := func(after time.Duration, want bool) {
		t.Helper()
		updated, fresh := withSpent(record, now.Add(after), now)
		if fresh != want {
			t.Fatalf("%s after now, with the record %q: fresh is %v", after, record, fresh)
		} else if fresh {
			record = updated
		}
	}
	for i := range time.Duration(3 * maxSpent) {
		spend((2*i+2)*time.Second, true)
		spend((2*i+1)*time.Second, true)
		for earlier := range 2*i + 2 {
			spend((earlier+1)*time.Second, false)
		}
	}
	if got := len(strings.Fields(record)); got != maxSpent {
		t.Errorf("the record has grown to %d challenges", got)
	}

	right := now
	now = now.AddDate(1, 0, 0)
	for i := range time.Duration(maxSpent) {
		spend(i, true)
	}
	now = right
	spend(challengeLife, true)
}
