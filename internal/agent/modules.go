package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/kmod"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/status"
	"github.com/berth-project/berth/nspawn"
)

// storedModule returns a build together with its image, if that is among these.
func storedModule(state hostpath.State, b node.ModuleBuild, images []image.Image) (kmod.Module, bool) {
	i := slices.IndexFunc(images, func(img image.Image) bool { return img.Ref == b.Image })
	if i < 0 {
		return kmod.Module{ModuleBuild: b}, false
	}
	return kmod.Module{ModuleBuild: b, Digest: images[i].Digest, Open: func(use func(string) error) error {
		layers, err := layersOf(state, images[i])
		if err != nil {
			return err
		}
		return nspawn.ExamineImage(layers, func(tree nspawn.Tree) error { return use(tree.Dir()) })
	}}, true
}

// loadableModules are those for which the store has an image for the running kernel.
func (c *commit) loadableModules(state hostpath.State) (modules []kmod.Module) {
	for _, wanted := range c.Spec.KernelModules {
		if m, stored := storedModule(state, wanted.For(thisHost.Kernel()), c.Modules); stored {
			modules = append(modules, m)
		}
	}
	return modules
}

// pullModules fetches a spec's modules for the running kernel, and rejects any that could not be loaded. One that is
// among those that the machine has now is not held against the new settings: it is the host's kernel that has changed.
func pullModules(ctx context.Context, state hostpath.State, link *controllerlink.Link, spec node.Spec, now []node.KernelModule,
	show func(string),
) (images []image.Image, err error) {
	kernel := thisHost.Kernel()
	for _, wanted := range spec.KernelModules {
		b := wanted.For(kernel)
		img, err := image.Image{}, unusableModule(b, b.Unmapped())
		if b.Image != "" {
			img, err = pullModule(ctx, state, link, spec, wanted, b.Image, show)
		}
		if err == nil {
			m, _ := storedModule(state, b, []image.Image{img})
			err = m.Open(func(root string) error { return unusableModule(b, kmod.Check(ctx, b, root)) })
		}
		unchanged := slices.ContainsFunc(now, func(m node.KernelModule) bool { return reflect.DeepEqual(m.For(kernel), b) })
		if p := classify(err, ""); p != nil && unchanged && slices.Contains(unfit, p.Reason) {
			err = newProblem(reasonModuleNotLoaded, needsPerson, "%s", p.Message)
		}
		if err != nil {
			return nil, err
		}
		images = append(images, img)
	}
	return images, nil
}

func unusableModule(b node.ModuleBuild, cause error) error {
	if cause == nil {
		return nil
	}
	return newProblem(reasonModuleUnusable, needsPerson, "kernel module %s: %v", b.Name, cause)
}

func pullModule(ctx context.Context, state hostpath.State, link *controllerlink.Link, spec node.Spec, m node.KernelModule, ref string,
	show func(string),
) (image.Image, error) {
	spec.Image, spec.ImageDigest = ref, ""
	pull := func() (image.Image, error) {
		with := spec
		for _, login := range slices.Backward(link.Credential().Grant.ModuleLogins[m.PullSecret]) {
			with.Live.Logins = slices.Concat([]node.Login{node.Login(login)}, with.Live.Logins)
		}
		return pullImage(ctx, state, with, show)
	}
	lacksLogins := func() bool { return m.PullSecret != "" && len(link.Credential().Grant.ModuleLogins[m.PullSecret]) == 0 }
	img, err := pull()
	// The last grant may be older than the version or the Secret. To a stranger, some registries deny that an image exists.
	if (m.PullSecret != "" && errors.Is(err, image.ErrDenied)) || (err != nil && lacksLogins()) {
		if err := link.Renew(ctx); err != nil {
			return img, fmt.Errorf("asking for the logins of kernel module %s: %w", m.Name, err)
		}
		if img, err = pull(); err != nil && lacksLogins() {
			err = fmt.Errorf("%w; berth-system has no Secret %s of the type kubernetes.io/dockerconfigjson with a login", err, m.PullSecret)
		}
	}
	if err != nil {
		return img, fmt.Errorf("kernel module %s: %w", m.Name, err)
	}
	return img, nil
}

func (h *realHost) Modules(spec node.Spec, images []image.Image, pullErr error) (states []v1alpha3.KernelModuleStatus) {
	if len(spec.KernelModules) == 0 {
		return nil
	}
	records, readErr := kmod.Records()
	for _, wanted := range spec.KernelModules {
		m, stored := storedModule(h.state, wanted.For(thisHost.Kernel()), images)
		s := v1alpha3.KernelModuleStatus{Name: m.Name, State: v1alpha3.ModuleFailed, Image: m.Image, ImageDigest: m.Digest}
		i := slices.IndexFunc(records, func(r *kmod.Record) bool { return r.Name == m.Name })
		version, loaded := kmod.Loaded(m.Load[len(m.Load)-1])
		switch {
		case m.Image == "":
			s.State, s.Message = v1alpha3.ModuleUnmapped, m.Unmapped().Error()
		case !stored:
			s.State, s.Message = v1alpha3.ModulePending, cmp.Or(pullErr, errors.New("its image is being pulled")).Error()
		case readErr != nil:
			s.Message = readErr.Error()
		case i >= 0 && records[i].Failure != "" && records[i].Key != m.Key():
			s.Message = "the earlier build is still loaded: " + records[i].Failure
		case i >= 0 && records[i].Failure != "":
			s.Message = records[i].Failure
		case i < 0 || !records[i].Done || records[i].Key != m.Key():
			s.State, s.Message = v1alpha3.ModulePending, "it is loaded when the machine starts; reboot the node if that runs"
		case !loaded:
			s.Message = "someone has unloaded it; reboot the node"
		default:
			s.State, s.Version = v1alpha3.ModuleLoaded, fmt.Sprintf("%.100s", version)
			for _, kernel := range thisHost.NewKernels() {
				if _, stored := storedModule(h.state, wanted.For(kernel), images); !stored {
					s.Message = "the host has no image of it for the installed kernel " + kernel
				}
			}
		}
		s.Message = clip(s.Message)
		states = append(states, s)
	}
	return states
}

func moduleProblem(states []v1alpha3.KernelModuleStatus) *status.Problem {
	for _, s := range states {
		if s.State != v1alpha3.ModuleLoaded {
			return newProblem(reasonModuleNotLoaded, s.State != v1alpha3.ModulePending, "kernel module %s: %s", s.Name, s.Message)
		}
	}
	return nil
}
