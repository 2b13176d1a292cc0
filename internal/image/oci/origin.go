package oci

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/fetch"
)

// MaxDocument is the most bytes in an index, a manifest or a configuration.
const MaxDocument = 4 << 20

type kind string

const (
	manifests kind = "manifests"
	blobs     kind = "blobs"
)

// source is a repository or a bundle. Nothing that it returns is verified yet.
type source interface {
	fmt.Stringer
	// get is fetch.Download.Get.
	get(ctx context.Context, kind kind, id string, header http.Header) (*http.Response, error)
	// remedy says what to do about damaged content.
	remedy() string
}

// Origin is where one image comes from. Each piece is taken from the first source that has it whole. Only Blob may
// be called concurrently.
type Origin struct {
	// id is the image's tag or digest.
	id      string
	sources []source
	// down holds why a mirror is not asked again, so that a dead one is waited for only once.
	down map[source]error
}

func newOrigin(id string, sources ...source) *Origin {
	return &Origin{id: id, sources: sources, down: map[source]error{}}
}

// Transfer holds what is optional in reading a blob. The fields are those of fetch.Download.
type Transfer struct {
	Part     string
	Progress func(done, total int64)
}

// Blob streams a blob to consume, as fetch.Download.Stream does: consume may be called again, and must then forget
// what it has read.
func (o *Origin) Blob(ctx context.Context, blob v1.Descriptor, t Transfer, consume func(io.Reader) error) error {
	d := fetch.Download{SHA256: blob.Digest.Hex, Size: blob.Size, Progress: t.Progress}
	if blob.Size == 0 {
		d.MaxSize = 1
	}
	return o.each(ctx, func(s source) error {
		if _, local := s.(*Bundle); !local {
			d.Part = t.Part
		}
		return stream(ctx, s, blobs, blob.Digest.String(), d, func(r io.Reader) error {
			if err := consume(r); err != nil {
				return consumerError{err}
			}
			return nil
		})
	})
}

// consumerError is a failure with content that was right, which no other source would mend.
type consumerError struct{ error }

func (e consumerError) Unwrap() error { return e.error }

func stream(ctx context.Context, s source, kind kind, id string, d fetch.Download, consume func(io.Reader) error) error {
	d.Get = func(ctx context.Context, header http.Header) (*http.Response, error) {
		return s.get(ctx, kind, id, header)
	}
	err := d.Stream(ctx, consume)
	if errors.Is(err, fetch.ErrChecksum) {
		return fmt.Errorf("%w: %w; %s", ErrCorrupt, err, s.remedy())
	}
	return err
}

// readDocument fetches JSON by tag or digest, and returns it also as it came.
func readDocument[T Manifest | Config](ctx context.Context, o *Origin, kind kind, id string) (doc T, raw []byte, err error) {
	algorithm, hex, pinned := strings.Cut(id, ":")
	if pinned && algorithm != "sha256" {
		return doc, nil, fmt.Errorf("only SHA-256 digests are supported, not %.20s", algorithm)
	}
	err = o.each(ctx, func(s source) error {
		err := stream(ctx, s, kind, id, fetch.Download{SHA256: hex, MaxSize: MaxDocument}, func(r io.Reader) (err error) {
			raw, err = io.ReadAll(r)
			return err
		})
		if err == nil {
			doc, err = decode[T](raw)
		}
		if err != nil && s != o.sources[len(o.sources)-1] && !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrCorrupt) {
			o.down[s] = err
		}
		return err
	})
	return doc, raw, err
}

func decode[T Manifest | Config](raw []byte) (doc T, err error) {
	if err := json.Unmarshal(raw, &doc); err != nil {
		return doc, fmt.Errorf("%w: it is not a valid manifest or configuration: %w", ErrCorrupt, err)
	}
	if m, ok := any(doc).(Manifest); ok {
		err = m.check()
	}
	return doc, err
}

// each tries the sources in order.
func (o *Origin) each(ctx context.Context, try func(source) error) error {
	var all failures
	for _, s := range o.sources {
		err := o.down[s]
		if err == nil {
			err = try(s)
		}
		_, consumers := errors.AsType[consumerError](err)
		_, disks := errors.AsType[*fs.PathError](err)
		if err == nil || consumers || disks || ctx.Err() != nil || len(o.sources) == 1 {
			return err
		}
		all.texts = append(all.texts, fmt.Sprintf("%s: %v", s, err))
		// That a mirror lacks an image is ordinary. That it refuses the login or is damaged needs a person.
		if errors.Is(err, ErrDenied) || errors.Is(err, ErrCorrupt) || s == o.sources[len(o.sources)-1] {
			all.cause = cmp.Or(all.cause, err)
		}
	}
	return all
}

// failures tells what each source said, and matches the error of one.
type failures struct {
	texts []string
	cause error
}

func (f failures) Error() string { return "every source failed:\n  " + strings.Join(f.texts, "\n  ") }
func (f failures) Unwrap() error { return f.cause }

// Digest returns the digest of some bytes.
func Digest(raw []byte) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256(raw))}
}
