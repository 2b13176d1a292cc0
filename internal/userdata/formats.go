package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"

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

// pack returns text in gzip, in base64. Writing to memory cannot fail.
func pack(text string) string {
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}
