// Package status is what the daemon tells the command line about the host. It goes through a file in memory, so it can
// be written when the disk is full, and read when the daemon is dead.
package status

import (
	"time"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
)

// State sums up a host.
type State string

// The states of a host.
const (
	NotJoined State = "NotJoined"
	Joining   State = "Joining"
	Ready     State = "Ready"
	NotReady  State = "NotReady"
	// Unknown is the state while the agent is not running. The machine runs without it.
	Unknown State = "Unknown"
)

// Host is the output of `berth status -o json`.
type Host struct {
	Name  string `json:"name,omitempty"`
	State State  `json:"state"`
	// Problems come with the likeliest root cause first.
	Problems []Problem `json:"problems,omitempty"`
	// Steps are those of the present or last attempt to join, since the agent started.
	Steps     []Step     `json:"steps,omitempty"`
	Operation *Operation `json:"operation,omitempty"`

	Agent    Agent     `json:"agent"`
	Identity *Identity `json:"identity,omitempty"`
	Machine  *Machine  `json:"machine,omitempty"`
}

// Problem is something that is wrong, and what to do about it.
type Problem struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// NeedsPerson says that it will not pass by itself. The agent keeps trying all the same.
	NeedsPerson bool `json:"needsPerson,omitempty"`
}

func (p *Problem) Error() string { return p.Message }

// Step is one step of a join.
type Step struct {
	Name    string    `json:"name"`
	Title   string    `json:"title"`
	Detail  string    `json:"detail,omitempty"`
	Started time.Time `json:"startedAt"`
	// Finished stays unset if the step failed.
	Finished time.Time `json:"finishedAt,omitzero"`
}

// Operation is the MachineOperation under way.
type Operation struct {
	Name    string `json:"name"`
	Kind    string `json:"kind"`
	Step    string `json:"step"`
	Message string `json:"message"`
}

// Agent describes the daemon.
type Agent struct {
	Running bool   `json:"running"`
	Version string `json:"version,omitempty"`
	PID     int    `json:"pid,omitempty"`
	// Asked and Answered count the times that the daemon was started or told to try at once, so that a reader can wait
	// for a verdict that is newer than its own change.
	Asked    int `json:"asked,omitempty"`
	Answered int `json:"answered,omitempty"`
}

// Identity describes how the host is known to the cluster.
type Identity struct {
	Controller string    `json:"controller"`
	KeyType    string    `json:"keyType"`
	KeyHash    string    `json:"keyHash"`
	RenewsAt   time.Time `json:"renewsAt"`
}

// Machine describes what the machine runs.
type Machine struct {
	NodeName          string `json:"nodeName"`
	NodeIP            string `json:"nodeIP,omitempty"`
	Image             string `json:"image"`
	ImageDigest       string `json:"imageDigest"`
	KubernetesVersion string `json:"kubernetesVersion"`
	Slot              string `json:"slot"`
	// Configuration names the MachineConfigurationVersion, if there is one.
	Configuration string `json:"configuration,omitempty"`
}

// File holds the daemon's latest report.
var File = durable.State[Host]{Path: hostpath.Status, Format: 1}
