package v1alpha3

import "strings"

// HostKey is the hash of the key that is pinned to the Machine, or else of the one that it lists, or "".
func (m *Machine) HostKey() string {
	if pin := m.Status.Identity; pin != nil && pin.KeyHash != "" {
		return pin.KeyHash
	}
	_, listed := m.ListedKey()
	return listed
}

// ListedKey is the key that the Machine's spec names, with its hash in lower case. Both are empty if it names none.
func (m *Machine) ListedKey() (KeyType, string) {
	switch id := m.Spec.Identity; {
	case id != nil && id.EKHash != "":
		return KeyTypeTPM, strings.ToLower(id.EKHash)
	case id != nil && id.KeyFileHash != "":
		return KeyTypeKeyFile, strings.ToLower(id.KeyFileHash)
	}
	return "", ""
}
