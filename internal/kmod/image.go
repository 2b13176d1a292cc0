package kmod

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"

	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/sysctl"
)

// object is one module to load.
type object struct {
	name string
	// file is empty for one of the host's own, on which another depends.
	file string
	// builtFor is the kernel that it was compiled against.
	builtFor string
}

// Check says why a build could not be loaded from its image, which is mounted at root. It changes nothing.
func Check(ctx context.Context, b node.ModuleBuild, root string) error {
	_, err := plan(ctx, b, root)
	return err
}

// plan lists what to load, each after all that it depends on. It reads the modules themselves, so an image needs no
// depmod.
func plan(ctx context.Context, b node.ModuleBuild, root string) ([]object, error) {
	if !sysctl.OwnsKernel() {
		return nil, errors.New("this host is a container, and the kernel is not its own")
	}
	if _, err := exec.LookPath("modinfo"); err != nil {
		return nil, errors.New("the host has no modinfo; install kmod")
	}
	if _, err := firmwareDir(b, root); err != nil {
		return nil, err
	}
	files, err := findObjects(b, root)
	if err != nil {
		return nil, err
	}
	p := planner{kernel: b.Kernel, files: files}
	for _, name := range b.Load {
		if files[name] == "" && (name == b.Load[len(b.Load)-1] || !hostHas(ctx, name)) {
			return nil, fmt.Errorf("the image has no %s.ko below %s", name, path.Join(b.Dir, "lib/modules", b.Kernel))
		}
		if err := p.add(ctx, name); err != nil {
			return nil, err
		}
	}
	return p.order, nil
}

type planner struct {
	kernel string
	files  map[string]string
	seen   []string
	order  []object
}

func (p *planner) add(ctx context.Context, name string) error {
	if slices.Contains(p.seen, name) {
		return nil
	}
	p.seen = append(p.seen, name)
	o := object{name: name, file: p.files[name]}
	if o.file == "" {
		if !hostHas(ctx, name) {
			return fmt.Errorf("it depends on %s, which neither the image nor the host has", name)
		}
		p.order = append(p.order, o)
		return nil
	}
	magic, err := inform(ctx, "vermagic", o.file)
	if err != nil || magic == "" {
		return fmt.Errorf("%s is not a kernel module that the host's modinfo can read", filepath.Base(o.file))
	}
	// A kernel with versioned symbols takes a module of another build whose symbols agree.
	if o.builtFor, _, _ = strings.Cut(magic, " "); o.builtFor != p.kernel && !strings.Contains(magic, " modversions") {
		return fmt.Errorf("%s was built for the kernel %s, and the host runs %s", name, o.builtFor, p.kernel)
	}
	depends, err := inform(ctx, "depends", o.file)
	if err != nil {
		return err
	}
	for below := range strings.FieldsFuncSeq(depends, func(r rune) bool { return r == ',' }) {
		if err := p.add(ctx, node.ModuleName(below)); err != nil {
			return err
		}
	}
	p.order = append(p.order, o)
	return nil
}

func hostHas(ctx context.Context, name string) bool {
	_, err := inform(ctx, "name", name)
	return err == nil || present(name)
}

var objectFile = regexp.MustCompile(`^(.+)\.ko(\.(gz|xz|zst))?$`)

// findObjects returns the file of each module that the image has for the build's kernel.
func findObjects(b node.ModuleBuild, root string) (map[string]string, error) {
	all := path.Join(b.Dir, "lib/modules")
	dir, err := securejoin.SecureJoin(root, path.Join(all, b.Kernel))
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(dir); err != nil {
		var kernels []string
		entries, _ := os.ReadDir(filepath.Dir(dir))
		for _, e := range entries {
			kernels = append(kernels, e.Name())
		}
		if len(kernels) == 0 {
			return nil, fmt.Errorf("the image has nothing in %s; see modprobe.dirName", all)
		}
		return nil, fmt.Errorf("the image has modules for the kernel %s, and the host runs %s", strings.Join(kernels, " and "), b.Kernel)
	}
	files := map[string]string{}
	return files, filepath.WalkDir(dir, func(file string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if found := objectFile.FindStringSubmatch(e.Name()); found != nil && !e.IsDir() {
			files[node.ModuleName(found[1])], err = securejoin.SecureJoin(root, strings.TrimPrefix(file, root))
		}
		return err
	})
}
