package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berth-project/berth/internal/version"
)

// placeholderURL can never resolve. Such a manifest serves `kubectl krew install --manifest FILE --archive FILE`.
const placeholderURL = "https://releases.invalid"

var architectures = []struct{ name, inRPM string }{{"amd64", "x86_64"}, {"arm64", "aarch64"}}

type release struct {
	stamp
	// URL is the folder in which the files will be published.
	URL string
	// build compiles a program to a path, whose last part names it.
	build func(goos, arch, path string) error
}

// platform is one of the plugin's archives.
type platform struct{ OS, Arch, Program, File, SHA256 string }

// write replaces a folder with the release. A failure leaves the folder as it was.
func (r release) write(dir string) error {
	parsed, err := version.Parse(r.Version)
	if err != nil {
		return fmt.Errorf("VERSION: %w", err)
	}
	if r.URL = strings.TrimRight(r.URL, "/"); r.URL == "" {
		r.URL = placeholderURL
	}
	if u, err := url.Parse(r.URL); err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
		return fmt.Errorf("RELEASE_URL must be an http or https address, and is %q", r.URL)
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		if _, err := os.Stat(filepath.Join(dir, "checksums.txt")); err != nil {
			return fmt.Errorf("%s holds something other than a release; move it away", dir)
		}
	}
	work, err := os.MkdirTemp("", "berth-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	out := filepath.Join(work, "out")
	if err := os.Mkdir(out, 0o755); err != nil {
		return err
	}

	if err := r.writeAgents(work, out); err != nil {
		return err
	}
	platforms, err := r.writePlugins(work, out)
	if err != nil {
		return err
	}
	manifest, err := render("krew.yaml", struct {
		Version, URL string
		Platforms    []platform
	}{parsed.Semantic(), r.URL, platforms})
	if err != nil {
		return err
	}
	// krew wants the file to bear the plugin's name.
	if err := os.WriteFile(filepath.Join(out, "berth.yaml"), manifest, 0o644); err != nil {
		return err
	}
	if err := writeChecksums(out); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.CopyFS(dir, os.DirFS(out))
}

func (r release) writeAgents(work, out string) error {
	// The packages' own versions may have a ~, which download sites rewrite in a file's name.
	name := strings.TrimPrefix(r.Version, "v")
	for _, arch := range architectures {
		program := filepath.Join(work, "linux-"+arch.name, "berth")
		if err := r.build("linux", arch.name, program); err != nil {
			return err
		}
		err := errors.Join(
			r.archive(program, filepath.Join(out, "berth-linux-"+arch.name+".tar.gz")),
			r.pack(program, arch.name, filepath.Join(out, "berth_"+name+"_"+arch.name+".deb")),
			r.pack(program, arch.name, filepath.Join(out, "berth-"+name+"."+arch.inRPM+".rpm")),
		)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r release) writePlugins(work, out string) (platforms []platform, err error) {
	for _, goos := range []string{"linux", "darwin", "windows"} {
		for _, arch := range architectures {
			name := "kubectl-berth-" + goos + "-" + arch.name
			p := platform{OS: goos, Arch: arch.name, Program: "kubectl-berth", File: name + ".tar.gz"}
			if goos == "windows" {
				p.Program, p.File = "kubectl-berth.exe", name+".zip"
			}
			program, file := filepath.Join(work, name, p.Program), filepath.Join(out, p.File)
			if err := r.build(goos, arch.name, program); err != nil {
				return nil, err
			}
			if err := r.archive(program, file); err != nil {
				return nil, err
			}
			if p.SHA256, err = sum(file); err != nil {
				return nil, err
			}
			platforms = append(platforms, p)
		}
	}
	return platforms, nil
}

// compile overrides those of the builder's settings that would show in the program.
func (s stamp) compile(goos, arch, path string) error {
	name := strings.TrimSuffix(filepath.Base(path), ".exe")
	fmt.Fprintf(os.Stderr, "Building %s %s for %s/%s\n", name, s.Version, goos, arch)
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false",
		"-ldflags", "-s -w -funcalign=8 -X github.com/berth-project/berth/internal/version.Version="+s.Version, "-o", path, "./cmd/"+name)
	cmd.Env = append(os.Environ(), "GOOS="+goos, "GOARCH="+arch,
		"CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0", "GOFLAGS=-mod=readonly", "GOWORK=off")
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("building %s for %s/%s: %w", name, goos, arch, err)
	}
	return nil
}

func writeChecksums(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var list []byte
	for _, e := range entries {
		hash, err := sum(filepath.Join(dir, e.Name()))
		if err != nil {
			return err
		}
		list = fmt.Appendf(list, "%s  %s\n", hash, e.Name())
	}
	return os.WriteFile(filepath.Join(dir, "checksums.txt"), list, 0o644)
}

func sum(path string) (string, error) {
	data, err := os.ReadFile(path)
	return fmt.Sprintf("%x", sha256.Sum256(data)), err
}
