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
	"github.com/berth-project/berth/nspawn"
)

// inPlace returns the commit with new settings that need no other slot.
func (c commit) inPlace(desired configuration, spec node.Spec) commit {
	spec.ImageDigest, spec.ImageKubelet, spec.KubeletDir = c.Image.Digest, c.Spec.ImageKubelet, c.Spec.KubeletDir
	spec.Reserved = c.Spec.Reserved
	c.Spec, c.Configuration, c.Update = spec, desired, nil
	return c
}

// stageKubelet copies the kubelet of these contents to where the running machine can see it, since a mounted overlay
// takes no further layer, and makes next name it.
func stageKubelet(ctx context.Context, state hostpath.State, next *commit, c contents) error {
	return lookAt(ctx, state, c.image, func(ctx context.Context, tree nspawn.Tree) error {
		if err := c.verify(ctx, tree); err != nil {
			return err
		}
		version, err := kubeletVersion(ctx, tree)
		if err != nil {
			return unusable(next.Spec.Image, err)
		}
		from, err := tree.Open("kubelet")
		if err != nil {
			return err
		}
		defer from.Close()
		name, err := keepKubelet(state, version, from)
		next.KubernetesVersion, next.Spec.KubeletDir = version, path.Join(node.Kubelets, name)
		return err
	})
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
