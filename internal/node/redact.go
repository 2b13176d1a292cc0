package node

import (
	"maps"
	"slices"

	"github.com/berth-project/berth/internal/programs"
)

// Hidden stands in the place of a secret.
const Hidden = "(hidden)"

// Redacted is the spec as it may be shown.
func (s Spec) Redacted() Spec {
	s.Live.Proxy, s.CredentialProviders = s.Live.Proxy.Redacted(), RedactedProviders(s.CredentialProviders)
	s.Downloads = maps.Clone(s.Downloads)
	for name, source := range s.Downloads {
		source.BaseURL, source.URL = programs.Redacted(source.BaseURL), programs.Redacted(source.URL)
		s.Downloads[name] = source
	}
	s.Live.Logins = slices.Clone(s.Live.Logins)
	for i := range s.Live.Logins {
		s.Live.Logins[i].Password = Hidden
	}
	return s
}

// RedactedProviders hides their arguments, and the values of their environments.
func RedactedProviders(providers []CredentialProvider) []CredentialProvider {
	providers = slices.Clone(providers)
	for i := range providers {
		providers[i].Args = slices.Repeat([]string{Hidden}, len(providers[i].Args))
		providers[i].Env = slices.Clone(providers[i].Env)
		for j := range providers[i].Env {
			providers[i].Env[j].Value = Hidden
		}
	}
	return providers
}
