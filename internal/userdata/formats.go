package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"

	"sigs.k8s.io/yaml"
)

func cloudConfig(p payload) ([]byte, error) {
	type writeFile struct {
		Path        string `json:"path"`
		Permissions string `json:"permissions"`
		Encoding    string `json:"encoding,omitempty"`
		Content     string `json:"content"`
	}
	var c struct {
		Files    []writeFile `json:"write_files"`
		Commands [][]string  `json:"runcmd"`
	}
	for _, f := range p.Files {
		w := writeFile{Path: p.Dir + "/" + f.Name, Permissions: "0600", Content: f.Text}
		if f.Large() {
			w.Encoding, w.Content = "gz+b64", pack(f.Text)
		}
		c.Files = append(c.Files, w)
	}
	c.Files = append(c.Files, writeFile{Path: p.UnitDir + "/" + p.Unit.Name, Permissions: "0644", Content: p.Unit.Text})
	// A start that waited could wait for cloud-init itself. The sync is for a power cut, after which cloud-init would
	// not write the files again.
	c.Commands = [][]string{{"systemctl", "enable", "--now", "--no-block", p.Unit.Name}, {"sync", "-f", p.UnitDir}}
	text, err := yaml.Marshal(c)
	return append([]byte("#cloud-config\n"), text...), err
}

func ignitionConfig(p payload) ([]byte, error) {
	type contents struct {
		Compression string `json:"compression"`
		Source      string `json:"source"`
	}
	type storedFile struct {
		Path      string   `json:"path"`
		Mode      int      `json:"mode"`
		Overwrite bool     `json:"overwrite"`
		Contents  contents `json:"contents"`
	}
	type unit struct {
		Name     string `json:"name"`
		Enabled  bool   `json:"enabled"`
		Contents string `json:"contents"`
	}
	var c struct {
		Ignition struct {
			Version string `json:"version"`
		} `json:"ignition"`
		Storage struct {
			Files []storedFile `json:"files"`
		} `json:"storage"`
		Systemd struct {
			Units []unit `json:"units"`
		} `json:"systemd"`
	}
	c.Ignition.Version = "3.3.0"
	for _, f := range p.Files {
		c.Storage.Files = append(c.Storage.Files, storedFile{
			Path: p.Dir + "/" + f.Name, Mode: 0o600, Overwrite: true,
			Contents: contents{Compression: "gzip", Source: "data:;base64," + pack(f.Text)},
		})
	}
	c.Systemd.Units = []unit{{Name: p.Unit.Name, Enabled: true, Contents: p.Unit.Text}}
	text, err := json.MarshalIndent(c, "", " ")
	return append(text, '\n'), err
}

// pack returns text in gzip, in base64. Writing to memory cannot fail.
func pack(text string) string {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}
