package rig

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/nodeimage"
)

const (
	// Busybox idles until it is told to stop, unless a pod gives it another command.
	Busybox      = Registry + "/busybox:lab"
	sandboxImage = Registry + "/sandbox:lab"
)

// podImages makes, by reference, the images that the lab's pods run.
func podImages(ctx context.Context, version string) (map[string]v1.Image, error) {
	idle := []string{"/bin/sh", "-c", "trap 'exit 0' TERM INT; while :; do sleep 86400 & wait; done"}
	images := map[string]v1.Image{}
	for _, recipe := range []struct {
		ref, layer string
		files      func(context.Context) (parts.Files, error)
		config     v1.Config
	}{
		{Busybox, "busybox", busyboxFiles, v1.Config{Cmd: idle}},
		{sandboxImage, "busybox", busyboxFiles, v1.Config{Entrypoint: idle, User: "65535:65535"}},
		{Registry + "/cni:lab", "lab-cni", cniFiles, v1.Config{Entrypoint: []string{"/bin/cni"}}},
		{Registry + "/kube-proxy:lab", "kube-proxy", kubeProxyFiles(version), v1.Config{Entrypoint: []string{"/bin/kube-proxy"}}},
	} {
		files, err := recipe.files(ctx)
		if err != nil {
			return nil, err
		}
		layer, err := files.Layer(recipe.layer)
		if err != nil {
			return nil, err
		}
		recipe.config.Env = []string{"PATH=/bin"}
		if images[recipe.ref], err = parts.Image(recipe.config, layer); err != nil {
			return nil, err
		}
	}
	return images, nil
}

func busyboxFiles(ctx context.Context) (parts.Files, error) {
	root, err := serversTree.Dir(ctx)
	if err != nil {
		return nil, err
	}
	program := filepath.Join(root, "usr/bin/busybox")
	applets, err := exec.CommandContext(ctx, program, "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("%s --list: %w", program, err)
	}
	files := parts.Files{"tmp": {Mode: fs.ModeDir | 0o777}}
	for applet := range strings.FieldsSeq(string(applets)) {
		files["bin/"+applet] = parts.Entry{Link: "busybox"}
	}
	files["bin/busybox"] = parts.Entry{From: program}
	return files, nil
}

func cniFiles(ctx context.Context) (parts.Files, error) {
	program, err := labProgram(ctx, "cni")
	return parts.Files{"bin/cni": {From: program}}, err
}

func kubeProxyFiles(version string) func(context.Context) (parts.Files, error) {
	return func(ctx context.Context) (parts.Files, error) {
		kubernetes, err := parts.Kubernetes(ctx, version)
		if err != nil {
			return nil, err
		}
		root, err := nodeimage.DebianTree(ctx)
		if err != nil {
			return nil, err
		}
		files := parts.Files{
			"lib":           {Link: "usr/lib"},
			"lib64":         {Link: "usr/lib"},
			"etc/protocols": {Mode: 0o644, Content: "tcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n"},
		}
		if err := addLinked(files, "bin/nft", filepath.Join(root, "usr/sbin/nft"), root); err != nil {
			return nil, err
		}
		if err := addIptables(files, root); err != nil {
			return nil, err
		}
		return files, addLinked(files, "bin/kube-proxy", filepath.Join(kubernetes, "kube-proxy"), root)
	}
}

// addIptables adds the legacy back end alone. The released image has both, and takes that of the kubelet's hint.
func addIptables(files parts.Files, root string) error {
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"} {
		files["bin/"+name] = parts.Entry{Link: "xtables-legacy-multi"}
	}
	extensions, err := filepath.Glob(filepath.Join(root, "usr/lib/*-linux-gnu/xtables/*.so"))
	for _, from := range extensions {
		err = errors.Join(err, addLinked(files, strings.TrimPrefix(from, root+"/"), from, root))
	}
	return errors.Join(err, addLinked(files, "bin/xtables-legacy-multi", filepath.Join(root, "usr/sbin/xtables-legacy-multi"), root))
}

// addLinked adds a program or library, with those that it needs from a Debian tree. The loader is among them.
func addLinked(files parts.Files, name, from, root string) error {
	if _, done := files[name]; done {
		return nil
	}
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	files[name] = parts.Entry{From: from}
	object, err := elf.Open(from)
	if err != nil {
		return err
	}
	defer object.Close()
	needed, err := object.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, library := range needed {
		found, _ := filepath.Glob(filepath.Join(root, "usr/lib/*-linux-gnu", library))
		if len(found) == 0 {
			return fmt.Errorf("%s needs %s, which %s lacks", name, library, root)
		}
		if err := addLinked(files, "usr/lib/"+library, found[0], root); err != nil {
			return err
		}
	}
	return nil
}

// labProgram builds one of the lab's own one-file programs.
func labProgram(ctx context.Context, name string) (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	source := filepath.Join(root, "test/lab", name)
	recipe := runtime.Version()
	files, _ := filepath.Glob(filepath.Join(source, "*.go"))
	for _, path := range append(files, filepath.Join(root, "go.mod")) {
		text, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		recipe += string(text)
	}
	dir, err := parts.Cached("lab-"+name, recipe, func(dir string) error {
		build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, ".")
		build.Dir = source
		build.Env = append(build.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("go build: %w\n%s", err, out)
		}
		return nil
	})
	return filepath.Join(dir, name), err
}
