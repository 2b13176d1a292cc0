package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/parts"
)

// Kernels returns the version of the virtual machines' kernel, and that of another one that Debian has built.
func Kernels(ctx context.Context) (own, other string, err error) {
	root, err := vmTree.Dir(ctx)
	if err != nil {
		return "", "", err
	}
	kernels, err := os.ReadDir(filepath.Join(root, "usr/lib/modules"))
	if err != nil || len(kernels) != 1 {
		return "", "", errors.Join(fmt.Errorf("%s has %d kernels, want 1", root, len(kernels)), err)
	}
	return kernels[0].Name(), strings.Replace(kernels[0].Name(), "-cloud", "", 1), nil
}

func headersTree(ctx context.Context) (string, error) {
	own, other, err := Kernels(ctx)
	if err != nil {
		return "", err
	}
	return parts.Tree{Name: "headers", Suite: vmTree.Suite, Packages: []string{"make", "linux-headers-" + own, "linux-headers-" + other}}.Dir(ctx)
}

// ModuleFiles builds lab_hello and lab_base against one kernel's headers, and lays them out in an image as if for
// another. The firmware in /firmware holds the release.
func ModuleFiles(ctx context.Context, builtFor, filedUnder, release string) (parts.Files, error) {
	tree, err := headersTree(ctx)
	if err != nil {
		return nil, err
	}
	source, sourceErr := files.ReadFile("files/module.c")
	script, scriptErr := files.ReadFile("files/mkmodule.sh")
	if err := errors.Join(sourceErr, scriptErr); err != nil {
		return nil, err
	}
	dir, err := parts.Cached("module", fmt.Sprintf("%q", []string{tree, builtFor, release, string(source), string(script)}), func(dir string) error {
		if err := writeFiles(dir, map[string][]byte{"module.c": source}); err != nil {
			return err
		}
		return parts.Run(ctx, "unshare", "--mount", "sh", "-c", string(script), "mkmodule", dir, tree, builtFor, release)
	})
	return parts.Files{
		"opt/lib/modules/" + filedUnder + "/lab_hello.ko":      {From: filepath.Join(dir, "lab_hello.ko")},
		"opt/lib/modules/" + filedUnder + "/extra/lab_base.ko": {From: filepath.Join(dir, "lab_base.ko")},
		"firmware/lab/hello.bin":                               {Mode: 0o644, Content: "firmware " + release},
	}, err
}

// PushFiles pushes an image of one layer.
func (c *Cluster) PushFiles(ctx context.Context, ref string, content parts.Files) (Image, error) {
	layer, err := content.Layer("files")
	if err != nil {
		return Image{}, err
	}
	image, err := parts.Image(v1.Config{Env: []string{"PATH=/bin"}}, layer)
	if err != nil {
		return Image{}, err
	}
	return c.push(ctx, ref, image)
}

// ProbeFiles are busybox and the lab's probe.
func ProbeFiles(ctx context.Context) (parts.Files, error) {
	content, err := busyboxFiles(ctx)
	if err != nil {
		return nil, err
	}
	program, err := labProgram(ctx, "probe")
	content["bin/probe"] = parts.Entry{From: program}
	return content, err
}
