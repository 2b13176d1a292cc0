// Package image pulls OCI images into a content-addressed store of overlay lower folders, and mounts them.
package image

import (
	"errors"
	"time"
)

// Causes of a failed pull, for errors.Is. A full disk matches syscall.ENOSPC.
var (
	ErrNotFound = errors.New("not found")
	ErrDenied   = errors.New("access denied")
	ErrCorrupt  = errors.New("corrupt")
	ErrPlatform = errors.New("wrong platform")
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

// PullOptions say how to reach a registry.
type PullOptions struct {
	// PlainHTTP lists the hosts, as HOST or HOST:PORT, that need no TLS. Loopback never needs it.
	PlainHTTP []string
	// Credentials are the only ones used. The first that names the image's registry is sent.
	Credentials []Credential
	// Progress, if set, is called a few times a second at most, never concurrently and never after Pull returns.
	Progress func(Progress)
}

// Credential is a login for one registry. Registry may be a host, or a URL as in a Docker configuration file.
type Credential struct{ Registry, Username, Password string }

// Progress counts the compressed bytes of the layers that the store lacked.
type Progress struct {
	Done, Total int64
	// Pause is set when the pull starts to wait this long because the registry is busy or limits this host's rate.
	Pause time.Duration
}
