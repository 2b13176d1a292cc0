package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/enroll"
)

var (
	notInAName = regexp.MustCompile(`[^a-z0-9]+`)
	// placeholder matches what firmware says in place of a serial number, in lower case and without signs or spaces.
	placeholder = regexp.MustCompile(`^(tobefilled.*|.*serial(number|num|no)?|default(string)?|not(specified|applicable|available|set|present)|` +
		`none|na|null|oem|unknown|invalid|empty|0?1234567(8|89|890)?|0*|f+|x+|1+|9+)$`)
)

// serialNumber returns the system's serial number, spelt so that it fits in a name.
func serialNumber(root fs.FS) (string, error) {
	serial := readSerial(root)
	name := strings.Trim(notInAName.ReplaceAllString(strings.ToLower(serial), "-"), "-")
	switch {
	case serial == "":
		return "", errors.New("the firmware gives no serial number that this user can read")
	case placeholder.MatchString(strings.ReplaceAll(name, "-", "")):
		return "", fmt.Errorf("the serial number %q is a placeholder, which other hosts have too", serial)
	}
	return name, nil
}

// permanentMAC returns the digits of the lowest factory address among the host's physical links, so that neither the
// links' names nor their cables matter.
func permanentMAC(root fs.FS) (string, error) {
	macs := permanentMACs(root)
	if len(macs) == 0 {
		return "", errors.New("no physical network link has a permanent MAC address")
	}
	return strings.ReplaceAll(macs[0], ":", ""), nil
}

// permanentMACs lists the built-in links first, and each group in order.
func permanentMACs(root fs.FS) []string {
	const links = "sys/class/net"
	entries, _ := fs.ReadDir(root, links)
	var builtIn, others []string
	for _, e := range entries {
		dir := path.Join(links, e.Name())
		has := func(name string) bool {
			_, err := fs.Stat(root, path.Join(dir, name))
			return err == nil
		}
		// A bond gives its members one address, and remembers their own. Type 0 is an address that nothing has set.
		address := readText(root, dir+"/bonding_slave/perm_hwaddr")
		if address == "" && readText(root, dir+"/addr_assign_type") == "0" {
			address = readText(root, dir+"/address")
		}
		mac, _ := net.ParseMAC(address)
		switch {
		// Virtual functions come and go.
		case len(mac) != 6 || strings.Trim(mac.String(), "0:") == "" || !has("device") || has("device/physfn"):
		// A USB link is often the one to the BMC, whose address is the same in every server of a make.
		case has("phy80211") || strings.Contains(readText(root, dir+"/device/uevent"), "DEVTYPE=usb"):
			others = append(others, mac.String())
		default:
			builtIn = append(builtIn, mac.String())
		}
	}
	slices.Sort(builtIn)
	slices.Sort(others)
	return append(builtIn, others...)
}

func readSerial(root fs.FS) string {
	return cmp.Or(readText(root, "sys/class/dmi/id/product_serial"), readText(root, "sys/firmware/devicetree/base/serial-number"))
}

// Hardware describes this host to whoever is asked to approve it. Without a physical link, any address will do.
func Hardware() enroll.Hardware {
	root := os.DirFS("/")
	h := enroll.Hardware{SerialNumber: readSerial(root), MACs: permanentMACs(root)}
	links, _ := net.Interfaces()
	if i := slices.IndexFunc(links, func(l net.Interface) bool { return len(l.HardwareAddr) == 6 && l.Flags&net.FlagUp != 0 }); i >= 0 && h.MACs == nil {
		h.MACs = []string{links[i].HardwareAddr.String()}
	}
	return h
}
