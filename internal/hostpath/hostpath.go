// Package hostpath is the one place that knows where Berth keeps things on a host.
package hostpath

import "path/filepath"

// The host's configuration.
const (
	ConfigDir  = "/etc/berth"
	ConfigFile = ConfigDir + "/config.yaml"
	DropInDir  = ConfigDir + "/config.d"
)

// What lasts only until the host reboots.
const (
	RunDir = "/run/berth"
	// Status is the daemon's report to the command line.
	Status = RunDir + "/status.json"
	// HostLock is held by whichever process may change the host, which is normally the daemon.
	HostLock = RunDir + "/host.lock"
	// CommandLock makes commands that stop the daemon take turns.
	CommandLock = RunDir + "/command.lock"
	// Baseline is what the host's network held before the machine first started.
	Baseline = RunDir + "/baseline.json"
	// Modules records the kernel modules that have been loaded from images, and ModulesLock guards it.
	Modules     = RunDir + "/modules.json"
	ModulesLock = RunDir + "/modules.lock"
	// NetworkLock makes the agent and a starting machine take turns at the pod network.
	NetworkLock = RunDir + "/network.lock"
	// MachineRuntime holds the files that the machine shares with the host.
	MachineRuntime = RunDir + "/machine"
)

// The host's units.
const (
	UnitDir     = "/etc/systemd/system"
	AgentUnit   = "berth-agent.service"
	MachineUnit = "berth-machine.service"
)

// PackagedBinary is where the deb and the rpm put berth. No unit runs it: the agent is a copy in the state folder.
const PackagedBinary = "/usr/bin/berth"

// DefaultState is where a host keeps what must outlive a reboot, unless --state-dir says otherwise.
const DefaultState State = "/var/lib/berth"

// State is the state folder.
type State string

func (s State) join(elem ...string) string {
	return filepath.Join(append([]string{string(s)}, elem...)...)
}

// Store holds the unpacked layers.
func (s State) Store() string { return s.join("store") }

// Downloads holds unfinished downloads, so that they can be resumed.
func (s State) Downloads() string { return s.join("downloads") }

// Binary is the installed agent.
func (s State) Binary() string { return s.join("bin", "berth") }

// Ledger lists the changes made to the host.
func (s State) Ledger() string { return s.join("ledger.json") }

// Config is the last configuration that was valid.
func (s State) Config() string { return s.join("config.json") }

// JoinToken exists only until the host is admitted.
func (s State) JoinToken() string { return s.join("join-token") }

// KeyFile is the identity of a host without a TPM.
func (s State) KeyFile() string { return s.join("host-key.pem") }

// Credential is the controller's latest grant.
func (s State) Credential() string { return s.join("credential.json") }

// Committed is what the machine runs.
func (s State) Committed() string { return s.join("committed.json") }

// Network is the pod network as the controller last published it.
func (s State) Network() string { return s.join("network.json") }

// WireGuardKey is the node's private key in that network.
func (s State) WireGuardKey() string { return s.join("wireguard.key") }

// Journal holds the operation under way, and the results of the latest ones.
func (s State) Journal() string { return s.join("operations.json") }

// Reserve is deleted to make room for the journal on a full disk.
func (s State) Reserve() string { return s.join("reserve") }

// Candidate is a new agent that is on trial.
func (s State) Candidate() string { return s.join("bin", "berth-candidate") }

// Package records what became of the build at PackagedBinary.
func (s State) Package() string { return s.join("package.json") }

// Stamp shows that the folder is Berth's. Reset deletes nothing in a folder that merely has the same names in it.
func (s State) Stamp() string { return s.join(".berth") }

// ResetMark exists from the start of a reset to its end.
func (s State) ResetMark() string { return s.join("resetting") }

// Slots holds the two slots.
func (s State) Slots() string { return s.join("slots") }

// Kubelets holds the kubelets that have replaced a slot's own under a running machine.
func (s State) Kubelets() string { return s.join("slots", "kubelets") }

// Checkpoint holds the node's own records as they were before the version that is on trial.
func (s State) Checkpoint() string { return s.join("slots", "checkpoint") }

// Firmware holds that of the kernel modules from images.
func (s State) Firmware() string { return s.join("slots", "firmware") }

// ISCSIClient is the script by which the machine runs the host's iscsiadm. Nothing in /run may be executed.
func (s State) ISCSIClient() string { return s.join("slots", "iscsiadm") }

// ModuleLoads counts the loads of kernel modules that the host has not survived.
func (s State) ModuleLoads() string { return s.join("slots", "module-loads") }

// Data holds all that outlives a slot.
func (s State) Data() string { return s.join("data") }

// Root is the machine's root folder: what the machine has at /X, outside its slot, is at Root/X.
func (s State) Root() string { return s.join("data", "root") }

// Entries lists all that Berth puts in the state folder.
func (s State) Entries() []string {
	return []string{
		filepath.Dir(s.Binary()), s.Store(), s.Downloads(), s.Ledger(), s.Config(), s.JoinToken(), s.KeyFile(), s.Credential(),
		s.Committed(), s.Network(), s.WireGuardKey(), s.Journal(), s.Package(), s.Reserve(), s.Slots(), s.Data(), s.ResetMark(), s.Stamp(),
	}
}
