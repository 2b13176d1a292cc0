// Package seed renders what a freshly written OS reads at its first boot: the files of cloud-init's NoCloud volume, or
// an Ignition config. Either names the host, sets up its network, has it join, and reports how that goes.
package seed

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/userdata"
)

// Input is all that goes into a seed.
type Input struct {
	// Format is CloudInit if empty.
	Format v1alpha3.ProvisioningFormat
	// InstanceID differs for each installation.
	InstanceID string
	Hostname   string
	// Links may be empty, which leaves the network to the image.
	Links   []imaging.Link
	Install userdata.Install
	// UserData is the operator's own, if there is any.
	UserData []byte
	Reporter imaging.Reporter
}

// file is one that the new OS is given.
type file struct {
	Path string
	Mode int
	Text string
}

// Render returns the seed, or an error that says what to mend. The same input gives the same seed.
func Render(in Input) (imaging.Seed, error) {
	if in.InstanceID == "" {
		return imaging.Seed{}, errors.New("a seed needs an instance ID")
	}
	if len(validation.IsDNS1123Subdomain(in.Hostname)) > 0 {
		return imaging.Seed{}, fmt.Errorf("%q cannot be a host name", in.Hostname)
	}
	in.Hostname = fitKernel(in.Hostname)
	switch in.Format {
	case "", v1alpha3.ProvisioningFormatCloudInit:
		files, err := noCloud(in)
		return imaging.Seed{NoCloud: files}, err
	case v1alpha3.ProvisioningFormatIgnition:
		config, err := ignition(in)
		return imaging.Seed{Ignition: config}, err
	}
	return imaging.Seed{}, fmt.Errorf("the provisioning format %q is neither CloudInit nor Ignition", in.Format)
}

// Size returns the bytes that a seed's files take, with a margin for the next rendering, whose token may differ.
func Size(s imaging.Seed) int64 {
	const margin = 4 << 10
	size := int64(len(s.Ignition)) + margin
	for _, f := range s.NoCloud {
		size += int64(len(f.Content)) + margin
	}
	return size
}

// fitKernel shortens a name to what Linux takes. The Node's name does not depend on it.
func fitKernel(name string) string {
	const longest = 63
	if len(name) > longest {
		name, _, _ = strings.Cut(name[:longest], ".")
	}
	return strings.TrimRight(name, "-")
}

func noCloud(in Input) ([]imaging.File, error) {
	user, errUser := forCloudInit(in.UserData)
	vendor, errVendor := vendorData(in)
	meta, errMeta := yaml.Marshal(map[string]string{"instance-id": in.InstanceID, "local-hostname": in.Hostname})
	network, errNetwork := execute("network-config", cards(in.Links))
	if err := errors.Join(errUser, errVendor, errMeta, errNetwork); err != nil {
		return nil, err
	}
	files := []imaging.File{{Name: "meta-data", Content: meta}, {Name: "user-data", Content: user}, {Name: "vendor-data", Content: vendor}}
	if len(in.Links) > 0 {
		files = append(files, imaging.File{Name: "network-config", Content: []byte(network)})
	}
	return files, nil
}

// vendorData is a script, since the write_files and runcmd of a user's #cloud-config would replace those of Berth's.
func vendorData(in Input) ([]byte, error) {
	r, errReporter := newReporter(in.Reporter, true)
	join, errJoin := userdata.VendorScript(in.Install)
	if err := errors.Join(errReporter, errJoin); err != nil {
		return nil, err
	}
	start, err := execute("vendor-data.sh", r)
	return append([]byte(start), bytes.TrimPrefix(join, []byte("#!/bin/sh\n"))...), err
}

func ignition(in Input) ([]byte, error) {
	user, errUser := forIgnition(in.UserData)
	config, errJoin := userdata.NewIgnitionConfig(in.Install)
	r, errReporter := newReporter(in.Reporter, false)
	network, errNetwork := networkFiles(in.Links)
	if err := errors.Join(errUser, errJoin, errReporter, errNetwork); err != nil {
		return nil, err
	}
	config.AddFile("/etc/hostname", 0o644, in.Hostname+"\n")
	for _, f := range append(network, r.Files...) {
		config.AddFile(f.Path, f.Mode, f.Text)
	}
	config.AddUnit(reporterUnit, r.Unit.Text)
	if user != nil {
		config.Merge(user)
	}
	return config.JSON()
}

//go:embed templates
var templateFiles embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"quote": userdata.Quote}).ParseFS(templateFiles, "templates/*"))

func execute[T any](name string, data T) (string, error) {
	var out strings.Builder
	err := templates.ExecuteTemplate(&out, name, data)
	return out.String(), err
}
