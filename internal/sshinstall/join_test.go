package sshinstall

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/berth-project/berth/internal/status"
)

func TestTheAgentsReportIsUnderstood(t *testing.T) {
	text, err := json.Marshal(status.Host{
		Identity: &status.Identity{KeyType: "TPM"}, Agent: status.Agent{Running: true, Asked: 2, Answered: 1},
		Problems: []status.Problem{{Reason: "NameTaken", Message: "taken", NeedsPerson: true}},
	})
	if err != nil {
		t.Fatal(err)
	}
	var report agentReport
	err = json.Unmarshal(text, &report)
	if got := fmt.Sprint(report.Identity != nil, report.Agent, report.Problems); err != nil || got != "true {true 2 1} [{NameTaken taken true}]" {
		t.Errorf("got %s, %v", got, err)
	}
}
