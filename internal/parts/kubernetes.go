package parts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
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
		upstream: func(program string) string {
			return fmt.Sprintf("https://dl.k8s.io/release/v%s/bin/linux/%s/%s", version, runtime.GOARCH, program)
		},
	}.dir(ctx)
}

// CoreDNS returns the path of the coredns program.
func CoreDNS(ctx context.Context) (string, error) {
	dir, err := release{
		name:     "coredns-" + CoreDNSVersion,
		programs: []string{"coredns"},
		conda:    []string{"coredns=" + CoreDNSVersion},
		upstream: func(string) string {
			return fmt.Sprintf("https://github.com/coredns/coredns/releases/download/v%[1]s/coredns_%[1]s_linux_%[2]s.tgz",
				CoreDNSVersion, runtime.GOARCH)
		},
	}.dir(ctx)
	return filepath.Join(dir, "coredns"), err
}

// release is a set of programs that both conda-forge and their makers publish.
type release struct {
	name     string
	programs []string
	conda    []string
	upstream func(program string) (url string)
}

func (r release) dir(ctx context.Context) (string, error) {
	return Cached(r.name, strings.Join(r.programs, " "), func(dir string) error {
		condaErr := r.fromConda(ctx, dir)
		if condaErr == nil {
			return nil
		}
		for _, program := range r.programs {
			if err := download(ctx, r.upstream(program), filepath.Join(dir, program)); err != nil {
				return errors.Join(condaErr, err)
			}
		}
		return nil
	})
}

func (r release) fromConda(ctx context.Context, dir string) error {
	if _, err := exec.LookPath("micromamba"); err != nil {
		return err
	}
	env := filepath.Join(dir, "env")
	defer os.RemoveAll(env)
	args := []string{"create", "--yes", "--quiet", "--always-copy", "--prefix", env, "--override-channels", "--channel", "conda-forge"}
	if err := run(ctx, "micromamba", append(args, r.conda...)...); err != nil {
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
