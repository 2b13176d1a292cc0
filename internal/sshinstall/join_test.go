package sshinstall

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/berth-project/berth/internal/status"
)

func TestTheAgentsReportIsUnderstood(t *testing.T) {
	text, err := json.Marshal(status.Host{
		Identity: &status.Identity{KeyType: "TPM"}, Agent: status.Agent{Running: true, PID: 7, Asked: 2, Answered: 1},
		Problems: []status.Problem{{Reason: "NameTaken", Message: "taken", NeedsPerson: true}},
	})
	if err != nil {
		t.Fatal(err)
	}
	var report agentReport
	err = json.Unmarshal(text, &report)
	if got := fmt.Sprint(report.Identity != nil, report.Agent, report.Problems); err != nil || got != "true {true 7 2 1} [{NameTaken taken true}]" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestAnEarlierInstallsProblemsAreStale(t *testing.T) {
	agent := func(pid, asked, answered int) (r agentReport) {
		r.Agent.Running, r.Agent.PID, r.Agent.Asked, r.Agent.Answered = pid != 0, pid, asked, answered
		return r
	}
	for name, c := range map[string]struct {
		before, now agentReport
		stale       bool
	}{
		"still busy with the old token": {agent(7, 2, 2), agent(7, 2, 2), true},
		"trying the new one":            {agent(7, 2, 2), agent(7, 3, 2), true},
		"has tried it":                  {agent(7, 2, 2), agent(7, 3, 3), false},
		"restarted":                     {agent(7, 2, 2), agent(8, 1, 0), true},
		"restarted, and has tried":      {agent(7, 2, 2), agent(8, 1, 1), false},
		"does not run":                  {agent(0, 0, 0), agent(0, 0, 0), false},
	} {
		if got := c.now.stale(c.before); got != c.stale {
			t.Errorf("%s: stale is %v", name, got)
		}
	}
}
