package node

import "cmp"

// ProviderDir is where the kubelet looks for credential providers.
const ProviderDir = "/usr/local/libexec/kubelet-credential-providers"

// CredentialProvider is a program that gives the kubelet logins for pods' images. All but Program is as in the
// kubelet's CredentialProviderConfig.
type CredentialProvider struct {
	Name                 string     `json:"name"`
	APIVersion           string     `json:"apiVersion,omitempty"`
	MatchImages          []string   `json:"matchImages"`
	DefaultCacheDuration string     `json:"defaultCacheDuration,omitempty"`
	Args                 []string   `json:"args,omitempty"`
	Env                  []Variable `json:"env,omitempty"`
	// Program is a file on the host that is copied into the slot. Without it, the image must have Name in ProviderDir.
	Program string `json:"program,omitempty"`
}

// Variable is one of a program's environment.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Path is where the machine has the program.
func (p CredentialProvider) Path() string { return ProviderDir + "/" + p.Name }

// providers gives the credential providers as the kubelet wants them.
func (s Spec) providers() []CredentialProvider {
	var providers []CredentialProvider
	for _, p := range s.CredentialProviders {
		p.Program, p.APIVersion = "", cmp.Or(p.APIVersion, "credentialprovider.kubelet.k8s.io/v1")
		p.DefaultCacheDuration = cmp.Or(p.DefaultCacheDuration, "5m")
		providers = append(providers, p)
	}
	return providers
}
