package durable

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// State is a JSON file, readable by root alone, that holds one T and the version of its format.
type State[T any] struct {
	Path   string
	Format int
}

// ErrDamaged marks a state file that is not what Save writes.
var ErrDamaged = errors.New("damaged")

type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

// Load returns nil if nothing was saved yet. It refuses a format that it does not know, so that an older program
// never rewrites what it cannot understand.
func (s State[T]) Load() (*T, error) {
	raw, err := os.ReadFile(s.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var outer envelope[json.RawMessage]
	if err := json.Unmarshal(raw, &outer); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", s.Path, ErrDamaged, err)
	}
	if outer.Format != s.Format {
		return nil, fmt.Errorf("%s has format %d, and this berth reads format %d; use the version that wrote it",
			s.Path, outer.Format, s.Format)
	}
	value := new(T)
	if err := json.Unmarshal(outer.Data, value); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", s.Path, ErrDamaged, err)
	}
	return value, nil
}

// Save replaces the stored value.
func (s State[T]) Save(value *T) error {
	raw, err := json.MarshalIndent(envelope[*T]{Format: s.Format, Data: value}, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(s.Path, append(raw, '\n'), 0o600)
}
