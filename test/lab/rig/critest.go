package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/parts"
)

// CritestPath is where InstallCritest puts the CRI validation suite.
const CritestPath = "/usr/local/bin/critest"

// PrepareCRI adds to the cache what only the CRI validation needs.
func PrepareCRI(ctx context.Context) error {
	var all errgroup.Group
	all.Go(func() error { return buildTrees(ctx, with(hostTree, PlainRuntimePackages)) })
	all.Go(func() error {
		_, err := critestProgram(ctx)
		return err
	})
	all.Go(func() error {
		_, err := critestImages(ctx)
		return err
	})
	return all.Wait()
}

// critestProgram builds the version that tools/critest pins. Upstream ships it as a test binary.
func critestProgram(ctx context.Context) (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	module := filepath.Join(root, "tools/critest")
	pins, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", err
	}
	dir, err := parts.Cached("critest", runtime.Version()+string(pins), func(dir string) error {
		build := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-buildvcs=false", "-ldflags=-s -w",
			"-o", filepath.Join(dir, "critest"), "sigs.k8s.io/cri-tools/cmd/critest")
		build.Dir = module
		build.Env = append(build.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build critest: %w\n%s", err, out)
		}
		return nil
	})
	return filepath.Join(dir, "critest"), err
}

// InstallCritest puts critest on the host, or wherever the command in enter leads from there.
func (h *Host) InstallCritest(ctx context.Context, enter ...string) error {
	path, err := critestProgram(ctx)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return h.runWith(string(program), slices.Concat(enter, []string{"install", "-D", "/dev/stdin", CritestPath})...).Err()
}
