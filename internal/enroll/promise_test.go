package enroll

import (
	"fmt"
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func TestWireProtocol(t *testing.T) {
	golden.JSON[ChallengeRequest](t, "challenge-request.json")
	golden.JSON[Challenge](t, "challenge.json")
	golden.JSON[GrantRequest](t, "grant-request.json")
	golden.JSON[Grant](t, "grant.json")
	golden.JSON[Refusal](t, "refusal.json")
	golden.Grows(t, "constants.txt", []string{
		ChallengePath, GrantPath, AgentPath, ScriptPath, BundlePath, SupportBundlePath, ChecksumSuffix, VersionSuffix, PinnedServerName, Hash("hash").Protocol(),
		fmt.Sprintf("binding %x", Binding([]byte("nonce"), "name", "hash")),
		"anchors " + golden.Filled[Grant]().Anchors(),
	})
}
