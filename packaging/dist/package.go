package main

import (
	"bytes"
	"compress/gzip"
	"embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/berth-project/berth/internal/cli/host"
	"github.com/berth-project/berth/internal/version"
)

//go:embed files
var files embed.FS

var templates = template.Must(template.ParseFS(files, "files/*"))

func render[T any](name string, values T) ([]byte, error) {
	var out bytes.Buffer
	err := templates.ExecuteTemplate(&out, name, values)
	return out.Bytes(), err
}

// packageValues fill in the templates of a package.
type packageValues struct {
	stamp
	Release version.Release
	Arch    string
	// Shared lists what goes below /usr/share.
	Shared []string
}

// pack makes a deb or an rpm, as the name of the file says.
func (s stamp) pack(program, arch, file string) error {
	values := packageValues{stamp: s, Arch: arch}
	var err error
	if values.Release, err = version.Parse(s.Version); err != nil {
		return fmt.Errorf("VERSION: %w", err)
	}
	shared, err := values.sharedFiles(filepath.Ext(file))
	if err != nil {
		return err
	}
	values.Shared = slices.Sorted(maps.Keys(shared))
	top := tree{}
	for _, name := range []string{"nfpm.yaml", "postinstall.sh", "preremove.sh"} {
		if top[name], err = render(name, values); err != nil {
			return err
		}
	}
	if top["berth"], err = os.ReadFile(program); err != nil {
		return err
	}

	dir, err := os.MkdirTemp("", "berth-package-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := errors.Join(top.write(dir), shared.write(filepath.Join(dir, "share"))); err != nil {
		return err
	}
	return runNFPM(dir, file)
}

// sharedFiles puts each file where the distributions that use a format look for it.
func (v packageValues) sharedFiles(format string) (tree, error) {
	t := tree{}
	err := errors.Join(t.addCompletions(), t.addManual(host.Command(), v.stamp))
	if err != nil {
		return nil, err
	}
	switch format {
	case ".deb":
		t["zsh/vendor-completions/_berth"] = t["zsh/site-functions/_berth"]
		delete(t, "zsh/site-functions/_berth")
		for _, name := range []string{"doc/berth/copyright", "doc/berth/changelog.Debian"} {
			if t[name], err = render(filepath.Base(name), v); err != nil {
				return nil, err
			}
		}
		t["lintian/overrides/berth"], err = render("lintian-overrides", v)
	case ".rpm":
		t["licenses/berth/LICENSE"], err = os.ReadFile("LICENSE")
	default:
		err = fmt.Errorf("a package's name ends in .deb or .rpm, not in %q", format)
	}
	for _, name := range slices.Collect(maps.Keys(t)) {
		if strings.HasPrefix(name, "man/") || strings.HasSuffix(name, "changelog.Debian") {
			t[name+".gz"] = compress(t[name])
			delete(t, name)
		}
	}
	return t, err
}

// compress is `gzip -9n`, as Debian's policy has it.
func compress(data []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestCompression)
	_, _ = w.Write(data) // A buffer takes all.
	w.Close()
	return out.Bytes()
}

func runNFPM(dir, file string) error {
	file, err := filepath.Abs(file)
	if err != nil {
		return err
	}
	// This builds it and prints its path. It has to run in another folder than Go does.
	find := exec.Command("go", "tool", "-C", "tools/nfpm", "-n", "nfpm")
	find.Env, find.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off"), os.Stderr
	path, err := find.Output()
	if err != nil {
		return fmt.Errorf("building nfpm: %w", err)
	}
	cmd := exec.Command(strings.TrimSpace(string(path)), "package", "--target", file)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("nfpm: %w\n%s", err, out)
	}
	return nil
}
