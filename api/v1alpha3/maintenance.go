package v1alpha3

// Maintenance says when and how a rollout may disturb a node. On a Machine, each field that is set replaces its
// configuration's.
type Maintenance struct {
	// The times at which a restart or a repave may begin. Without any, that is always.
	// +kubebuilder:validation:MaxItems=32
	Windows []MaintenanceWindow `json:"windows,omitempty"`
	// The zone of the windows, such as Europe/Oslo. The default is UTC.
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
	// Whether to evict the pods before a repave. The default is true; turn it off where they have nowhere else to go.
	Drain *bool `json:"drain,omitempty"`
}

// MaintenanceWindow is a time of day, on some or all days of the week.
type MaintenanceWindow struct {
	// The days on which it opens. The default is every day.
	// +listType=set
	// +kubebuilder:validation:MaxItems=7
	Days []Weekday `json:"days,omitempty"`
	// When it opens, as HH:MM.
	// +kubebuilder:validation:Pattern=`^([01]?[0-9]|2[0-3]):[0-5][0-9]$`
	Start string `json:"start"`
	// When it closes, as HH:MM. A time that is not after start is on the next day.
	// +kubebuilder:validation:Pattern=`^([01]?[0-9]|2[0-3]):[0-5][0-9]$`
	End string `json:"end"`
}

// Weekday is a day of the week.
//
// +kubebuilder:validation:Enum=Monday;Tuesday;Wednesday;Thursday;Friday;Saturday;Sunday
type Weekday string

// Disruption is what a change costs a node.
//
// +kubebuilder:validation:Enum=Live;Restart;Repave
type Disruption string

// The disruptions, from the least to the most.
const (
	// DisruptionLive leaves the kubelet and the pods running.
	DisruptionLive Disruption = "Live"
	// DisruptionRestart restarts the kubelet, or containerd. The pods keep running.
	DisruptionRestart Disruption = "Restart"
	// DisruptionRepave stops the machine, with its pods, and starts the other slot.
	DisruptionRepave Disruption = "Repave"
)

// Exceeds reports whether d costs more than limit. The empty value costs nothing.
func (d Disruption) Exceeds(limit Disruption) bool {
	rank := map[Disruption]int{DisruptionLive: 1, DisruptionRestart: 2, DisruptionRepave: 3}
	return rank[d] > rank[limit]
}
