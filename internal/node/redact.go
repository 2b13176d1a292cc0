package node

import "slices"

// Hidden stands in the place of a secret.
const Hidden = "(hidden)"

// Redacted is the spec as it may be shown.
func (s Spec) Redacted() Spec {
	s.Live.Proxy, s.CredentialProviders = s.Live.Proxy.Redacted(), RedactedProviders(s.CredentialProviders)
	s.Live.Logins = slices.Clone(s.Live.Logins)
	for i := range s.Live.Logins {
		s.Live.Logins[i].Password = Hidden
	}
	return s
}

// RedactedProviders hides the values of their environments.
func RedactedProviders(providers []CredentialProvider) []CredentialProvider {
	providers = slices.Clone(providers)
	for i := range providers {
		providers[i].Env = slices.Clone(providers[i].Env)
		for j := range providers[i].Env {
			providers[i].Env[j].Value = Hidden
		}
	}
	return providers
}
