// Package image pulls OCI images into a content-addressed store of overlay lower folders, and mounts them.
package image

import (
	"time"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/image/oci"
)

// Causes of a failed pull, for errors.Is. A full disk matches syscall.ENOSPC.
var (
	ErrNotFound = oci.ErrNotFound
	ErrDenied   = oci.ErrDenied
	ErrCorrupt  = oci.ErrCorrupt
	ErrPlatform = oci.ErrPlatform
)

// Image is an image in the store.
type Image struct {
	// Ref is the reference as it was asked for.
	Ref string `json:"ref"`
	// Digest is what Ref resolved to: the digest of the index, or of the manifest where there is no index.
	Digest string `json:"digest"`
	// Layers are the diff IDs, lowest first.
	Layers []string `json:"layers"`
}

// PullOptions say where an image is looked for.
type PullOptions struct {
	// Bundle, if set, is the path of a bundle or an OCI layout. No registry is asked for an image that it holds.
	Bundle string
	Route  egress.Route
	// Mirrors are asked in order before the image's registry.
	Mirrors []egress.Mirror
	// PlainHTTP lists the hosts, as HOST or HOST:PORT, that need no TLS. Loopback never needs it.
	PlainHTTP []string
	// Credentials are the only ones used. Each registry and mirror is sent the first that names it.
	Credentials []Credential
	// Ahead says that the image is fetched for later use, so that Collect spares it for a week.
	Ahead bool
	// Progress, if set, is called a few times a second at most, never concurrently and never after Pull returns.
	Progress func(Progress)
}

// Credential is a login for one registry.
type Credential = oci.Login

// Progress counts the compressed bytes of the layers that the store lacked.
type Progress struct {
	Done, Total int64
	// Pause is set when the pull starts to wait this long because the registry is busy or limits this host's rate.
	Pause time.Duration
}
