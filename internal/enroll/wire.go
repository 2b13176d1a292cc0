// Package enroll is the contract between a host and the controller: version 1 of the enrolment protocol, and the
// names, tokens and hashes that travel in it.
//
// A host posts its public key to ChallengePath, then the proof that it holds the private key to GrantPath. Renewal is
// the same exchange without a join token. Old agents talk to new controllers, so fields are only ever added, and both
// sides ignore the ones they do not know.
package enroll

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"time"

	"github.com/berth-project/berth/tpm"
)

// Both routes take and return JSON by POST. Any status but 200 carries a Refusal.
const (
	ChallengePath = "/v1/challenge"
	GrantPath     = "/v1/grant"
)

// AgentPath is where the controller serves its build of the agent by GET, under an architecture such as amd64: the
// program, or its .tar.gz archive.
const AgentPath = "/v1/agent/"

// MaxBody bounds a request or an answer, in bytes. It has room for an event log in base64.
const MaxBody = 3 << 19

// ChallengeRequest opens an exchange. Exactly one of TPM and KeyFile is set.
type ChallengeRequest struct {
	// Name is the Machine that the host claims to be, in the form that NormalizeName gives.
	Name string    `json:"name"`
	TPM  *tpm.Keys `json:"tpm,omitempty"`
	// KeyFile is an Ed25519 public key in PKIX form.
	KeyFile []byte `json:"keyFile,omitempty"`
}

// Challenge is what the host must answer.
type Challenge struct {
	// Sealed holds the controller's half of the exchange, so that any replica can finish it.
	Sealed []byte         `json:"sealed"`
	Nonce  []byte         `json:"nonce"`
	TPM    *tpm.Challenge `json:"tpm,omitempty"`
}

// GrantRequest answers a Challenge. Its proof covers Binding(nonce, name, CAHash).
type GrantRequest struct {
	Sealed []byte `json:"sealed"`
	// CAHash names the CA by which the host verified this connection.
	CAHash   Hash       `json:"caHash"`
	TPM      *tpm.Proof `json:"tpm,omitempty"`
	Evidence Evidence   `json:"evidence,omitzero"`
	Hardware Hardware   `json:"hardware,omitzero"`
	// Signature is the key file's proof.
	Signature []byte `json:"signature,omitempty"`
	// JoinToken is a Berth or kubeadm token. The controller looks at it only if the key is neither pinned nor listed.
	JoinToken string `json:"joinToken,omitempty"`
	// Bootstrap asks for a token that can request the kubelet's certificate. Routine renewal leaves it unset.
	Bootstrap bool `json:"bootstrap,omitempty"`
}

// Grant is all that an admitted host needs to reach the cluster.
type Grant struct {
	MachineUID string `json:"machineUID"`
	// NodeName is the only name for which this Machine gets kubelet certificates.
	NodeName   string   `json:"nodeName"`
	Controller Endpoint `json:"controller"`
	APIServer  Endpoint `json:"apiServer"`
	// ClientCA is the PEM bundle by which the kubelet verifies its clients.
	ClientCA string `json:"clientCA"`
	// Token belongs to the Machine's ServiceAccount. Both times are by the cluster's clock.
	Token     string    `json:"token"`
	IssuedAt  time.Time `json:"issuedAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	// PullCredentials are for all that the host and its containerd pull.
	PullCredentials []PullCredential `json:"pullCredentials,omitempty"`
	// LoginsRevision names them. It is empty if the pull secret cannot be used, and the host then keeps those that it has.
	LoginsRevision string `json:"loginsRevision,omitempty"`
	// ModuleLogins are for the images of kernel modules alone, by the name of their Secret.
	ModuleLogins map[string][]PullCredential `json:"moduleLogins,omitempty"`
	// MakersRevision names the manufacturers' CAs by which the host's TPM was judged.
	MakersRevision string `json:"makersRevision,omitempty"`
}

// Anchors is a digest of the addresses and CAs, by which a host and the cluster tell whether the host has the latest.
// Every version of Berth must work it out alike.
func (g Grant) Anchors() string {
	return hex.EncodeToString(digest(g.Controller.URL, g.Controller.CA, g.APIServer.URL, g.APIServer.CA, g.ClientCA)[:8])
}

// Endpoint is a server and the PEM bundle that verifies it.
type Endpoint struct {
	URL string `json:"url"`
	CA  string `json:"ca"`
}

// PullCredential is a login to one registry, named by host and optional port.
type PullCredential struct {
	Registry string `json:"registry"`
	Username string `json:"username"`
	Password string `json:"password"`
}

// Binding is the value that a host signs. It ties a proof to one exchange, one name and one controller, so that a
// server which a host was tricked into trusting cannot pass the proof on.
func Binding(nonce []byte, name string, ca Hash) []byte {
	return digest("berth enrol v1", string(nonce), name, string(ca))
}

func digest(parts ...string) []byte {
	h := sha256.New()
	for _, part := range parts {
		h.Write(binary.BigEndian.AppendUint32(nil, uint32(len(part))))
		h.Write([]byte(part))
	}
	return h.Sum(nil)
}
