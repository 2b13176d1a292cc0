// Package oci reads images, verified, from registries, their mirrors and bundles. It builds on every system, since
// the plugin copies images with it.
package oci

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/berth-project/berth/internal/egress"
)

// Causes of a failure, for errors.Is.
var (
	ErrNotFound = errors.New("not found")
	ErrDenied   = errors.New("access denied")
	ErrCorrupt  = errors.New("corrupt")
	ErrPlatform = errors.New("wrong platform")
)

// Reference names an image by a tag, a digest or both. The digest counts if there is one.
type Reference struct {
	// Registry has Docker Hub as docker.io.
	Registry, Repository string
	Tag, Digest          string
}

var repositoryPath = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*$`)

// ParseReference fills in what a short name leaves out, as containerd does.
func ParseReference(text string) (Reference, error) {
	clean := strings.TrimSpace(text)
	named, digest, pinned := strings.Cut(clean, "@")
	tag, err := name.NewTag(named, name.WithDefaultTag(""))
	if digest = strings.ToLower(digest); err == nil && pinned {
		_, err = name.NewDigest(named + "@" + digest)
	}
	if err != nil || strings.Contains(clean, "://") || egress.CheckRegistry(tag.RegistryStr()) != nil || !repositoryPath.MatchString(tag.RepositoryStr()) {
		return Reference{}, fmt.Errorf("%.200q is not an image reference; write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX, "+
			"with NAME in lower case and no scheme", text)
	}
	ref := Reference{egress.RegistryName(tag.RegistryStr()), tag.RepositoryStr(), tag.TagStr(), digest}
	if !pinned {
		ref.Tag = cmp.Or(ref.Tag, name.DefaultTag)
	}
	return ref, nil
}

// Name is the reference without its tag and digest.
func (r Reference) Name() string { return r.Registry + "/" + r.Repository }

// ID is what a registry is asked for.
func (r Reference) ID() string { return cmp.Or(r.Digest, r.Tag) }

// At returns the reference to a digest in the same repository.
func (r Reference) At(digest string) Reference {
	r.Tag, r.Digest = "", digest
	return r
}

// Canonical drops a tag that a digest overrules. The result is the name that containerd looks an image up by.
func (r Reference) Canonical() Reference {
	if r.Digest != "" {
		r.Tag = ""
	}
	return r
}

func (r Reference) String() string {
	text := r.Name()
	if r.Tag != "" {
		text += ":" + r.Tag
	}
	if r.Digest != "" {
		text += "@" + r.Digest
	}
	return text
}
