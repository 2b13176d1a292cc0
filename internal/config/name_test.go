package config

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/berth-project/berth/internal/swtpm"
)

func files(pairs ...string) fstest.MapFS {
	root := fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		root[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1] + "\n")}
	}
	return root
}

func TestNameFromSerial(t *testing.T) {
	const dmi = "sys/class/dmi/id/product_serial"
	for serial, want := range map[string]string{"7XK2P13": "7xk2p13", "VMware-42 1a 2b": "vmware-42-1a-2b", "/CN_01./ ": "cn-01"} {
		if got, err := serialNumber(files(dmi, serial)); got != want || err != nil {
			t.Errorf("%q: got %q, %v", serial, got, err)
		}
	}
	if got, _ := serialNumber(files("sys/firmware/devicetree/base/serial-number", "10000000e3b0\x00")); got != "10000000e3b0" {
		t.Errorf("from the device tree: got %q", got)
	}
	for _, serial := range []string{
		"To be filled by O.E.M.", "0000000000", "00000000-0000-0000-0000-000000000000", "System Serial Number", "Default string",
		"Not Specified", "N/A", "0123456789", "1234567890", "FFFFFFFF", "........", "None",
	} {
		if _, err := serialNumber(files(dmi, serial)); err == nil || !strings.Contains(err.Error(), serial+`" is a placeholder`) {
			t.Errorf("%q: got %v", serial, err)
		}
	}
	if _, err := serialNumber(files(dmi, " ")); err == nil {
		t.Error("an empty serial number was taken")
	}
}

func TestNameFromMAC(t *testing.T) {
	var all []string
	add := func(link, address, assigned string, more ...string) {
		more = append(more, "address", address, "addr_assign_type", assigned)
		for i := 0; i < len(more); i += 2 {
			all = append(all, "sys/class/net/"+link+"/"+more[i], more[i+1])
		}
	}
	want := func(name string) {
		t.Helper()
		if got, err := permanentMAC(files(all...)); got != name || (err != nil) != (name == "") {
			t.Errorf("got %q, %v; want %q", got, err, name)
		}
	}
	add("bridge", "00:00:00:00:00:01", "0")
	add("random", "02:00:00:00:00:02", "1", "device/uevent", "")
	add("vf", "00:00:00:00:00:03", "0", "device/physfn/uevent", "")
	add("blank", "00:00:00:00:00:00", "0", "device/uevent", "")
	want("")
	add("usb0", "00:00:00:00:00:04", "0", "device/uevent", "DEVTYPE=usb_interface")
	add("wlan0", "00:00:00:00:00:05", "0", "device/uevent", "", "phy80211/name", "phy0")
	want("000000000004")
	add("eth0", "3C:EC:EF:00:00:09", "0", "device/uevent", "")
	want("3cecef000009")
	add("eth1", "00:00:00:00:00:06", "3", "device/uevent", "", "bonding_slave/perm_hwaddr", "3c:ec:ef:00:00:08")
	want("3cecef000008")
}

func TestHostnameThatDHCPHasYetToReplaceIsRefused(t *testing.T) {
	unnamed := files("usr/lib/os-release", `DEFAULT_HOSTNAME="fedora"`)
	for name, refused := range map[string]bool{"fedora": true, "LocalHost.localdomain": true, "rack-7": false, "localhost-7": false} {
		if err := checkHostname(unnamed, name); (err != nil) != refused {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := checkHostname(files("etc/os-release", "DEFAULT_HOSTNAME=fedora", "etc/hostname", "fedora"), "fedora"); err != nil {
		t.Errorf("a name that the owner has set: %v", err)
	}
}

func TestNameIsFoundOnceAndOnlyOnTheHost(t *testing.T) {
	unnamed := strings.Replace(valid, "name: rack-7\n", "nameFrom: EK\nnamePrefix: Shop-\n", 1)
	source := Source{File: write(t, t.TempDir(), "config", unnamed+"identity: {tpm: "+swtpm.Start(t)+"}\n")}
	name := load(t, source).Name
	if len(name) != len("shop-")+ekDigits || !strings.HasPrefix(name, "shop-") || load(t, source).Name != name {
		t.Errorf("got the name %q, then %q", name, load(t, source).Name)
	}

	source.File = write(t, t.TempDir(), "config", unnamed+"identity: {tpm: "+t.TempDir()+"/gone}\n")
	if got := load(t, source.Named(name)).Name; got != name {
		t.Errorf("a settled name became %q", got)
	}
	if source.Elsewhere = true; load(t, source).Name != "" {
		t.Error("a configuration for other hosts got a name")
	}
}

func TestNameSettingsAreChecked(t *testing.T) {
	for settings, cause := range map[string]string{
		"nameFrom: uuid": "nameFrom: must be",
		"namePrefix: a_": "namePrefix:",
		"nameFrom: ek\nidentity: {keyFile: true}": "ek needs a TPM",
	} {
		text := strings.Replace(valid, "name: rack-7", settings, 1)
		if _, err := (Source{File: write(t, t.TempDir(), "config", text), Elsewhere: true}).Load(); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", settings, err)
		}
	}
}
