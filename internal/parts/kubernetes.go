package parts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/internal/programs/download"
)

const (
	// KubernetesVersion is the version of the node image and of the lab's clusters, unless another is asked for.
	KubernetesVersion = "1.34.3"
	// CoreDNSVersion is the newest that every source has.
	CoreDNSVersion = "1.8.4"
)

var versionPattern = regexp.MustCompile(`^1\.\d+\.\d+$`)

// Kubernetes returns a folder with kube-apiserver, kube-controller-manager, kube-scheduler, kube-proxy, kubelet and
// kubectl at a version such as 1.34.3.
func Kubernetes(ctx context.Context, version string) (string, error) {
	if !versionPattern.MatchString(version) {
		return "", fmt.Errorf("%q is not a Kubernetes version; write it like %s", version, KubernetesVersion)
	}
	return release{
		name:     "kubernetes-" + version,
		programs: []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet", "kubectl"},
		conda:    []string{"kubernetes-server=" + version, "kubernetes-node=" + version, "kubernetes-client=" + version},
		upstream: programs.Kubernetes,
		version:  version,
	}.dir(ctx)
}

// CoreDNS returns the path of the coredns program.
func CoreDNS(ctx context.Context) (string, error) {
	dir, err := release{
		name:     "coredns-" + CoreDNSVersion,
		programs: []string{"coredns"},
		conda:    []string{"coredns=" + CoreDNSVersion},
		upstream: programs.CoreDNS,
		version:  CoreDNSVersion,
	}.dir(ctx)
	return filepath.Join(dir, "coredns"), err
}

// release is a set of programs that both conda-forge and their makers publish.
type release struct {
	name     string
	programs []string
	conda    []string
	upstream programs.Name
	version  string
}

func (r release) dir(ctx context.Context) (string, error) {
	return Cached(r.name, strings.Join(r.programs, " "), func(dir string) error {
		condaErr := r.fromConda(ctx, dir)
		if condaErr == nil {
			return nil
		}
		if err := r.fromUpstream(ctx, dir, http.DefaultTransport); err != nil {
			return errors.Join(condaErr, err)
		}
		return nil
	})
}

func (r release) fromUpstream(ctx context.Context, dir string, transport http.RoundTripper) error {
	client := download.Client{Transport: transport, Dir: filepath.Join(dir, "downloads")}
	defer os.RemoveAll(client.Dir)
	for _, program := range r.programs {
		file, err := client.Identify(ctx, programs.Download{
			Name: r.upstream, Version: r.version, Arch: runtime.GOARCH, Program: program,
			Files: []programs.File{{Member: program, Path: filepath.Join(dir, program)}},
		})
		if err == nil {
			err = client.Get(ctx, file, saveProgram)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func saveProgram(f programs.File, _ int64, content io.Reader) error {
	to, err := os.Create(f.Path)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, content)
	return errors.Join(err, to.Chmod(0o755), to.Close())
}

func (r release) fromConda(ctx context.Context, dir string) error {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return err
	}
	env := filepath.Join(dir, "env")
	defer os.RemoveAll(env)
	args := []string{"create", "--yes", "--quiet", "--always-copy", "--prefix", env, "--override-channels", "--channel", "conda-forge"}
	if err := Run(ctx, "micromamba", append(args, r.conda...)...); err != nil {
		return err
	}
	for _, program := range r.programs {
		if err := os.Rename(filepath.Join(env, "bin", program), filepath.Join(dir, program)); err != nil {
			return err
		}
		if err := os.Chmod(filepath.Join(dir, program), 0o755); err != nil {
			return err
		}
	}
	return nil
}
