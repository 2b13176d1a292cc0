package fuzz

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/image/layer"
	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/internal/isolated"
)

// archiveOf packs lines of the form "TYPE NAME [LINK or CONTENT]". Mutating those reaches far more entries than
// mutating an archive, whose headers have checksums.
func archiveOf(script string) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for line := range strings.Lines(script) {
		words := append(strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3), "", "")
		h := tar.Header{Typeflag: line[0], Name: words[1], Linkname: words[2], Mode: 0o4777, Uid: 7, Devmajor: int64(len(words[2]))}
		if h.Typeflag == tar.TypeReg {
			h.Linkname, h.Size = "", int64(len(words[2]))
		}
		if archive.WriteHeader(&h) == nil && h.Size > 0 {
			_, _ = io.WriteString(archive, words[2])
		}
	}
	_ = archive.Close()
	return packed.Bytes()
}

func FuzzLayers(f *testing.F) {
	f.Add("5 usr/lib\n2 lib usr/lib\n0 usr/lib/a x\n", "0 lib/b y\n1 h lib/a\n0 usr/.wh..wh..opq\n", []byte{})
	f.Add("2 l /outside\n0 l/kept x\n", "0 l/.wh.kept\n1 h l/kept\n", archiveOf("0 ../../../outside/kept x\n"))
	f.Add("2 l ../../../outside/kept\n1 h l\n0 l x\n", "3 null c\n6 pipe\n5 l/..\n", archiveOf("1 h /outside/kept\n"))
	jail := isolated.NewJail(f)
	f.Fuzz(func(t *testing.T, lower, upper string, top []byte) {
		jail.Enter(t)
		layBait(t)
		var layers []string
		for i, archive := range [][]byte{archiveOf(lower), archiveOf(upper), top} {
			dir := fmt.Sprint("/store/", i)
			must(t, os.MkdirAll(dir, 0o700))
			if layer.Unpack(t.Context(), dir, bytes.NewReader(archive)) == nil {
				layers = append(layers, dir)
			}
		}
		must(t, os.Mkdir("/store/join", 0o700))
		_ = layer.Join(t.Context(), "/store/join", layers)
		wantOnly(t, "/store")
	})
}

// FuzzBundle puts each document into a bundle under its true digest. In each, CHILD stands for the digest of the next.
func FuzzBundle(f *testing.F) {
	const (
		index    = `{"schemaVersion":2,"manifests":[{"digest":"CHILD","size":1,"platform":{"os":"linux","architecture":"amd64"}}]}`
		manifest = `{"schemaVersion":2,"config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":"CHILD","size":1},"layers":[]}`
		config   = `{"os":"linux","architecture":"amd64","rootfs":{"diff_ids":[]}}`
	)
	f.Add(index, index, manifest, config, []byte{})
	f.Add(`{"manifests":[{"digest":"CHILD","annotations":{"io.containerd.image.name":"r.example/a:1"}}]}`, manifest, config, "", archiveOf("0 ./x y\n"))
	jail := isolated.NewJail(f)
	f.Fuzz(func(t *testing.T, list, first, second, third string, tail []byte) {
		jail.Enter(t)
		var packed bytes.Buffer
		archive, stored, child := tar.NewWriter(&packed), map[v1.Hash]bool{}, v1.Hash{}
		for i, document := range []string{third, second, first, list} {
			raw := []byte(strings.Replace(document, "CHILD", child.String(), 8))
			child = oci.Digest(raw)
			name := "blobs/sha256/" + child.Hex
			if stored[child] = true; i == 3 {
				name = oci.IndexFile
			}
			must(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(raw))}))
			_, err := archive.Write(raw)
			must(t, err)
		}
		must(t, archive.Flush())
		write(t, "/bundle.tar", append(packed.Bytes(), tail...))

		bundle, err := oci.OpenBundle("/bundle.tar")
		if err != nil {
			return
		}
		defer bundle.Close()
		for _, entry := range bundle.Images {
			origin := bundle.Origin(entry.Manifest.Digest.String())
			if chain, _, err := origin.Resolve(t.Context(), "amd64"); err == nil && chain[0].Descriptor().Digest != entry.Manifest.Digest {
				t.Errorf("%s was taken for %s", chain[0].Raw, entry.Manifest.Digest)
			}
			content, _ := origin.Gather(t.Context(), nil)
			for _, m := range content.Manifests {
				if !stored[m.Descriptor().Digest] && len(tail) == 0 {
					t.Errorf("the manifest %s is not in the bundle", m.Raw)
				}
			}
			// A blob's digest becomes the name of a file.
			for _, blob := range content.Blobs {
				if _, err := v1.NewHash(blob.Digest.String()); err != nil || blob.Size < 0 {
					t.Errorf("a blob is read as %+v", blob)
				}
			}
		}
	})
}
