package lab

import "testing"

// StartLoopbackRegistry starts an empty registry beside a control plane from NewControlPlane, and returns its address.
func (c *ControlPlane) StartLoopbackRegistry(t testing.TB) string {
	t.Helper()
	address, err := c.plane.StartLoopbackRegistry(t.Context())
	must(t, err)
	return address
}
