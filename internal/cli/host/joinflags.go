package host

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/cli/egressflags"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image/oci"
)

// joinFlags are the settings that join and preflight share.
type joinFlags struct {
	file string
	// given has only the fields that a flag has set.
	given config.Config
	proxy *egressflags.Flags
	// inherited is the proxy that was taken from the environment, if one was.
	inherited egress.Proxy
}

func addJoinFlags(cmd *cobra.Command) *joinFlags {
	j := &joinFlags{}
	f, c := cmd.Flags(), &j.given
	f.StringVar(&j.file, "config", "", "an AgentConfig `file`; other flags override it")
	f.StringVar(&c.Join.Token, "token", "", "the join `token` (or set BERTH_TOKEN); without one, the host must be listed or wait for approval")
	f.StringVar(&c.Join.TokenFile, "token-file", "", "a `file` that holds the join token")
	f.StringVar(&c.Controller.CAHash, "ca-hash", "", "the `sha256:HASH` of the controller's CA")
	f.StringVar(&c.Controller.CAFile, "ca-file", "", "a PEM `file` with the controller's CA")
	f.StringVar(&c.Name, "name", "", "the Machine's `name` (default: as --name-from says)")
	f.StringVar((*string)(&c.NameFrom), "name-from", "", "the `source` of the name: hostname (the default), serial, mac or ek")
	f.StringVar(&c.NamePrefix, "name-prefix", "", "`text` to put before what --name-from gives")
	cmd.MarkFlagsMutuallyExclusive("name", "name-from")
	cmd.MarkFlagsMutuallyExclusive("name", "name-prefix")
	f.StringVar(&c.Node.IP, "node-ip", "", "the node's `address` (default: the one that reaches the API server)")
	f.StringVar(&c.Identity.TPM, "tpm", "", "the TPM's device or socket `path` (default /dev/tpmrm0)")
	f.StringVar(&c.Identity.TPMPasswordFile, "tpm-password-file", "", "the absolute path of a `file` that holds the TPM's endorsement password, and stays")
	f.BoolVar(&c.Identity.KeyFile, "no-tpm", false, "prove a key file instead of a TPM; the token must allow it")
	j.proxy = egressflags.Add(f)
	f.StringVar(&c.Node.ExtraCAFile, "extra-ca", "", "a PEM `file` of more CAs to trust for registries and downloads")
	f.StringVar(&c.Node.Bundle, "bundle", "", "the `path` of a saved bundle or OCI layout to take images from")
	f.StringVar(&c.StateDir, "state-dir", "", "the `folder` for images, the machine and its data (default "+string(hostpath.DefaultState)+")")
	return j
}

// source lays the flags over --config, or else over the installed configuration. A host that was never admitted
// starts afresh when it is given a URL, so that no flag of a failed try lingers.
func (j *joinFlags) source(args []string, joined *membership) config.Source {
	if len(args) > 0 {
		j.given.Controller.URL = args[0]
	}
	if j.given.Join == (config.Join{}) {
		j.given.Join.Token = os.Getenv("BERTH_TOKEN")
	}
	if j.given.Node.Bundle != "" {
		j.given.Node.Bundle, _ = filepath.Abs(j.given.Node.Bundle)
	}
	s := config.Source{File: j.file, DropIns: hostpath.DropInDir, Edit: func(c *config.Config) {
		c.Override(j.given)
		if !c.Node.Proxy.Set() && joined == nil {
			j.inherited = egress.ProxyFromEnvironment()
			c.Node.Proxy = j.inherited
		}
		j.proxy.ApplyTo(&c.Node.Proxy)
		if joined != nil {
			c.Name = cmp.Or(c.Name, joined.config.Name)
		}
	}}
	if _, err := os.Stat(hostpath.ConfigFile); s.File == "" && err == nil && (joined != nil || len(args) == 0) {
		s.File = hostpath.ConfigFile
	}
	return s
}

// load reads the source. A bundle must be there too, except that a host may delete the one that it joined from.
func (j *joinFlags) load(source config.Source, joined *membership) (config.Config, config.Mistakes) {
	cfg, err := source.Load()
	mistakes, _ := errors.AsType[config.Mistakes](err)
	for i, m := range mistakes {
		if j.inherited.Set() && strings.HasPrefix(m.Field, "node.proxy.") {
			mistakes[i].Message += ` (HTTPS_PROXY, HTTP_PROXY and NO_PROXY apply unless flags replace them; --proxy="" uses none)`
		}
	}
	if cfg.Node.Bundle != "" && (joined == nil || j.given.Node.Bundle != "") {
		if bundle, err := oci.OpenBundle(cfg.Node.Bundle); err != nil {
			mistakes = append(mistakes, config.Mistake{Field: "node.bundle", Message: err.Error()})
		} else {
			bundle.Close()
		}
	}
	return cfg, mistakes
}

// membership is what a host was admitted as.
type membership struct {
	config     config.Config
	credential *controllerlink.Credential
}

// findMembership returns nil for a host that was never admitted.
func findMembership() (*membership, error) {
	state := installedState()
	credential, err := controllerlink.StoredCredential(string(state))
	if err != nil || credential == nil {
		return nil, err
	}
	cfg, err := config.LastGood(state).Load()
	if err != nil || cfg == nil {
		return nil, err
	}
	return &membership{config: *cfg, credential: credential}, nil
}

// allows refuses settings that would make a running node into another one.
func (m *membership) allows(next config.Config) error {
	var change string
	switch {
	case m == nil:
		return nil
	case next.Name != m.config.Name:
		change = "take the name " + next.Name
	case next.State() != m.config.State():
		change = "move its state from " + string(m.config.State())
	case next.Identity.KeyFile != m.config.Identity.KeyFile:
		change = "change between a TPM and a key file"
	case !m.trusts(next.Controller):
		change = "join a controller with another CA"
	default:
		return nil
	}
	return fmt.Errorf("this host has already joined %s as %s, and cannot %s without `berth reset`; nothing was changed",
		m.credential.Grant.Controller.URL, m.config.Name, change)
}

func (m *membership) trusts(c config.Controller) bool {
	known := slices.Concat(caHashes(m.config.Controller), caHashes(config.Controller{CA: m.credential.Grant.Controller.CA}))
	return slices.ContainsFunc(caHashes(c), func(h enroll.Hash) bool { return slices.Contains(known, h) })
}

func caHashes(c config.Controller) []enroll.Hash {
	if c.CAHash != "" {
		return []enroll.Hash{enroll.Hash(c.CAHash)}
	}
	certificates, _ := cert.ParseCertsPEM([]byte(c.CA))
	var hashes []enroll.Hash
	for _, ca := range certificates {
		hashes = append(hashes, enroll.HashKey(ca.RawSubjectPublicKeyInfo))
	}
	return hashes
}
