package controllerlink

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
)

// Credential is the controller's latest grant, and the key that earned it.
type Credential struct {
	Grant   enroll.Grant     `json:"grant"`
	KeyType v1alpha3.KeyType `json:"keyType"`
	KeyHash enroll.Hash      `json:"keyHash"`
	// Admitted is when this installation of the agent got its first grant, by the cluster's clock.
	Admitted time.Time `json:"admitted"`
	// BootID names the boot that the TPM quoted for it.
	BootID string `json:"bootID,omitempty"`
	// Received and RenewAt are by the host's clock, which need not agree with the cluster's.
	Received time.Time `json:"received"`
	RenewAt  time.Time `json:"renewAt"`
}

// StoredCredential returns nil for a host that was never admitted, and for a damaged file, which proving the key
// replaces.
func StoredCredential(stateDir string) (*Credential, error) {
	c, err := credentialFile(hostpath.State(stateDir)).Load()
	if errors.Is(err, durable.ErrDamaged) {
		return nil, nil
	}
	return c, err
}

func credentialFile(state hostpath.State) durable.State[Credential] {
	return durable.State[Credential]{Path: state.Credential(), Format: 1}
}

// newCredential sets the renewal at about a third of the token's life, which leaves the rest for outages.
func newCredential(grant enroll.Grant, k key, bootID string, now time.Time) *Credential {
	third := max(grant.ExpiresAt.Sub(grant.IssuedAt)/3, time.Minute)
	now = now.Round(0)
	c := &Credential{Grant: grant, Admitted: grant.IssuedAt, BootID: bootID, Received: now, RenewAt: now.Add(third*4/5 + rand.N(third*2/5))}
	c.KeyType, c.KeyHash = k.identity()
	return c
}

// ControllerCA is the hash of the CA by which the host recognises the controller.
func (c *Credential) ControllerCA() enroll.Hash { return firstCA(c.Grant.Controller.CA) }

// due is also true after a boot that the TPM has yet to quote, and after the clock was set back, when RenewAt no longer means anything.
func (c *Credential) due(bootID string, now time.Time) bool {
	return (c.KeyType == v1alpha3.KeyTypeTPM && c.BootID != bootID) || !now.Before(c.RenewAt) || now.Before(c.Received.Add(-time.Minute))
}
