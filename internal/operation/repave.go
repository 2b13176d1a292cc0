package operation

import "time"

// The defaults of a NodeRepave's parameters.
const (
	DefaultSettle        = 30 * time.Second
	DefaultHealthTimeout = 5 * time.Minute
)

const (
	maxHealthWait = 30 * time.Minute
	// StageLimit bounds the pull, the downloads and the building of the idle slot.
	StageLimit = 2 * time.Hour
	// OutageLimit is how long a new version may stay on trial while the API server is out of reach.
	OutageLimit = 30 * time.Minute
)

// The reasons for which a NodeRepave fails that hold against what it was to install, and so halt a rollout.
const (
	// ReasonRejected says that staging found it unfit. The node was not touched.
	ReasonRejected = "Rejected"
	// ReasonRolledBack says that the node was not healthy on it, and went back.
	ReasonRolledBack = "RolledBack"
)

// The reasons for which a NodeRepave fails that say nothing of what it was to install.
const (
	// ReasonStagingFailed says that it could not be fetched or stored.
	ReasonStagingFailed = "StagingFailed"
	// ReasonBlocked says that a PodDisruptionBudget holds one of its pods. The node was not touched.
	ReasonBlocked = "Blocked"
	// ReasonWindowClosed says that notAfter passed before the node was touched.
	ReasonWindowClosed = "WindowClosed"
	// ReasonSuperseded says that the Machine should by now run something else, or needs more than upTo allows.
	ReasonSuperseded = "Superseded"
	// ReasonUnconfirmed says that the node went back for lack of proof: the cluster was out of reach, or the node was
	// no healthier before.
	ReasonUnconfirmed = "Unconfirmed"
)
