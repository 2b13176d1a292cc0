package enroll

import "time"

// SupportBundlePath and the name of a SupportBundle operation take that operation's archive by PUT. The agent
// shows its token as a bearer. The answer is 204, or a Refusal.
const SupportBundlePath = "/v1/support-bundle/"

const (
	// MaxSupportBundle is what fits in a ConfigMap.
	MaxSupportBundle = 900 << 10
	// SupportBundleTimeout is enough for that at 56 kbit/s.
	SupportBundleTimeout = 3 * time.Minute
)
