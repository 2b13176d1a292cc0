// Package controllerimage assembles the controller's image from built programs. It holds no operating system: only
// the controller, the plugin, and the agent for each architecture, which the controller serves to hosts.
package controllerimage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"github.com/berth-project/berth/internal/parts"
)

const (
	binDir   = "usr/local/bin/"
	agentDir = "usr/local/share/berth"
)

// Build returns an index with an image for each architecture. folders holds, by architecture, the folder with the
// built berth, berth-controller and kubectl-berth. The same programs always give the same digest.
func Build(version string, folders map[string]string) (v1.ImageIndex, error) {
	shared, err := sharedLayer(folders)
	if err != nil {
		return nil, err
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, arch := range slices.Sorted(maps.Keys(folders)) {
		image, err := buildFor(arch, version, folders[arch], shared)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", arch, err)
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return index, nil
}

// sharedLayer is the same for all architectures, since a controller serves hosts of any.
func sharedLayer(folders map[string]string) (v1.Layer, error) {
	files := parts.Files{
		"etc/passwd": {Mode: 0o644, Content: "berth:x:65532:65532::/nonexistent:/sbin/nologin\n"},
		"etc/group":  {Mode: 0o644, Content: "berth:x:65532:\n"},
	}
	for arch, folder := range folders {
		agent, err := programs(folder, "", "berth")
		if err != nil {
			return nil, err
		}
		archive, err := pack(agent)
		if err != nil {
			return nil, err
		}
		files[agentDir+"/berth-linux-"+arch+".tar.gz"] = parts.Entry{Mode: 0o644, Content: string(archive)}
	}
	return layer(files)
}

func buildFor(arch, version, folder string, shared v1.Layer) (v1.Image, error) {
	files, err := programs(folder, binDir, "berth-controller", "kubectl-berth")
	if err != nil {
		return nil, err
	}
	own, err := layer(files)
	if err != nil {
		return nil, err
	}
	image, err := parts.Image(v1.Config{
		User: "65532:65532", Env: []string{"PATH=/" + filepath.Clean(binDir)},
		Entrypoint: []string{"/" + binDir + "berth-controller", "--agent-dir=/" + agentDir},
		Labels: map[string]string{
			"org.opencontainers.image.title": "berth-controller", "org.opencontainers.image.version": version,
			"org.opencontainers.image.licenses": "Apache-2.0",
		},
	}, shared, own)
	if err != nil {
		return nil, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	config.Architecture = arch
	return mutate.ConfigFile(image, config)
}

// programs takes only the content of files, whose owner and mode depend on who built them.
func programs(folder, prefix string, names ...string) (parts.Files, error) {
	files := parts.Files{}
	for _, name := range names {
		content, err := os.ReadFile(filepath.Join(folder, name))
		if err != nil {
			return nil, err
		}
		files[prefix+name] = parts.Entry{Mode: 0o755, Content: string(content)}
	}
	return files, nil
}

func pack(files parts.Files) ([]byte, error) {
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	err := errors.Join(files.WriteTar(compressed), compressed.Close())
	return archive.Bytes(), err
}

// layer uses gzip, which every cluster's runtime reads.
func layer(files parts.Files) (v1.Layer, error) {
	archive, err := pack(files)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}
