package seed

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/berth-project/berth/internal/textfile"
)

// MaxUserData is the most bytes of user data, inflated if it is compressed.
const MaxUserData = 1 << 20

const cloudConfig = "#cloud-config"

// otherHeaders open the other kinds of user data that cloud-init knows, apart from scripts and MIME.
var otherHeaders = []string{"#cloud-config-archive", "#cloud-config-jsonp", "#cloud-boothook", "#include", "#part-handler", "## template: jinja"}

// readUserData undoes gzip, a byte order mark and CRLF, so that the content can be checked.
func readUserData(raw []byte) ([]byte, error) {
	if bytes.HasPrefix(raw, []byte{0x1f, 0x8b}) {
		r, err := gzip.NewReader(bytes.NewReader(raw))
		if err == nil {
			raw, err = io.ReadAll(io.LimitReader(r, MaxUserData+1))
		}
		if err != nil {
			return nil, fmt.Errorf("the user data is a damaged gzip file: %w", err)
		}
	}
	if len(raw) > MaxUserData {
		return nil, errors.New("the user data is larger than the limit of 1 MiB; have it download what is large")
	}
	if text, err := textfile.Clean(raw); err == nil && utf8.Valid(text) {
		return text, nil
	}
	// A script or a MIME archive may carry binary parts, whose line ends are none.
	return raw, nil
}

// forCloudInit refuses what cloud-init would skip with no more than a warning, on a host that nobody can log in to.
func forCloudInit(raw []byte) ([]byte, error) {
	text, err := readUserData(raw)
	if err != nil {
		return nil, err
	}
	// YAML formatters put their mark above the header, which hides it from cloud-init.
	if bytes.HasPrefix(text, []byte("---\n"+cloudConfig)) {
		text = text[len("---\n"):]
	}
	if line, _, _ := bytes.Cut(text, []byte("\n")); bytes.HasPrefix(line, []byte("#!")) && bytes.ContainsRune(line, '\r') {
		return nil, errors.New("the user data is a script with a carriage return in its first line, and would not run; save it as UTF-8 with LF line ends")
	}
	// cloud-init looks for the header in the same way.
	start := strings.ToLower(string(bytes.TrimSpace(text)))
	switch {
	case start == "":
		return []byte(cloudConfig + "\n{}\n"), nil
	case bytes.HasPrefix(text, []byte("#!")), slices.ContainsFunc(otherHeaders, func(h string) bool { return strings.HasPrefix(start, h) }):
		return text, nil
	case strings.HasPrefix(start, cloudConfig):
		return text, checkCloudConfig(text)
	case strings.HasPrefix(start, "#!"):
		return nil, errors.New("the user data is a script with blank space before its #!, and would not run; remove that")
	case strings.Contains(start[:min(len(start), 4096)], "mime-version:"):
		return text, nil
	case ignitionVersion(text) != "":
		return nil, errors.New("the user data is an Ignition config, but the image is taken to run cloud-init; set spec.host.provisioningFormat to Ignition")
	}
	return nil, errors.New("the user data has no header that cloud-init knows; its first line must be #cloud-config, or #! for a script")
}

func checkCloudConfig(text []byte) error {
	// Nodes are enough to check the syntax, and like cloud-init they put up with a key that is given twice.
	var first, second yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(text))
	switch err := documents.Decode(&first); {
	case errors.Is(err, io.EOF):
		return nil
	case err != nil:
		return fmt.Errorf("the user data is not a valid #cloud-config: %w", err)
	case !errors.Is(documents.Decode(&second), io.EOF):
		return errors.New("the user data holds several YAML documents, and cloud-init would read none; remove the --- between them")
	}
	root := first.Content[0]
	if root.Kind != yaml.MappingNode && root.Tag != "!!null" {
		return errors.New("the user data is not a valid #cloud-config: it must consist of keys and their values")
	}
	if turnsOff(child(root, "vendor_data")) {
		return errors.New("the user data turns vendor_data off, which is what joins the host; remove vendor_data, or give it enabled: true")
	}
	if modules := child(root, "cloud_final_modules"); modules.Kind == yaml.SequenceNode && !slices.ContainsFunc(modules.Content, runsVendorScripts) {
		return errors.New("the user data's cloud_final_modules lacks scripts_vendor, which is what joins the host; add it")
	}
	return nil
}

// turnsOff follows cloud-init, which takes anything but a mapping for a no, and so any enabled that is not a plain yes.
func turnsOff(vendorData *yaml.Node) bool {
	if vendorData.Kind != yaml.MappingNode {
		return !vendorData.IsZero()
	}
	enabled := child(vendorData, "enabled")
	return !enabled.IsZero() && !slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(enabled.Value))
}

// runsVendorScripts takes a module as a name, as [name, frequency] or as {name: name}.
func runsVendorScripts(module *yaml.Node) bool {
	return strings.Contains(strings.ReplaceAll(module.Value, "-", "_"), "scripts_vendor") || slices.ContainsFunc(module.Content, runsVendorScripts)
}

// child returns a key's value, or an empty node.
func child(mapping *yaml.Node, key string) *yaml.Node {
	found := &yaml.Node{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == key {
			found = cmp.Or(pair[1].Alias, pair[1])
		}
	}
	return found
}

// forIgnition returns the config to merge, or nil. One that Ignition cannot read would stop the boot.
func forIgnition(raw []byte) ([]byte, error) {
	text, err := readUserData(raw)
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return nil, err
	}
	switch version := ignitionVersion(text); {
	case strings.HasPrefix(version, "3."):
		return text, nil
	case version != "":
		return nil, fmt.Errorf("the user data is an Ignition config of version %.20q, and only versions 3.x can be merged", version)
	}
	if err := json.Unmarshal(text, &struct{}{}); err != nil && bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		return nil, fmt.Errorf("the user data is not a valid Ignition config: %w", err)
	}
	return nil, errors.New("the image runs Ignition, so the user data must be an Ignition config: JSON with ignition.version, " +
		"as butane writes it; for an image with cloud-init, set spec.host.provisioningFormat to CloudInit")
}

// ignitionVersion is empty unless text is an Ignition config.
func ignitionVersion(text []byte) string {
	var config struct{ Ignition struct{ Version string } }
	if json.Unmarshal(text, &config) != nil {
		return ""
	}
	return config.Ignition.Version
}
