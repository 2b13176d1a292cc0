package plugin

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/egressflags"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/userdata"
)

// hostFlags are the settings of hosts that the plugin installs.
type hostFlags struct {
	file string
	// given has only the fields that a flag has set.
	given config.Config
	proxy *egressflags.Flags
	agent userdata.Source
}

func addHostFlags(cmd *cobra.Command) *hostFlags {
	h := &hostFlags{}
	f, c := cmd.Flags(), &h.given
	f.StringVar(&h.file, "config", "", "an AgentConfig `FILE` for the hosts; other flags override it")
	f.StringVar(&c.Identity.TPM, "tpm", "", "the `PATH` of the TPM's device or socket on the hosts (default /dev/tpmrm0)")
	f.StringVar(&c.Identity.TPMPasswordFile, "tpm-password-file", "", "the `PATH` on the hosts of a file that holds the TPM's endorsement password")
	f.BoolVar(&c.Identity.KeyFile, "no-tpm", false, "have the hosts prove a key file instead of a TPM")
	h.proxy = egressflags.Add(f)
	f.StringVar(&c.Node.ExtraCAFile, "extra-ca", "", "a PEM `FILE` of more CAs for the hosts to trust for registries and downloads")
	f.StringVar(&c.Node.Bundle, "bundle", "", "the `PATH` on the hosts of a saved bundle or OCI layout to take images from")
	f.StringVar(&c.StateDir, "state-dir", "", "the hosts' `FOLDER` for images, the machine and its data (default /var/lib/berth)")
	f.StringVar(&h.agent.Version, "agent-version", "", "the `RELEASE` of the agent to install, in place of spec.agent.version")
	f.StringVar(&h.agent.BaseURL, "agent-base-url", "", "the `URL` of a mirror of the agent's releases, in place of spec.agent.baseURL")
	f.StringVar(&h.agent.URL, "agent-url", "", "the `URL` of the agent's archive, in place of spec.agent.url")
	f.StringVar(&h.agent.SHA256, "agent-sha256", "", "the `CHECKSUM` of the agent's archive; plain HTTP needs it")
	return h
}

// config lays the flags over --config. The name, controller and token are empty unless these give them.
func (h *hostFlags) config() (config.Config, error) {
	return config.Source{File: h.file, Elsewhere: true, Edit: func(c *config.Config) {
		c.Override(h.given)
		h.proxy.ApplyTo(&c.Node.Proxy)
	}}.Load()
}

// source lays the flags over a Machine's spec.agent, which may be nil.
func (h *hostFlags) source(spec *v1alpha3.AgentSpec) (userdata.Source, error) {
	s := h.agent
	if spec != nil {
		// The Machine's url would win over both of these flags.
		if s.Version == "" && s.BaseURL == "" {
			s.URL = cmp.Or(s.URL, spec.URL)
		}
		s.Version, s.BaseURL = cmp.Or(s.Version, spec.Version), cmp.Or(s.BaseURL, spec.BaseURL)
	}
	return s.Clean()
}
