package image

import (
	"net/http"
	"path/filepath"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/internal/image/transfer"
)

// The controller pins a tag to the digest of its index.
func TestPinnedIndex(t *testing.T) {
	origin, mirror := newRegistry(t), newRegistry(t)
	var digest string
	for _, reg := range []*testRegistry{origin, mirror} {
		index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
		for _, arch := range []string{"s390x", runtime.GOARCH} {
			img := imageOf(t, members{file("f", arch)})
			img.config.Architecture = arch
			reg.push(t, arch, img)
			manifest, _ := img.parts(t)
			entry := describe(types.OCIManifestSchema1, manifest)
			entry.Platform = &v1.Platform{OS: "linux", Architecture: arch}
			index.Manifests = append(index.Manifests, entry)
		}
		reg.upload(t, http.MethodPut, "manifests/v1", types.OCIImageIndex, marshal(t, index))
		digest = hashOf(marshal(t, index)).String()
	}
	tag := origin.host + "/node:v1"
	ref, err := oci.ParseReference(tag)
	must(t, err)
	save := func(platforms ...v1.Platform) string {
		content, err := oci.Client{Transport: http.DefaultTransport, Logins: oci.Logins{}}.Origin(ref).Gather(t.Context(), platforms)
		must(t, err)
		out := transfer.Output{Path: filepath.Join(t.TempDir(), "berth.tar")}
		_, err = transfer.Save(t.Context(), out, []oci.Named{{Content: content, Ref: ref, Node: true}}, func(_, _ int64) {})
		must(t, err)
		return out.Path
	}
	whole, ofHost := save(), save(v1.Platform{OS: "linux", Architecture: runtime.GOARCH})
	filled := newStore(t)
	_, err = filled.Pull(t.Context(), tag, PullOptions{})
	must(t, err)
	mirror.push(t, "v1", imageOf(t, members{file("f", "the tag has moved")}))
	origin.Close()

	for name, c := range map[string]struct {
		store *Store
		ref   string
		PullOptions
	}{
		"pulled by its tag":       {filled, tag, PullOptions{}},
		"pulled by another name":  {filled, origin.host + "/renamed:v2", PullOptions{}},
		"mirror":                  {newStore(t), tag, PullOptions{Mirrors: []egress.Mirror{{Registry: origin.host, URL: mirror.URL}}}},
		"bundle of all platforms": {newStore(t), tag, PullOptions{Bundle: whole}},
		"bundle of one platform":  {newStore(t), tag, PullOptions{Bundle: ofHost}},
	} {
		t.Run(name, func(t *testing.T) {
			img, err := c.store.Pull(t.Context(), c.ref+"@"+digest, c.PullOptions)
			must(t, err)
			wantFile(t, mountImage(t, c.store, img), "f", runtime.GOARCH)
			if img.Digest != digest || img.Ref != c.ref+"@"+digest {
				t.Errorf("got %+v, want the digest %s", img, digest)
			}
		})
	}
}
