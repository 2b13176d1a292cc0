package lab_test

import (
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestControlPlaneEnforcesRBACAndOutlivesItsAPIServer(t *testing.T) {
	c := lab.NewControlPlane(t)
	c.Kubectl(t, "create", "secret", "generic", "kept")
	if got := c.TryKubectl("", "get", "secret", "kept", "--as=nobody"); !strings.Contains(got.Stderr, "Forbidden") {
		t.Errorf("a user without rights reads a Secret: %s", got)
	}

	c.StopAPIServer(t)
	if got := c.TryKubectl("", "get", "secret", "kept"); got.Code == 0 {
		t.Errorf("a stopped API server answers: %s", got)
	}
	c.StartAPIServer(t)
	c.Kubectl(t, "get", "secret", "kept")
}
