package clusterconfig

import "k8s.io/apimachinery/pkg/types"

// HeartbeatPrefix, before a Machine's name, names the Lease in MachineNamespace that its agent renews.
const HeartbeatPrefix = "agent-"

// TokenExpiresAnnotation, on that Lease, says when the agent's token runs out.
const TokenExpiresAnnotation = "berth.unbounded-cloud.io/token-expires"

const (
	// SupportNamespace holds the support bundles, apart from all that is secret. Each is a ConfigMap with one entry.
	SupportNamespace = "berth-support"
	SupportBundleKey = "bundle.tar.gz"
	// SupportBundleLabel, on such a ConfigMap, names its Machine.
	SupportBundleLabel = "berth.unbounded-cloud.io/support-bundle"
)

// SupportBundleName names the ConfigMap that a SupportBundle operation fills.
func SupportBundleName(operation types.UID) string { return "bundle-" + string(operation) }
