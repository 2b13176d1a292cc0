package clusterconfig

import "k8s.io/apimachinery/pkg/types"

// HeartbeatPrefix and a Machine's name make that of the Lease in MachineNamespace that its agent renews.
const HeartbeatPrefix = "agent-"

// TokenExpiresAnnotation says on that Lease when the agent's token runs out.
const TokenExpiresAnnotation = "berth.unbounded-cloud.io/token-expires"

// Support bundles have a namespace of their own, apart from all that is secret. Each is a ConfigMap with one entry, and
// with a label that names its Machine.
const (
	SupportNamespace   = "berth-support"
	SupportBundleKey   = "bundle.tar.gz"
	SupportBundleLabel = "berth.unbounded-cloud.io/support-bundle"
)

// SupportBundleName names the ConfigMap that a SupportBundle operation fills.
func SupportBundleName(operation types.UID) string { return "bundle-" + string(operation) }
