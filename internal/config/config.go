// Package config is the host's own configuration: kind AgentConfig, read strictly, with drop-ins.
package config

import (
	"cmp"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/hosttpm"
	"github.com/berth-project/berth/internal/resolve"
	"github.com/berth-project/berth/tpm"
)

// What a configuration file must say it is.
const (
	APIVersion = "berth.unbounded-cloud.io/v1"
	Kind       = "AgentConfig"
)

// Config is an AgentConfig.
type Config struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Name is the Machine's name. If it is empty, join fills it with NamePrefix and what NameFrom gives, so that
	// renaming or repairing the host later changes nothing.
	Name       string       `json:"name,omitempty"`
	NameFrom   NameSource   `json:"nameFrom,omitempty"`
	NamePrefix string       `json:"namePrefix,omitempty"`
	StateDir   string       `json:"stateDir,omitempty"`
	Controller Controller   `json:"controller,omitzero"`
	Join       Join         `json:"join,omitzero"`
	Identity   Identity     `json:"identity,omitzero"`
	Node       resolve.Host `json:"node,omitzero"`
	// MetricsListen is the address, such as :9781, on which the agent serves /metrics. Without it, it opens no port.
	MetricsListen string `json:"metricsListen,omitempty"`
	// ProvisioningFormat is that of the user data which installed the host.
	ProvisioningFormat v1alpha3.ProvisioningFormat `json:"provisioningFormat,omitempty"`
}

// Controller says where the controller is, and by which one of three means to recognise it.
type Controller struct {
	URL    string `json:"url,omitempty"`
	CAHash string `json:"caHash,omitempty"`
	CAFile string `json:"caFile,omitempty"`
	CA     string `json:"ca,omitempty"`
}

// Join is read by `berth join` and left out of the file that it installs.
type Join struct {
	Token     string `json:"token,omitempty"`
	TokenFile string `json:"tokenFile,omitempty"`
}

// Identity selects the host's key.
type Identity struct {
	// TPM is a device or a socket.
	TPM string `json:"tpm,omitempty"`
	// TPMPasswordFile holds the password of the TPM's endorsement hierarchy. It is read at each renewal.
	TPMPasswordFile string `json:"tpmPasswordFile,omitempty"`
	// TPMCertificateFile holds the EK's certificate and any intermediates, for a TPM that does not.
	TPMCertificateFile string `json:"tpmCertificateFile,omitempty"`
	// TPMEventLog is the firmware's event log, where it is not in Linux's usual place.
	TPMEventLog string `json:"tpmEventLog,omitempty"`
	// KeyFile makes the host prove a key kept on its disk instead.
	KeyFile bool `json:"keyFile,omitempty"`
}

// New returns a configuration with nothing set.
func New() Config { return Config{APIVersion: APIVersion, Kind: Kind} }

// State is the state folder.
func (c Config) State() hostpath.State {
	if c.StateDir == "" {
		return hostpath.DefaultState
	}
	return hostpath.State(c.StateDir)
}

// Chip is the TPM to use. Its path is empty for a key file.
func (i Identity) Chip() hosttpm.Settings {
	return hosttpm.Settings{Path: i.TPMPath(), PasswordFile: i.TPMPasswordFile, CertificateFile: i.TPMCertificateFile, EventLog: i.TPMEventLog}
}

// TPMPath is the TPM to use, or empty for a key file.
func (i Identity) TPMPath() string {
	if i.TPM == "" && !i.KeyFile {
		return tpm.DefaultPath
	}
	return i.TPM
}

// Override lays over c what a command line's flags have set in given. The proxy is not among that.
func (c *Config) Override(given Config) {
	if given.NameFrom != "" || given.NamePrefix != "" {
		c.Name, c.NameFrom, c.NamePrefix = "", cmp.Or(given.NameFrom, c.NameFrom), cmp.Or(given.NamePrefix, c.NamePrefix)
	}
	c.Name, c.StateDir = cmp.Or(given.Name, c.Name), cmp.Or(given.StateDir, c.StateDir)
	c.Join = cmp.Or(given.Join, c.Join)
	if id := given.Identity; id.TPM != "" || id.KeyFile {
		c.Identity.TPM, c.Identity.KeyFile = id.TPM, id.KeyFile
	}
	c.Identity.TPMPasswordFile = cmp.Or(given.Identity.TPMPasswordFile, c.Identity.TPMPasswordFile)
	c.Node.IP, c.Node.Bundle = cmp.Or(given.Node.IP, c.Node.IP), cmp.Or(given.Node.Bundle, c.Node.Bundle)
	if given.Node.ExtraCAFile != "" {
		c.Node.ExtraCA, c.Node.ExtraCAFile = "", given.Node.ExtraCAFile
	}
	url := cmp.Or(given.Controller.URL, c.Controller.URL)
	if given.Controller.CAHash != "" || given.Controller.CAFile != "" {
		c.Controller = given.Controller
	}
	c.Controller.URL = url
}
