package v1alpha3

// The reasons of MachineConditionReady until the Node has first been Ready, beside ReasonReset.
const (
	ReasonKeyRevoked      = "KeyRevoked"
	ReasonNoHost          = "NoHost"
	ReasonProvisioning    = "Provisioning"
	ReasonBootstrapFailed = "BootstrapFailed"
	ReasonJoining         = "Joining"
)

// The reasons of MachineConditionReady from then on.
const (
	ReasonNodeReady     = "NodeReady"
	ReasonHostUnhealthy = "HostUnhealthy"
	ReasonHostSilent    = "HostSilent"
	ReasonNodeNotReady  = "NodeNotReady"
	ReasonNodeDeleted   = "NodeDeleted"
	ReasonPoweredOff    = "PoweredOff"
	ReasonRebooting     = "Rebooting"
	ReasonReplacing     = "Replacing"
)

// MachineConditionAgentSilent is there, and True, while the agent's heartbeat is overdue. The node runs without its
// agent, so this does not bear on readiness.
const MachineConditionAgentSilent = "AgentSilent"
