package config

import (
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/resolve"
)

// Redacted is the configuration as it may be shown.
func (c Config) Redacted() Config {
	c.Node.Proxy = c.Node.Proxy.Redacted()
	c.Node.Downloads = resolve.RedactedDownloads(c.Node.Downloads)
	c.Node.CredentialProviders = node.RedactedProviders(c.Node.CredentialProviders)
	if c.Join.Token != "" {
		c.Join.Token = node.Hidden
	}
	return c
}
