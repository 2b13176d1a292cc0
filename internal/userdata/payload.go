package userdata

import (
	"bytes"
	"embed"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/hostpath"
)

//go:embed templates
var templateFiles embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"quote": Quote, "pack": pack}).ParseFS(templateFiles, "templates/*"))

// file is one of those that a host is given.
type file struct {
	Name, Text string
	// Flag is the flag of `berth join` that takes it, if one does.
	Flag string
}

// Large reports whether the file is worth compressing. Smaller ones stay plain text, for people to review.
func (f file) Large() bool { return len(f.Text) > 1024 }

// payload is what all formats carry, and what the templates see.
type payload struct {
	// Files go into one folder, for root alone.
	Files []file
	Unit  file

	// These are for the install script, which cannot read the configuration. Secrets go in Environment.
	URL, CAHash  string
	ProxyCluster bool
	Environment  []string

	// These are paths on the host.
	Dir, UnitDir, Link, Agent, AgentUnit string
	Joined, Installed, Stamp             string
}

func newPayload(in Install, script string) (payload, error) {
	c, controller, state := in.Config, in.Config.Controller, in.Config.State()
	if controller.URL == "" || (controller.CA == "") == (controller.CAHash == "") {
		return payload{}, errors.New("a host needs the controller's address, and either its CA or the hash of that")
	}
	source, err := in.Agent.Clean()
	if err != nil {
		return payload{}, err
	}
	p := payload{
		URL: controller.URL, CAHash: controller.CAHash, ProxyCluster: c.Node.Proxy.Cluster,
		Environment: slices.Concat(source.environment(), c.Node.Proxy.Environment()),
		Dir:         hostpath.FirstBootDir, UnitDir: hostpath.UnitDir, Link: hostpath.FirstBootLink,
		Agent: filepath.ToSlash(state.Binary()), AgentUnit: hostpath.UnitDir + "/" + hostpath.AgentUnit,
		Joined: filepath.ToSlash(state.Credential()), Installed: filepath.ToSlash(state.Config()), Stamp: filepath.ToSlash(state.Stamp()),
	}
	// The script needs the certificates as files, and there is no room to carry them twice.
	extraCA := c.Node.ExtraCA
	c.Controller, c.Node.ExtraCA = config.Controller{}, ""
	settings, err := c.YAML()
	p.Files = slices.DeleteFunc([]file{
		{Name: "install.sh", Text: script},
		{Name: "ca.crt", Text: controller.CA, Flag: "--ca-file"},
		{Name: "extra-ca.crt", Text: extraCA, Flag: "--extra-ca"},
		{Name: hostpath.FirstBootConfig, Text: string(settings), Flag: "--config"},
	}, func(f file) bool { return f.Text == "" })
	return p, err
}

// newPayloadWithUnit adds the unit and its loop. The loop is the last file, so that it finds the others.
func newPayloadWithUnit(in Install, script string) (payload, error) {
	p, err := newPayload(in, script)
	if err != nil {
		return p, err
	}
	start, errStart := p.execute("start.sh")
	unit, errUnit := p.execute("unit")
	p.Files = append(p.Files, file{Name: "start.sh", Text: compact(start)})
	p.Unit = file{Name: hostpath.FirstBootUnit, Text: compact(unit)}
	return p, errors.Join(errStart, errUnit)
}

func (p payload) execute(name string) ([]byte, error) {
	var out bytes.Buffer
	err := templates.ExecuteTemplate(&out, name, p)
	return out.Bytes(), err
}

// Quote makes one word of a POSIX shell.
func Quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// compact drops comments, indentation and empty lines from one of Berth's own files.
func compact(text []byte) string {
	var out strings.Builder
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			out.WriteString(line + "\n")
		}
	}
	return out.String()
}
