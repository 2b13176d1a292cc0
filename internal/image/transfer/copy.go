package transfer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/image/oci"
)

// pushPatience is long, because a registry may move a whole blob in its storage before it answers.
const pushPatience = 5 * time.Minute

// Target is a registry, or a part of one, that takes copies. Each registry's images go below a folder of their own,
// so that no two names meet.
type Target struct{ scheme, host, prefix string }

// ParseTarget reads [http[s]://]HOST[:PORT][/PREFIX]. A host that is listed as plain needs no scheme.
func ParseTarget(text string, plain oci.PlainHosts) (Target, error) {
	m, err := egress.Mirror{Registry: egress.AnyRegistry, URL: text}.Clean()
	if err != nil {
		return Target{}, errors.New("must have the form [http://]HOST[:PORT][/PREFIX], in lower case and without a login or tag")
	}
	scheme, address, _ := strings.Cut(m.URL, "://")
	host, prefix, _ := strings.Cut(address, "/")
	if slices.Contains(plain, host) {
		scheme = "http"
	}
	return Target{scheme, host, prefix}, nil
}

var notInNames = regexp.MustCompile(`[^a-z0-9.]+`)

func (t Target) folder(registry string) string {
	return path.Join(t.prefix, strings.Trim(notInNames.ReplaceAllString(registry, "-"), "-"))
}

// Mirror is the setting that makes hosts use the copies of a registry's images.
func (t Target) Mirror(registry string) egress.Mirror {
	return egress.Mirror{Registry: registry, URL: t.scheme + "://" + t.host + "/" + t.folder(registry)}
}

// Copied is the outcome for one image.
type Copied struct {
	Image  string `json:"image"`
	Copy   string `json:"copy"`
	Digest string `json:"digest"`
	// Unchanged says that the target had it already.
	Unchanged bool `json:"unchanged"`
	// Trimmed says that the source lacked some platforms, so that the copy has an index of its own, with another digest.
	Trimmed bool `json:"trimmed,omitempty"`
}

// Copy sends what the target lacks of an image. The tag is set last, so it never names half an image.
func (t Target) Copy(ctx context.Context, client oci.Client, image oci.Named) (Copied, error) {
	if client.Patience = pushPatience; t.scheme == "http" {
		plain, _ := oci.ParsePlainHosts([]string{t.host})
		client.PlainHTTP = slices.Concat(client.PlainHTTP, plain)
	}
	to := image.Ref.Canonical()
	to.Registry, to.Repository = t.host, path.Join(t.folder(to.Registry), to.Repository)
	original := image.Root()
	root, err := trim(image)
	if err != nil {
		return Copied{}, err
	}
	p, err := newPusher(ctx, client, to)
	if err != nil {
		return Copied{}, err
	}
	there, err := p.current(ctx)
	if err == nil && there == original.Descriptor().Digest {
		root = original
	}
	digest := root.Descriptor().Digest
	if err == nil && there != digest {
		err = p.push(ctx, image.Content, root)
	}
	return Copied{
		Image: image.Ref.String(), Copy: to.String(), Digest: digest.String(),
		Unchanged: there == digest, Trimmed: digest != original.Descriptor().Digest,
	}, err
}

// trim returns a root that lists only what there is, since registries refuse an index with entries that they lack.
func trim(image oci.Named) (oci.Manifest, error) {
	lacks := func(entry v1.Descriptor) bool { return !image.Has(entry) }
	root := image.Root()
	first := slices.IndexFunc(image.Manifests, func(m oci.Manifest) bool { return slices.ContainsFunc(m.Manifests, lacks) })
	if first < 0 {
		return root, nil
	}
	if image.Ref.Digest != "" || first < len(image.Manifests)-1 || first == 0 {
		return root, errors.New("the bundle has only some of its platforms, so a copy could not keep its digest; save it again without --platform")
	}
	var index v1.IndexManifest
	err := json.Unmarshal(root.Raw, &index)
	if err == nil {
		index.Manifests = slices.DeleteFunc(index.Manifests, lacks)
		root.Raw, err = json.Marshal(index)
	}
	return root, err
}

type pusher struct {
	*remote.Pusher
	heads   *remote.Puller
	tag     name.Tag
	explain func(error) error
}

func newPusher(ctx context.Context, client oci.Client, to oci.Reference) (*pusher, error) {
	repo, err := client.Repository(to.Registry, to.Repository)
	if err != nil {
		return nil, err
	}
	auth, username, err := client.Login(ctx, repo)
	if err != nil {
		return nil, err
	}
	p := &pusher{tag: repo.Tag(to.Tag), explain: func(err error) error { return client.Explain(to.Registry, username, err) }}
	if to.Digest != "" {
		// Registries collect manifests that no tag names.
		p.tag = repo.Tag("pinned-" + strings.TrimPrefix(to.Digest, "sha256:"))
	}
	options := []remote.Option{remote.WithAuth(auth), remote.WithTransport(client.Wire())}
	if p.Pusher, err = remote.NewPusher(options...); err == nil {
		p.heads, err = remote.NewPuller(options...)
	}
	return p, err
}

// current returns the digest that the tag has now, if the target says.
func (p *pusher) current(ctx context.Context) (v1.Hash, error) {
	there, err := p.heads.Head(ctx, p.tag)
	if err == nil {
		return there.Digest, nil
	}
	// Many registries deny all knowledge of a repository that the push would make.
	if answer, ok := errors.AsType[*transport.Error](err); ok && answer.StatusCode < http.StatusInternalServerError {
		return v1.Hash{}, nil
	}
	return v1.Hash{}, p.explain(err)
}

func (p *pusher) push(ctx context.Context, c oci.Content, root oci.Manifest) error {
	group, uploading := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, blob := range c.Blobs {
		group.Go(func() error { return p.upload(uploading, c.Origin, blob) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, m := range c.Manifests[:len(c.Manifests)-1] {
		if err := p.Put(ctx, p.tag.Digest(m.Descriptor().Digest.String()), rawManifest{m}); err != nil {
			return p.explain(err)
		}
	}
	if err := p.Put(ctx, p.tag, rawManifest{root}); err != nil {
		return p.explain(err)
	}
	there, err := p.current(ctx)
	if want := root.Descriptor().Digest; err == nil && there != want && there != (v1.Hash{}) {
		return fmt.Errorf("%s changed the image's digest from %s to %s", p.tag.RegistryStr(), want, there)
	}
	return err
}

func (p *pusher) upload(ctx context.Context, origin *oci.Origin, blob v1.Descriptor) error {
	source := &sourceBlob{ctx: ctx, origin: origin, blob: blob}
	layer, err := partial.CompressedToLayer(source)
	if err == nil {
		err = p.explain(p.Upload(ctx, p.tag.Repository, layer))
	}
	if unread := source.failure.Load(); err != nil && unread != nil {
		return fmt.Errorf("blob %s: %w", blob.Digest, *unread)
	}
	return err
}

type rawManifest struct{ m oci.Manifest }

func (r rawManifest) RawManifest() ([]byte, error)        { return r.m.Raw, nil }
func (r rawManifest) MediaType() (types.MediaType, error) { return r.m.Descriptor().MediaType, nil }

// sourceBlob is read only if the target lacks it.
type sourceBlob struct {
	ctx    context.Context
	origin *oci.Origin
	blob   v1.Descriptor
	// failure is the source's own, which the upload would blame on the target.
	failure atomic.Pointer[error]
}

func (b *sourceBlob) Digest() (v1.Hash, error)            { return b.blob.Digest, nil }
func (b *sourceBlob) Size() (int64, error)                { return b.blob.Size, nil }
func (b *sourceBlob) MediaType() (types.MediaType, error) { return b.blob.MediaType, nil }

func (b *sourceBlob) Compressed() (io.ReadCloser, error) {
	r, w := io.Pipe()
	go func() {
		ctx, cancel := context.WithCancel(b.ctx)
		defer cancel()
		var sent int64
		err := b.origin.Blob(ctx, b.blob, oci.Transfer{}, func(content io.Reader) error {
			// After a restart, what was sent is not sent again. The target checks the digest of the whole.
			_, err := io.CopyN(io.Discard, content, sent)
			if err == nil {
				var n int64
				n, err = io.Copy(w, content)
				sent += n
			}
			if errors.Is(err, io.ErrClosedPipe) {
				cancel()
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			b.failure.Store(&err)
		}
		w.CloseWithError(err)
	}()
	return r, nil
}
