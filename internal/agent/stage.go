package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/nspawn"
)

// examineTimeout bounds the programs that are run to judge an image.
const examineTimeout = time.Minute

// stage fills the slot that next names, and completes next.
func (d *daemon) stage(ctx context.Context, next *commit, c platform.Contents) (err error) {
	next.Image, next.Spec.ImageDigest, next.Spec.ImageKubelet, next.Modules = c.Image, c.Image.Digest, c.ImageKubelet, c.Modules
	for _, d := range c.Downloads {
		next.Programs = append(next.Programs, program{Name: d.Name, Version: d.Version, SHA256: d.SHA256})
	}
	next.KubernetesVersion, err = d.host.Stage(ctx, next.Slot, &next.Spec, c)
	return err
}

func (h *realHost) Stage(ctx context.Context, name string, next *node.Spec, c platform.Contents) (kubelet string, err error) {
	next.Reserved = reserve(ctx)
	state, spec := h.state, *next
	if _, err := hostBinds(ctx, state, spec.HostMounts); err != nil {
		return "", err
	}
	slot, err := (&commit{Slot: name, Image: c.Image}).slot(state)
	if err != nil {
		return "", err
	}
	keepsCapability, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	var files []nspawn.File
	for _, f := range node.SlotFiles(spec, node.Host{CannotLowerOOMScore: keepsCapability == 0}) {
		files = append(files, nspawn.File(f))
	}
	if err := slot.Fill(files); err != nil {
		return "", err
	}
	if err := bootstrap.LoadModules(ctx, state); err != nil {
		return "", err
	}
	err = slot.Examine(inTime(ctx, spec.Image, func(ctx context.Context, tree nspawn.Tree) (err error) {
		if err := verify(ctx, tree, c); err != nil {
			return err
		}
		if kubelet, err = examine(ctx, tree, spec); err != nil {
			return unusable(spec.Image, err)
		}
		return nil
	}))
	return kubelet, errors.Join(err, slotImage(state, name).Save(&c.Image))
}

// inTime bounds a look at an image. A program that ran out of time says nothing about the image, so neither does look.
func inTime(ctx context.Context, image string, look func(context.Context, nspawn.Tree) error) func(nspawn.Tree) error {
	return func(tree nspawn.Tree) error {
		ctx, cancel := context.WithTimeout(ctx, examineTimeout)
		defer cancel()
		if err := look(ctx, tree); ctx.Err() == nil {
			return err
		}
		return fmt.Errorf("the programs of %s did not tell their versions within %s; the host may be overloaded", image, examineTimeout)
	}
}

// unusable blames the image, unless it is the host that could not run its programs.
func unusable(image string, cause error) error {
	if slices.ContainsFunc([]error{unix.ENOMEM, unix.EAGAIN, unix.EMFILE, unix.ENFILE, unix.EIO}, func(e error) bool { return errors.Is(cause, e) }) {
		return fmt.Errorf("looking at %s: %w", image, cause)
	}
	return newProblem(reasonImageUnusable, needsPerson, "%s cannot be a node: %v", image, cause)
}

// checkSystem looks for what no download brings.
func checkSystem(ctx context.Context, tree nspawn.Tree) error {
	missing := slices.DeleteFunc([]string{"sh", "cat", "systemctl"}, func(program string) bool {
		_, found := tree.Find(program)
		return found
	})
	if len(missing) > 0 {
		return fmt.Errorf("it has no %s", strings.Join(missing, ", no "))
	}
	// Running init shows that its loader and libraries resolve, which a layer with a real /lib would undo.
	init, found := tree.Find("/usr/lib/systemd/systemd")
	if !found {
		init = "/lib/systemd/systemd"
	}
	_, err := tree.Output(ctx, init, "--version")
	return err
}

// examine returns the kubelet's version.
func examine(ctx context.Context, tree nspawn.Tree, spec node.Spec) (string, error) {
	if err := checkSystem(ctx, tree); err != nil {
		return "", err
	}
	for _, p := range spec.CredentialProviders {
		if _, found := tree.Find(p.Path()); !found {
			return "", fmt.Errorf("it has no credential provider %s; add it to the image, or name a file on the host as its program", p.Path())
		}
	}
	if err := checkPlugins(ctx, tree.Output, spec.LocalDNS); err != nil {
		return "", err
	}
	return kubeletVersion(ctx, tree)
}

func kubeletVersion(ctx context.Context, tree nspawn.Tree) (string, error) {
	version, err := programs.Kubernetes.Version(ctx, tree)
	if err == nil && version == "" {
		err = errors.New("`kubelet --version` prints no version")
	}
	return "v" + version, err
}
