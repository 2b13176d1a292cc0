package download

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/programs"
)

// Causes of a failure that need a person, for errors.Is. Any other failure may pass by itself.
var (
	ErrNoChecksum = errors.New("no checksum is published")
	ErrContent    = errors.New("not the expected file")
	ErrMismatch   = errors.New("wrong checksum")
	ErrNotFound   = errors.New("not found")
	// ErrRefused covers the last two, and any other answer that trying again will not change.
	ErrRefused = errors.New("refused")
)

// fromFetch gives this package its own names for the causes that it shares with every other kind of download.
var fromFetch = map[error]error{ErrMismatch: fetch.ErrChecksum, ErrNotFound: fetch.ErrNotFound, ErrRefused: fetch.ErrUnfit}

type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func (f failure) Is(target error) bool {
	for own, cause := range fromFetch {
		if own == target {
			return errors.Is(f.error, cause)
		}
	}
	return false
}

// failed names the field and the host. The rest of the address may hold a password or a signature.
func failed(d programs.Download, from *url.URL, cause error) error {
	return failure{fmt.Errorf("%s: %s from %s: %w", d.Fields().Address, d, from.Host, cause)}
}
