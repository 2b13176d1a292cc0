package agent

import (
	"net/netip"
	"path/filepath"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/nspawn"
)

// commit is what the machine runs. With the slot and the layers that it names, it is all that a start needs.
type commit struct {
	Slot              string      `json:"slot"`
	Spec              node.Spec   `json:"spec"`
	Image             image.Image `json:"image"`
	KubernetesVersion string      `json:"kubernetesVersion"`
	// Configuration is the version that Spec was resolved with.
	Configuration configuration `json:"configuration,omitzero"`
	// Programs were downloaded, and are the top layers of Image in the same order.
	Programs []program `json:"programs,omitempty"`
	// Modules are the images of Spec's kernel modules, for the running kernel and for others that the host has.
	Modules []image.Image `json:"modules,omitempty"`
	// Bootstrapped is set once this slot's kubelet has registered its Node.
	Bootstrapped bool `json:"bootstrapped,omitempty"`
	// Served is set once that Node has been Ready. Until then there is nothing to disturb, and new settings apply at once.
	Served bool `json:"served,omitempty"`
	// NodeIP is the address that the node has served on. It is taken again whenever the host has it.
	NodeIP netip.Addr `json:"nodeIP,omitzero"`
	Update *update    `json:"update,omitempty"`
}

// diff lists what it takes to bring the machine to a spec.
func (c *commit) diff(next node.Spec) node.Changes { return c.Spec.Diff(next, c.KubernetesVersion) }

// confirmed is the configuration that the cluster is told of: one on probation does not count yet.
func (c *commit) confirmed() configuration {
	if c.Update != nil && c.Update.Previous != nil {
		return c.Update.Previous.Configuration
	}
	return c.Configuration
}

// program is one download, as it was when the slot was staged.
type program struct {
	Name    programs.Name `json:"name"`
	Version string        `json:"version"`
	SHA256  string        `json:"sha256"`
}

func commitFile(state hostpath.State) durable.State[commit] {
	return durable.State[commit]{Path: state.Committed(), Format: 1}
}

// idleSlot names the slot that is not committed.
func idleSlot(c *commit) string {
	if c != nil && c.Slot == "a" {
		return "b"
	}
	return "a"
}

func (c *commit) slot(state hostpath.State) (nspawn.Slot, error) {
	layers, err := layersOf(state, c.Image)
	return nspawn.Slot{Dir: filepath.Join(state.Slots(), c.Slot), Layers: layers}, err
}

func layersOf(state hostpath.State, img image.Image) ([]string, error) {
	store, err := image.Open(state.Store())
	if err != nil {
		return nil, err
	}
	return store.Dirs(img)
}

// onHost is where the host finds a lasting path of the machine, whose links lead within the machine's root.
func onHost(state hostpath.State, path string) string {
	if resolved, err := securejoin.SecureJoin(state.Root(), path); err == nil {
		return resolved
	}
	return filepath.Join(state.Root(), path)
}

func kubeletPKI(state hostpath.State) string { return onHost(state, node.KubeletPKI) }
