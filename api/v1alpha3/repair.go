package v1alpha3

import "k8s.io/apimachinery/pkg/util/intstr"

// RepairPolicy has the controller reboot a node that stays NotReady: first the node, then its host, then through the
// BMC. It saves a support bundle before each, keeps to updateStrategy.maxUnavailable, and never reinstalls anything.
type RepairPolicy struct {
	// Whether to repair at all. The default is false.
	Enabled bool `json:"enabled,omitempty"`
	// How long a node must be NotReady before the first step, and the least time from one step to the next. The
	// default is 600.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=86400
	AfterSeconds *int32 `json:"afterSeconds,omitempty"`
	// The last step to take. The default is HostHardReboot, which is left out for a host without a BMC.
	// +kubebuilder:validation:Enum=NodeReboot;HostSoftReboot;HostHardReboot
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Schemaless
	UpTo OperationKind `json:"upTo,omitempty"`
	// No step begins while more nodes than this are NotReady, since the cause is then likely elsewhere. It is a number,
	// or a share such as "20%" (rounded down, but to no less than 1), and holds for the configuration's Machines as a
	// whole and for those in each Site. The default is "20%".
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",message="must be a number from 1, or a percentage from 1% to 100%"
	MaxUnhealthy *intstr.IntOrString `json:"maxUnhealthy,omitempty"`
}

// MachineConditionRepairing is there while a node is due for repair, and True while a step is under way. It does not
// bear on readiness.
const MachineConditionRepairing = "Repairing"

// The reasons for which MachineConditionRepairing is False, beside ReasonWaiting and ReasonPoweredOff.
const (
	ReasonTooManyUnhealthy = "TooManyUnhealthy"
	ReasonCordoned         = "Cordoned"
	ReasonOutOfReach       = "OutOfReach"
	ReasonExhausted        = "Exhausted"
)

// ReasonObserving makes MachineConditionRepairing Unknown for a while after repair has been held back, since the host
// may be on its way up.
const ReasonObserving = "Observing"
