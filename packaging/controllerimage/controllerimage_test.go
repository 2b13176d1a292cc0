package controllerimage

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func contents(t *testing.T, archive io.Reader) map[string]string {
	files := map[string]string{}
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		if must(header, err).Mode&0o004 == 0 || header.Uid != 0 {
			t.Errorf("%s has mode %o and owner %d", header.Name, header.Mode, header.Uid)
		}
		files[header.Name] = string(must(io.ReadAll(r)))
	}
}

func TestEachImageHasItsOwnProgramsAndEveryAgent(t *testing.T) {
	folders := map[string]string{"amd64": t.TempDir(), "arm64": t.TempDir()}
	for arch, folder := range folders {
		for _, name := range []string{"berth", "berth-controller", "kubectl-berth"} {
			must(0, os.WriteFile(filepath.Join(folder, name), []byte(name+" for "+arch), 0o700))
		}
	}
	index := must(Build("v1.2.3", folders))
	if must(index.Digest()) != must(must(Build("v1.2.3", folders)).Digest()) {
		t.Error("two builds of the same programs differ")
	}
	listed := must(index.IndexManifest()).Manifests
	if len(listed) != len(folders) {
		t.Fatalf("the index lists %d images", len(listed))
	}
	for _, entry := range listed {
		image, arch := must(index.Image(entry.Digest)), entry.Platform.Architecture
		config, files := must(image.ConfigFile()), contents(t, mutate.Extract(image))
		if config.Architecture != arch || config.Config.User != "65532:65532" {
			t.Errorf("the image for %s has the configuration %+v", arch, config)
		}
		if files[config.Config.Entrypoint[0][1:]] != "berth-controller for "+arch || files["usr/local/bin/kubectl-berth"] != "kubectl-berth for "+arch {
			t.Errorf("the image for %s lacks its programs", arch)
		}
		for _, layer := range must(image.Layers()) {
			if err := validate.Layer(layer); err != nil {
				t.Error(err)
			}
		}
		for host := range folders {
			archive := must(gzip.NewReader(strings.NewReader(files[agentDir+"/berth-linux-"+host+".tar.gz"])))
			if got := contents(t, archive)["berth"]; got != "berth for "+host {
				t.Errorf("the image for %s gives %s hosts %q", arch, host, got)
			}
		}
	}
}
