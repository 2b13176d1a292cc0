package userdata

import (
	"encoding/base64"
	"encoding/json"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/packaging/installscript"
)

// IgnitionConfig is the part of Ignition's format that Berth uses.
type IgnitionConfig struct {
	Ignition struct {
		Version string `json:"version"`
		Config  struct {
			Merge []ignitionResource `json:"merge"`
		} `json:"config,omitzero"`
	} `json:"ignition"`
	Storage struct {
		Files []ignitionFile `json:"files"`
	} `json:"storage"`
	Systemd struct {
		Units []ignitionUnit `json:"units"`
	} `json:"systemd"`
}

type ignitionResource struct {
	Compression string `json:"compression,omitempty"`
	Source      string `json:"source"`
}

type ignitionFile struct {
	Path      string           `json:"path"`
	Mode      int              `json:"mode"`
	Overwrite bool             `json:"overwrite"`
	Contents  ignitionResource `json:"contents"`
}

type ignitionUnit struct {
	Name     string `json:"name"`
	Enabled  bool   `json:"enabled"`
	Contents string `json:"contents"`
}

// NewIgnitionConfig is the format Ignition, for a caller that has more to add. It has no limit of size.
func NewIgnitionConfig(in Install) (*IgnitionConfig, error) {
	return newIgnitionConfig(in, compact(installscript.Script))
}

func newIgnitionConfig(in Install, script string) (*IgnitionConfig, error) {
	in.Config.ProvisioningFormat = v1alpha3.ProvisioningFormatIgnition
	p, err := newPayloadWithUnit(in, script)
	if err != nil {
		return nil, err
	}
	var c IgnitionConfig
	c.Ignition.Version = "3.3.0"
	for _, f := range p.Files {
		c.addFile(p.Dir+"/"+f.Name, 0o600, ignitionResource{Compression: "gzip", Source: dataURL + pack(f.Text)})
	}
	c.AddUnit(p.Unit.Name, p.Unit.Text)
	return &c, nil
}

const dataURL = "data:;base64,"

func plainResource(content []byte) ignitionResource {
	return ignitionResource{Source: dataURL + base64.StdEncoding.EncodeToString(content)}
}

// AddFile adds a file. It is not compressed: a merged config that replaces its source would inherit the compression.
func (c *IgnitionConfig) AddFile(path string, mode int, text string) {
	c.addFile(path, mode, plainResource([]byte(text)))
}

func (c *IgnitionConfig) addFile(path string, mode int, contents ignitionResource) {
	c.Storage.Files = append(c.Storage.Files, ignitionFile{Path: path, Mode: mode, Overwrite: true, Contents: contents})
}

// AddUnit adds a unit, enabled.
func (c *IgnitionConfig) AddUnit(name, text string) {
	c.Systemd.Units = append(c.Systemd.Units, ignitionUnit{Name: name, Enabled: true, Contents: text})
}

// Merge has Ignition lay another config over this one.
func (c *IgnitionConfig) Merge(other []byte) {
	c.Ignition.Config.Merge = append(c.Ignition.Config.Merge, plainResource(other))
}

// JSON returns the config as Ignition reads it.
func (c *IgnitionConfig) JSON() ([]byte, error) {
	text, err := json.MarshalIndent(c, "", " ")
	return append(text, '\n'), err
}
