// Package egressflags holds the proxy flags that the host's commands and the plugin's installers share.
package egressflags

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/berth-project/berth/internal/egress"
)

// Flags are --proxy, --no-proxy and --proxy-cluster.
type Flags struct {
	set     *pflag.FlagSet
	url     string
	noProxy []string
	cluster bool
}

// Add declares the flags.
func Add(set *pflag.FlagSet) *Flags {
	f := &Flags{set: set}
	set.StringVar(&f.url, "proxy", "", "the `URL` of the host's HTTP proxy; empty for none")
	set.StringSliceVar(&f.noProxy, "no-proxy", nil, "`names`, domains and ranges that the host reaches without the proxy")
	set.BoolVar(&f.cluster, "proxy-cluster", false, "reach the controller and the API server through the proxy too")
	return f
}

// ApplyTo lays the flags that were given over a proxy.
func (f *Flags) ApplyTo(p *egress.Proxy) {
	if f.set.Changed("proxy") {
		if p.HTTP, p.HTTPS = f.url, f.url; f.url == "" {
			*p = egress.Proxy{}
		}
	}
	if f.set.Changed("no-proxy") {
		p.NoProxy = slices.Collect(strings.FieldsSeq(strings.Join(f.noProxy, " ")))
	}
	if f.set.Changed("proxy-cluster") {
		p.Cluster = f.cluster
	}
}
