package config

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/internal/hostpath"
)

// Source says what a configuration is made of, from the weakest part to the strongest.
type Source struct {
	// File may be empty.
	File string
	// Edit applies the command line's flags. It may be nil.
	Edit func(*Config)
	// DropIns is a folder whose .yaml and .yml files apply in the order of their names. It may be empty or missing.
	DropIns string
	// Elsewhere says that the configuration is for other hosts than this one. Its name is then left for each of them
	// to find, and its controller may be missing in whole or in part.
	Elsewhere bool
}

// Installed is the configuration of a joined host.
var Installed = Source{File: hostpath.ConfigFile, DropIns: hostpath.DropInDir}

// Load returns the effective configuration in its normal form. An error is of type Mistakes, and comes with what could
// be read.
func (s Source) Load() (Config, error) {
	var d decoder
	c := New()
	if s.File != "" {
		c = Config{}
		d.decodeFile(s.File, &c)
	}
	if s.Edit != nil {
		s.Edit(&c)
	}
	join := c.Join
	for _, path := range s.dropIns(&d.mistakes) {
		d.decodeFile(path, &c)
		if c.Join != join {
			d.mistakes = append(d.mistakes, Mistake{File: path, Field: "join",
				Message: "a token in a drop-in would stay on the host; give it to `berth join` instead"})
			c.Join = join
		}
	}
	// With a file that cannot be read at all, every field would be reported as missing.
	if slices.ContainsFunc(d.mistakes, func(m Mistake) bool { return m.Field == "" }) {
		return c, d.mistakes
	}
	mistakes := d.mistakes
	for _, m := range c.normalize(s.Elsewhere) {
		if !slices.ContainsFunc(d.mistakes, func(known Mistake) bool { return known.Field == m.Field }) {
			m.File, m.Line = d.origins[m.Field].File, d.origins[m.Field].Line
			mistakes = append(mistakes, m)
		}
	}
	if len(mistakes) > 0 {
		slices.SortStableFunc(mistakes, func(a, b Mistake) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
		return c, mistakes
	}
	return c, nil
}

func (s Source) dropIns(mistakes *Mistakes) []string {
	entries, err := os.ReadDir(s.DropIns)
	if !errors.Is(err, fs.ErrNotExist) {
		mistakes.check("", err)
	}
	var paths []string
	for _, e := range entries {
		if ext := filepath.Ext(e.Name()); (ext == ".yaml" || ext == ".yml") && !strings.HasPrefix(e.Name(), ".") {
			paths = append(paths, filepath.Join(s.DropIns, e.Name()))
		}
	}
	return paths
}

// Named returns the source with its name settled, so that the host is not asked for it again.
func (s Source) Named(name string) Source {
	edit := s.Edit
	s.Edit = func(c *Config) {
		if edit != nil {
			edit(c)
		}
		c.Name = name
	}
	return s
}

// Base is what `berth join` installs for a source that loads: its file and flags, without drop-ins or token.
func (s Source) Base() Config {
	s.DropIns = ""
	// What the drop-ins supply is missing here, and no mistake.
	c, _ := s.Load()
	c.Join = Join{}
	return c
}

// Says reports whether the source's file reads as c by itself: with its name spelt out, and without a token or a
// reference to a file that may go away.
func (s Source) Says(c Config) bool {
	var d decoder
	var written Config
	d.decodeFile(s.File, &written)
	if len(d.mistakes) > 0 || written.Name == "" || written.Join != (Join{}) || written.Controller.CAFile != "" ||
		written.Node.ExtraCAFile != "" {
		return false
	}
	return s.Base().Equal(c)
}

// YAML is the configuration as a file.
func (c Config) YAML() ([]byte, error) { return yaml.Marshal(c) }

// Equal reports whether both say the same. An empty list says the same as none.
func (c Config) Equal(o Config) bool {
	a, errA := c.YAML()
	b, errB := o.YAML()
	return errA == nil && errB == nil && bytes.Equal(a, b)
}
