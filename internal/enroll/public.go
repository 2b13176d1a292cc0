package enroll

// Beside AgentPath, the controller serves these by GET to anyone.
const (
	// ScriptPath is the install script.
	ScriptPath = "/install.sh"
	// BundlePath is the PEM bundle that verifies the controller. Berth's own CA comes first.
	BundlePath = "/v1/ca.crt"
	// ChecksumSuffix, after the path of an agent, gives its line for sha256sum.
	ChecksumSuffix = ".sha256"
	// VersionSuffix, after the path of an agent, gives its version.
	VersionSuffix = ".version"
)

// PinnedServerName asks for the certificate from Berth's CA, which a controller shows even if it has one of the user's,
// so that no change to the user's can cut a host off. It is for clients, such as curl, that cannot offer the CA's Protocol.
const PinnedServerName = "berth-ca.invalid"

// Protocol is the entry of TLS's protocol list (ALPN) by which a client says that it trusts this CA. The controller
// never selects it.
func (h Hash) Protocol() string { return "berth-ca/" + string(h) }
