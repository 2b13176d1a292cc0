package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
)

// metalRunsInAPod is a step of TestControllerInAPod. The host becomes a site's only node.
func metalRunsInAPod(t *testing.T, c *lab.Cluster, h *lab.TestHost) {
	c.Kubectl(t, "label", "machine", h.Name(), v1alpha3.MachineSiteLabelKey+"=Shop_7")
	lab.Await(t, "the Node to get its site", func() error {
		if got := c.Kubectl(t, "get", "nodes", "-l", v1alpha3.MachineSiteLabelKey, "-o", "name"); got == "" {
			return fmt.Errorf("no Node has the label %s", v1alpha3.MachineSiteLabelKey)
		}
		return nil
	})
	installed := wantSuccess(t, c.Plugin(t, "install", "--timeout", lab.Patience.String(), "--skip-signing-check",
		"--metal", "--metal-sites-only", "--metal-site=Shop_7,empty"))
	wantText(t, "install's output", installed.Stderr, "berth-metal-empty starts once a node")
	if !strings.Contains(installed.Stderr, "is ready on "+h.Name()) {
		t.Errorf("the site's pod is not on its node:\n%s", installed.Stderr)
	}
	// Port 67, in the hexadecimal of the kernel's table.
	wantText(t, "the host's UDP sockets", h.MustRun("cat", "/proc/net/udp"), ":0043 ")
}
