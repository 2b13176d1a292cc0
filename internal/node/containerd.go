package node

import (
	"errors"
	"fmt"

	"github.com/pelletier/go-toml/v2"
)

// ContainerdOverlay is TOML to merge over Berth's configuration of containerd, in its one spelling.
type ContainerdOverlay string

// Table is a table of TOML. Its keys are containerd's and its plugins', which Berth cannot know.
type Table = map[string]any

// MergeTables lays over onto base, key by key. A list replaces a list.
func MergeTables(base, over Table) {
	for key, value := range over {
		below, wasTable := base[key].(Table)
		if above, isTable := value.(Table); isTable && wasTable {
			MergeTables(below, above)
		} else {
			base[key] = value
		}
	}
}

// over merges here what containerd's own imports would not: they replace a plugin's whole section.
func (o ContainerdOverlay) over(config []byte) []byte {
	if o == "" {
		return config
	}
	var base, above Table
	err := errors.Join(toml.Unmarshal(config, &base), toml.Unmarshal([]byte(o), &above))
	if err == nil {
		MergeTables(base, above)
		config, err = toml.Marshal(base)
	}
	if err != nil {
		panic(fmt.Errorf("merging containerd's configuration: %w", err)) // This program has written both.
	}
	return config
}
