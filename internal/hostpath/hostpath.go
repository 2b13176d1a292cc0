// Package hostpath is the one place that knows where Berth keeps things on a host.
package hostpath

import "path/filepath"

// The host's configuration.
const (
	ConfigDir  = "/etc/berth"
	ConfigFile = ConfigDir + "/config.yaml"
	DropInDir  = ConfigDir + "/config.d"
)

// DefaultState is where a host keeps what must outlive a reboot, unless --state-dir says otherwise.
const DefaultState State = "/var/lib/berth"

// State is the state folder.
type State string

func (s State) join(elem ...string) string {
	return filepath.Join(append([]string{string(s)}, elem...)...)
}

// Store holds the unpacked layers.
func (s State) Store() string { return s.join("store") }
