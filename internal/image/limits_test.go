package image

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"net/http"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func TestOversizedImageIsRefusedBeforeItsDownload(t *testing.T) {
	reg, s, img := newRegistry(t), newStore(t), imageOf(t, members{})
	ref := reg.push(t, "v1", img)
	raw, _ := img.parts(t)
	var manifest v1.Manifest
	must(t, json.Unmarshal(raw, &manifest))
	manifest.Layers[0].Size = maxDownload + 1
	reg.upload(t, http.MethodPut, "manifests/v1", types.OCIManifestSchema1, marshal(t, manifest))

	_, err := s.Pull(t.Context(), ref, PullOptions{})
	wantError(t, err, nil, "limit of 64 GiB")
	if n := reg.downloads(img.blobs[0]); n > 0 {
		t.Errorf("the layer was asked for %d times", n)
	}
}

func TestOversizedLayerIsRefusedAtItsHeader(t *testing.T) {
	var header bytes.Buffer
	must(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "huge", Size: 128<<30 + 1}))
	reg, s, img := newRegistry(t), newStore(t), imageOf(t, members{})
	img.blobs[0], img.config.RootFS.DiffIDs[0] = header.Bytes(), hashOf(header.Bytes())

	_, err := s.Pull(t.Context(), reg.push(t, "v1", img), PullOptions{})
	wantError(t, err, nil, "128 GiB of files")
	wantEmpty(t, s, layersDir, workDir)
}
