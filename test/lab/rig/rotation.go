package rig

import (
	"context"
	"os"
	"slices"
)

// BeginCARotation has the cluster trust a second CA and sign with it, as the first half of Kubernetes' procedure does.
// The returned function gives the API server a certificate of the new CA, and drops the old one. Both restart the API
// server and the controller manager. The scheduler and the cluster's DNS are left behind.
func (c *ControlPlane) BeginCARotation(ctx context.Context) (finish func() error, err error) {
	old, err := os.ReadFile(c.path("ca.crt"))
	if err != nil {
		return nil, err
	}
	next, err := newPKI(c.address)
	if err != nil {
		return nil, err
	}
	restart := func(files map[string][]byte) error {
		if err := writeFiles(c.dir, files); err != nil {
			return err
		}
		if err := c.connect(files["ca.crt"], next["admin.crt"], next["admin.key"]); err != nil {
			return err
		}
		c.StopAPIServer()
		if err := c.StartAPIServer(); err != nil {
			return err
		}
		return c.StartControllerManager(ctx, "--cluster-signing-cert-file="+c.path("signer.crt"))
	}
	delete(next, "accounts.key")
	return func() error { return restart(next) }, restart(map[string][]byte{
		"ca.crt": slices.Concat(old, next["ca.crt"]), "signer.crt": next["ca.crt"], "ca.key": next["ca.key"],
		"admin.crt": next["admin.crt"], "admin.key": next["admin.key"],
	})
}
