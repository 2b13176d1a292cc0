package agent

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/nspawn"
)

// inPlace returns the commit with new settings that need no other slot.
func (c commit) inPlace(desired configuration, spec node.Spec) commit {
	spec.ImageDigest, spec.ImageKubelet, spec.KubeletDir = c.Image.Digest, c.Spec.ImageKubelet, c.Spec.KubeletDir
	spec.Reserved = c.Spec.Reserved
	c.Spec, c.Configuration, c.Update = spec, desired, nil
	return c
}

// StageKubelet copies the kubelet to where the running machine can see it, since a mounted overlay takes no further layer.
func (h *realHost) StageKubelet(ctx context.Context, next *node.Spec, c platform.Contents) (version string, err error) {
	err = lookAt(ctx, h.state, c.Image, func(ctx context.Context, tree nspawn.Tree) (err error) {
		if err := verify(ctx, tree, c); err != nil {
			return err
		}
		if version, err = kubeletVersion(ctx, tree); err != nil {
			return unusable(next.Image, err)
		}
		from, err := tree.Open("kubelet")
		if err != nil {
			return err
		}
		defer from.Close()
		name, err := keepKubelet(h.state, version, from)
		next.KubeletDir = path.Join(node.Kubelets, name)
		return err
	})
	return version, err
}

// keepKubelet returns the name of a new folder. One that no commit comes to name is collected.
func keepKubelet(state hostpath.State, version string, program io.Reader) (string, error) {
	if err := durable.MkdirAll(state.Kubelets(), 0o755); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(state.Kubelets(), version+"-")
	if err != nil {
		return "", err
	}
	to, err := os.OpenFile(filepath.Join(dir, "kubelet"), os.O_WRONLY|os.O_CREATE, 0o755)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(to, program)
	return filepath.Base(dir), errors.Join(err, to.Sync(), to.Close(), durable.SyncDir(dir), durable.SyncDir(state.Kubelets()))
}

// lookAt lets look run the programs of an image in the store.
func lookAt(ctx context.Context, state hostpath.State, img image.Image, look func(context.Context, nspawn.Tree) error) error {
	layers, err := layersOf(state, img)
	if err != nil {
		return err
	}
	return nspawn.ExamineImage(layers, inTime(ctx, img.Ref, look))
}
