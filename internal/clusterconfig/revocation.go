package clusterconfig

import "strings"

// RevocationPolicy names the admission policy that shuts revoked hosts out, and its binding.
const RevocationPolicy = "berth-revoked"

// The annotations of MachineNamespace from which that policy takes the barred names, each a list with spaces between.
const (
	BarredNodes  = "berth.unbounded-cloud.io/barred-nodes"
	BarredAgents = "berth.unbounded-cloud.io/barred-agents"
)

// RevocationProbes returns a field manager for each barred name. The policy judges a dry run of a RevokedKey's status
// under one as if that kubelet or agent had sent it, so that it can be tried without the right to impersonate.
func RevocationProbes(nodes, agents []string) (managers []string) {
	for _, name := range nodes {
		managers = append(managers, "berth-probe:system:node:"+name)
	}
	for _, name := range agents {
		managers = append(managers, "berth-probe:system:serviceaccount:"+MachineNamespace+":"+name)
	}
	return managers
}

// DeniedAsRevoked reports whether a request failed because the policy found its sender barred.
func DeniedAsRevoked(err error) bool {
	return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+RevocationPolicy+"'") && strings.Contains(err.Error(), "key is revoked")
}
