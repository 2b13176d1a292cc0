// Package checkpoint keeps the records of the kubelet and of containerd from before a new version runs, so that the old
// version can run again whatever the new one makes of them.
//
// In each function, root is the machine's lasting root on the host and dir is the checkpoint's folder. Each is durable
// when it returns, may be repeated after an interruption, and reads no image's files. None touches pods' volumes or
// logs. Deleting dir discards a checkpoint, and frees the blobs that it holds on to.
package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-project/berth/internal/durable"
)

// contents is written last, so a checkpoint without it was never finished.
type contents struct {
	// Kubelet lists the kubelet's files, by their paths in its folder.
	Kubelet []string `json:"kubelet"`
	// Runtime is nil if only the kubelet's files were saved.
	Runtime *runtimeContents `json:"runtime,omitempty"`
}

func contentsFile(dir string) durable.State[contents] {
	return durable.State[contents]{Path: filepath.Join(dir, "contents.json"), Format: 1}
}

// Save replaces the checkpoint with the present records of the kubelet, which must be stopped, and of containerd.
func Save(root, dir string) error { return save(root, dir, true) }

// SaveKubelet replaces the checkpoint with the present records of the kubelet alone. It may be running, since it
// replaces each file in one step.
func SaveKubelet(root, dir string) error { return save(root, dir, false) }

func save(root, dir string, withRuntime bool) (err error) {
	defer explain(&err, "saving the node's records")
	if err := durable.Remove(contentsFile(dir).Path); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	var c contents
	if c.Kubelet, err = saveKubelet(root, dir); err != nil {
		return err
	}
	if withRuntime {
		if c.Runtime, err = saveRuntime(root, dir); err != nil {
			return err
		}
	}
	return contentsFile(dir).Save(&c)
}

func explain(err *error, doing string) {
	if *err != nil {
		*err = fmt.Errorf("%s: %w", doing, *err)
	}
}
