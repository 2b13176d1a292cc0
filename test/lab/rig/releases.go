package rig

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/packaging/nodeimage"
)

const (
	crictlVersion = "1.34.0"
	// OlderKubernetes is one minor version before the default.
	OlderKubernetes = "1.33.4"
	// PatchedKubernetes is a version that only Releases has: the default kubelet, with its version string rewritten.
	PatchedKubernetes = "1.34.9"
)

// Releases is a mirror of the programs that an agent can download, made of the lab's real ones but for crictl. Each
// project has a folder, named as in spec.agent.downloads, in the layout of its own releases. That layout is spelled
// out here again on purpose, so that a mistake in the agent's shows.
type Releases struct {
	// HTTPS and HTTP are its two addresses. CA is the PEM bundle for the first.
	HTTPS, HTTP, CA string
	// Versions holds the one version that it has of each project but Kubernetes.
	Versions map[string]string
	// Dir holds what it serves.
	Dir string

	server   http.Server
	mu       sync.Mutex
	requests map[string]int
}

// StartReleases serves the mirror in the cluster's network, with the kubelet of one Kubernetes version.
func (c *Cluster) StartReleases(ctx context.Context, kubernetes string) (*Releases, error) {
	r := &Releases{requests: map[string]int{}}
	var err error
	if r.Dir, r.Versions, err = releaseFiles(ctx); err != nil {
		return nil, err
	}
	kubelets, err := kubeletFiles(ctx, kubernetes)
	if err != nil {
		return nil, err
	}
	chain, key, err := cert.GenerateSelfSignedCertKey(Gateway, nil, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, err
	}
	var plain, secure net.Listener
	err = c.net.enter(func() (err error) {
		if plain, err = net.Listen("tcp", Gateway+":0"); err == nil {
			secure, err = net.Listen("tcp", Gateway+":0")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	r.HTTPS, r.HTTP, r.CA = "https://"+secure.Addr().String(), "http://"+plain.Addr().String(), string(chain)
	routes := http.NewServeMux()
	routes.Handle("/", http.FileServer(http.Dir(r.Dir)))
	routes.Handle("/kubernetes/", http.FileServer(http.Dir(kubelets)))
	r.server.ReadHeaderTimeout = time.Minute
	r.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		r.requests[path.Base(request.URL.Path)]++
		r.mu.Unlock()
		routes.ServeHTTP(w, request)
	})
	for _, l := range []net.Listener{plain, tls.NewListener(secure, &tls.Config{Certificates: []tls.Certificate{pair}})} {
		go r.server.Serve(l) //nolint:errcheck // It ends with Close.
	}
	return r, nil
}

// Requests counts the requests so far, by the name of the file.
func (r *Releases) Requests() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.requests)
}

// Close stops the mirror.
func (r *Releases) Close() error { return r.server.Close() }

func kubeletFiles(ctx context.Context, version string) (string, error) {
	built := version
	if version == PatchedKubernetes {
		built = parts.KubernetesVersion
	}
	programs, err := parts.Kubernetes(ctx, built)
	if err != nil {
		return "", err
	}
	write := func(w io.Writer) error {
		program, err := os.ReadFile(filepath.Join(programs, "kubelet"))
		if err != nil {
			return err
		}
		_, err = w.Write(bytes.ReplaceAll(program, []byte("v"+built), []byte("v"+version)))
		return err
	}
	return parts.Cached("releases-kubelet", programs+" as "+version, func(dir string) error {
		kubelet := filepath.Join(dir, "kubernetes", "v"+version, "bin/linux", runtime.GOARCH, "kubelet")
		latest := "stable-" + version[:strings.LastIndex(version, ".")] + ".txt"
		return errors.Join(
			publishRelease(kubelet, kubelet+".sha256", "%.64s", write),
			os.Mkdir(filepath.Join(dir, "kubernetes/release"), 0o755),
			os.WriteFile(filepath.Join(dir, "kubernetes/release", latest), []byte("v"+version), 0o644))
	})
}

func releaseFiles(ctx context.Context) (dir string, versions map[string]string, err error) {
	root, err := nodeimage.DebianTree(ctx)
	if err != nil {
		return "", nil, err
	}
	coreDNS, err := parts.CoreDNS(ctx)
	if err != nil {
		return "", nil, err
	}
	// Neither Debian 13 nor conda-forge has crictl, and building it takes minutes. Berth only asks it for its version.
	crictl := parts.Files{"crictl": {Mode: 0o755, Content: "#!/bin/sh\necho crictl version v" + crictlVersion + "\n"}}
	versions = map[string]string{"crictl": crictlVersion, "coreDNS": parts.CoreDNSVersion}
	for project, name := range map[string]string{"containerd": "containerd", "runc": "runc", "cni": "containernetworking-plugins"} {
		if versions[project], err = upstreamVersion(ctx, root, name); err != nil {
			return "", nil, err
		}
	}
	containerd, plugins := parts.Files{}, parts.Files{}
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		containerd["bin/"+name] = parts.Entry{From: filepath.Join(root, "usr/bin", name)}
	}
	for _, name := range []string{"bridge", "host-local", "loopback", "portmap", "ptp"} {
		plugins["./"+name] = parts.Entry{From: filepath.Join(root, "usr/lib/cni", name)}
	}
	plugins["./README.md"] = parts.Entry{Mode: 0o644, Content: "Not a plugin.\n"}

	const signed = "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n%s\n-----BEGIN PGP SIGNATURE-----\n"
	dir, err = parts.Cached("releases", fmt.Sprint(root, coreDNS, crictl, versions, containerd, plugins), func(dir string) error {
		var errs []error
		for _, r := range []struct {
			project, file, sums, sumFormat string
			write                          func(io.Writer) error
		}{
			{"containerd", "containerd-VERSION-linux-ARCH.tar.gz", "FILE.sha256sum", "%s\n", tgzOf(containerd)},
			{"runc", "runc.ARCH", "runc.sha256sum", signed, copyOf(filepath.Join(root, "usr/sbin/runc"))},
			{"cni", "cni-plugins-linux-ARCH-vVERSION.tgz", "FILE.sha256", "%s\n", tgzOf(plugins)},
			{"crictl", "crictl-vVERSION-linux-ARCH.tar.gz", "FILE.sha256", "%.64s\n", tgzOf(crictl)},
			{"coreDNS", "coredns_VERSION_linux_ARCH.tgz", "FILE.sha256", "%s\n", tgzOf(parts.Files{"coredns": {From: coreDNS}})},
		} {
			folder := filepath.Join(dir, r.project, "v"+versions[r.project])
			file := strings.NewReplacer("VERSION", versions[r.project], "ARCH", runtime.GOARCH).Replace(r.file)
			sums := strings.Replace(r.sums, "FILE", file, 1)
			errs = append(errs, publishRelease(filepath.Join(folder, file), filepath.Join(folder, sums), r.sumFormat, r.write))
		}
		return errors.Join(errs...)
	})
	return dir, versions, err
}

// upstreamVersion is that of a package in a Debian tree, without the mark of Debian's repacking.
func upstreamVersion(ctx context.Context, root, name string) (string, error) {
	out, err := exec.CommandContext(ctx, "dpkg-query", "--admindir", filepath.Join(root, "var/lib/dpkg"),
		"--show", "--showformat", "${source:Upstream-Version}", name).Output()
	if err != nil {
		return "", fmt.Errorf("dpkg-query %s: %w", name, err)
	}
	version, _, _ := strings.Cut(strings.ReplaceAll(string(out), "~", "+"), "+")
	return version, nil
}

// publishRelease writes a file, and its line of sha256sum's output in the given format.
func publishRelease(file, sums, sumFormat string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	f, err := os.Create(file)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if err := errors.Join(write(io.MultiWriter(f, hash)), f.Close()); err != nil {
		return err
	}
	return os.WriteFile(sums, fmt.Appendf(nil, sumFormat, fmt.Sprintf("%x  %s", hash.Sum(nil), filepath.Base(file))), 0o644)
}

func copyOf(file string) func(io.Writer) error {
	return func(w io.Writer) error {
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.Copy(w, f)
		return err
	}
}

func tgzOf(files parts.Files) func(io.Writer) error {
	return func(w io.Writer) error {
		packer, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // It fails only for an unknown level.
		return errors.Join(files.WriteTar(packer), packer.Close())
	}
}
