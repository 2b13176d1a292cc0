package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/enroll"
)

// NameSource is the property of a host from which it takes its name.
type NameSource string

// The sources of a name.
const (
	FromHostname NameSource = "hostname"
	FromSerial   NameSource = "serial"
	FromMAC      NameSource = "mac"
	FromEK       NameSource = "ek"
)

const (
	// ekDigits makes a clash among a million hosts less likely than one in ten million.
	ekDigits = 16
	// maxPrefix leaves room for those in a node's name.
	maxPrefix = 63 - ekDigits
)

var (
	errHostname  = errors.New("does not tell this host from others")
	fallbackName = regexp.MustCompile(`(?m)^DEFAULT_HOSTNAME=["']?([^"'\s]+)`)
)

func (c *Config) normalizeName(ms *Mistakes, elsewhere bool) {
	c.NameFrom, c.NamePrefix = NameSource(strings.ToLower(string(c.NameFrom))), strings.ToLower(strings.TrimSpace(c.NamePrefix))
	before := len(*ms)
	if !slices.Contains([]NameSource{"", FromHostname, FromSerial, FromMAC, FromEK}, c.NameFrom) {
		ms.add("nameFrom", "must be hostname, serial, mac or ek")
	}
	if c.Name == "" && c.NameFrom == FromEK && c.Identity.KeyFile {
		ms.add("nameFrom", "ek needs a TPM, and cannot be combined with identity.keyFile (--no-tpm)")
	}
	if _, err := enroll.NormalizeName(c.NamePrefix + "0"); err != nil || len(c.NamePrefix) > maxPrefix {
		ms.add("namePrefix", "%q cannot start a node's name: use at most %d letters, digits, '-' and '.', "+
			"starting with a letter or digit", c.NamePrefix, maxPrefix)
	}

	name, hint := c.Name, ""
	var err error
	switch {
	case name != "":
		err = checkNotLocalhost(name)
	case elsewhere || len(*ms) > before:
		return
	default:
		source := cmp.Or(c.NameFrom, FromHostname)
		hint = fmt.Sprintf(" (the name comes from this host's %s; choose another with --name or --name-from)", source)
		name, err = source.read(os.DirFS("/"), c.Identity)
		name = c.NamePrefix + name
	}
	if err == nil {
		name, err = enroll.NormalizeName(name)
	}
	if err != nil {
		ms.add("name", "%v%s", err, hint)
		return
	}
	c.Name = name
}

// read returns this host's own part of its name. root is the host's file system.
func (s NameSource) read(root fs.FS, identity Identity) (string, error) {
	switch s {
	case FromSerial:
		return serialNumber(root)
	case FromMAC:
		return permanentMAC(root)
	case FromEK:
		return ekName(identity)
	}
	name, err := os.Hostname()
	if err != nil {
		return "", err
	}
	return name, checkHostname(root, name)
}

func checkNotLocalhost(name string) error {
	if first, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(name)), "."); first == "localhost" {
		return fmt.Errorf("%q %w", name, errHostname)
	}
	return nil
}

// checkHostname refuses the names that a host bears until DHCP or a provisioning tool gives it its own.
func checkHostname(root fs.FS, name string) error {
	release := cmp.Or(readText(root, "etc/os-release"), readText(root, "usr/lib/os-release"))
	if found := fallbackName.FindStringSubmatch(release); found != nil && found[1] == name && readText(root, "etc/hostname") != name {
		return fmt.Errorf("%q is the system's default, which %w", name, errHostname)
	}
	return checkNotLocalhost(name)
}

// readText is empty for a file that cannot be read. The device tree ends its strings with a zero byte.
func readText(root fs.FS, path string) string {
	text, _ := fs.ReadFile(root, path)
	return strings.Trim(string(text), " \t\r\n\x00")
}

func ekName(identity Identity) (string, error) {
	chip, err := identity.Chip().Open()
	if err != nil {
		return "", err
	}
	defer chip.Close()
	keys, err := chip.Keys()
	if err != nil {
		return "", err
	}
	ek, err := keys.EKPublicKey()
	if err != nil {
		return "", err
	}
	_, digits, _ := strings.Cut(string(enroll.HashKey(ek)), ":")
	return digits[:ekDigits], nil
}
