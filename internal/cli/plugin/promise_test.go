package plugin

import (
	"testing"

	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/golden"
	"github.com/berth-project/berth/internal/version"
)

func TestJSONOutput(t *testing.T) {
	golden.JSON[approvals](t, "output/approve.json")
	golden.JSON[acceptedCertificate](t, "output/bmc-accept.json")
	golden.JSON[probeReport](t, "output/bmc-probe.json")
	golden.JSON[caReport](t, "output/ca.json")
	golden.JSON[forgotten](t, "output/forget-key.json")
	golden.JSON[imagesListReport](t, "output/images-list.json")
	golden.JSON[imagesCopyReport](t, "output/images-copy.json")
	golden.JSON[imagesSaveReport](t, "output/images-save.json")
	golden.JSON[installReport](t, "output/install.json")
	golden.JSON[removal](t, "output/remove.json")
	golden.JSON[controlReport](t, "output/rollout-pause.json")
	golden.JSON[historyReport](t, "output/rollout-history.json")
	golden.JSON[planReport](t, "output/rollout-plan.json")
	golden.JSON[statusReport](t, "output/rollout-status.json")
	golden.JSON[sshReport](t, "output/ssh-install.json")
	golden.JSON[fleetReport](t, "output/status.json")
	golden.JSON[machineReport](t, "output/status-machine.json")
	golden.JSON[output.SavedBundle](t, "output/support-bundle.json")
	golden.JSON[tokenList](t, "output/token-list.json")
	golden.JSON[createdToken](t, "output/token-create.json")
	golden.JSON[replayReport](t, "output/tpm-replay.json")
	golden.JSON[makersReport](t, "output/tpm-trust.json")
	golden.JSON[ekReport](t, "output/tpm-verify-ek.json")
	golden.JSON[deletion](t, "output/uninstall.json")
	golden.JSON[renderedUserData](t, "output/user-data.json")
	golden.JSON[version.Info](t, "output/version.json")
}
