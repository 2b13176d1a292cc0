package rig

import (
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/berth-project/berth/internal/hostpath"
)

// linkStore gives a host the store that `berth image pull` makes of the default node image. The image is unpacked once
// in a run. Nothing writes to a layer, so all hosts share the layers' files, and with them the page cache.
func (h *Host) linkStore(state string) error {
	run := h.cluster.run
	run.pulled.Do(func() { run.pulled.state, run.pulled.err = h.cluster.pullNodeImage() })
	if run.pulled.err != nil {
		return run.pulled.err
	}
	const script = `mkdir -m 700 -p "$2"; cp -a "$1/store.json" "$2"; cp -al "$1/layers" "$2"`
	return run.Do(exec.Command("sh", "-ec", script, "link", run.pulled.state.Store(), hostpath.State(state).Store())).Err()
}

func (c *Cluster) pullNodeImage() (hostpath.State, error) {
	berth, err := c.run.Program("berth")
	if err != nil {
		return "", err
	}
	state := filepath.Join(c.run.dir, "pulled")
	pull := c.net.command("env", "--ignore-environment", berth, "image", "pull", c.NodeImage, "--plain-http-registry", Registry, "--state-dir", state)
	if err := c.run.Do(pull).Err(); err != nil {
		return "", fmt.Errorf("berth image pull: %w", err)
	}
	return hostpath.State(state), nil
}
