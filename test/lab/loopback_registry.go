package lab

import "testing"

// StartLoopbackRegistry starts an empty registry beside a control plane from NewControlPlane, and returns its address.
func (c *ControlPlane) StartLoopbackRegistry(t testing.TB) string {
	t.Helper()
	address, err := c.plane.StartLoopbackRegistry(t.Context())
	must(t, err)
	return address
}

// StartRegistryAlone starts an empty registry on loopback, and returns its address.
func StartRegistryAlone(t testing.TB) string {
	t.Helper()
	address, end, err := current(t).StartRegistry(t.Context())
	atEnd(t, end.Close)
	must(t, err)
	return address
}
