package api_test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/test/lab"
)

// caIsRotatedWithOverlap leaves the resident with the new CA.
func caIsRotatedWithOverlap(t *testing.T, c *lab.ControlPlane, resident *member) {
	c.Kubectl(t, "delete", "machine", "puller")
	before := renews(t, resident.wireHost).Controller.CA
	begun, err := resident.prepare("", false)
	succeed(t, err)
	pluginSays(t, c, []string{"ca", "rotate"}, 0, "Earlier:  "+string(resident.caHash), "Behind:   "+resident.name)
	next := newWireHost(t, c, resident.name)
	lab.Await(t, "a grant with the new CA, to a host that knows only the old", func() error {
		resident.http.CloseIdleConnections()
		if g, err := resident.exchange("", false); err != nil || g.Controller.CA == before {
			return fmt.Errorf("it has the old CA, or the error %w", err)
		}
		return nil
	})
	_, err = resident.send(begun)
	succeed(t, refusedWith(err, enroll.ReasonChallengeExpired, "rotated"))
	// User data fetches the script with curl, whose TLS library builds chains in its own way.
	for _, ca := range []string{before, renews(t, resident.wireHost).Controller.CA} {
		curl := exec.Command("curl", "-q", "-fsS", "--noproxy", "*", "--capath", "/dev/null", "--cacert", fileHolding(t, ca), c.Endpoint+enroll.ScriptPath)
		if output, err := curl.CombinedOutput(); err != nil {
			t.Errorf("curl: %v: %.300s", err, output)
		}
	}

	pluginSays(t, c, []string{"ca", "retire"}, 1, "nothing was done", resident.name)
	succeed(t, applyStatus(t, resident.agent, "berth-agent", resident.name, fmt.Sprintf("{agent: {controllerCA: %q}}", next.caHash)))
	pluginSays(t, c, []string{"ca", "retire"}, 0, string(next.caHash))
	// Whoever has the old CA's key can pose as the controller to a host, but cannot pass that host's proof on.
	resident.http = next.http
	lab.Await(t, "a proof for the old CA to be refused", func() error {
		_, err := resident.exchange("", false)
		return refusedWith(err, enroll.ReasonProofInvalid, "trusts the CA")
	})
	resident.caHash = next.caHash
	renews(t, resident.wireHost)
}
