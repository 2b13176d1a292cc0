package netboot

import (
	"path"
	"slices"

	"github.com/insomniacslk/dhcp/iana"
)

// quirks is where firmware and boot loaders depart from the standards, or lean on their corners. The test named with
// each entry replays the case.
var quirks = struct {
	firmware         map[iana.Arch]firmware
	poseAsBIOS       string
	scriptClasses    []string
	httpClass        string
	echoed           []uint8
	nameEnd          string
	strayBytes       string
	fruitlessOffers  int
	sizeProbe        string
	separators       string
	servedAtRoot     []string
	expectedToBeGone []string
}{
	// RFC 4578 has codes 7 and 9 the wrong way round, so x86-64 machines send either. The rest is IANA's list.
	// TestFirmwareGetsItsLoader.
	firmware: map[iana.Arch]firmware{
		0: bios, 20: bios,
		7: uefiAMD64, 9: uefiAMD64, 16: uefiAMD64,
		11: uefiARM64, 19: uefiARM64, 22: uefiARM64, 24: uefiARM64,
		2: {name: "Itanium UEFI"},
		6: {name: "32-bit x86 UEFI"}, 15: {name: "32-bit x86 UEFI"},
		10: {name: "32-bit Arm UEFI"}, 18: {name: "32-bit Arm UEFI"}, 21: {name: "32-bit Arm U-Boot"}, 23: {name: "32-bit Arm U-Boot"},
		12: {name: "PowerPC"}, 13: {name: "PowerPC"}, 14: {name: "PowerPC"},
		25: riscV, 26: riscV, 27: riscV, 28: riscV, 29: riscV, 30: riscV,
		31: {name: "s390"}, 32: {name: "s390"},
	},
	// A Raspberry Pi sends a PC's code, which on this architecture therefore tells nothing. TestFirmwareGetsItsLoader.
	poseAsBIOS: "arm64",
	// iPXE asks again once it runs, with the code of the firmware below it. Only its user class tells it apart, and it
	// gets a script, never a loader that might lead back to it. TestIPXEGetsAScript.
	scriptClasses: []string{"iPXE", "gPXE"},
	// UEFI HTTP boot drops an offer that lacks this vendor class or a whole URL. TestHTTPBootGetsAURL.
	httpClass: "HTTPClient",
	// A relay finds the switch port by option 82. Some firmware wants its identifiers (61, 97) back, and some Intel
	// cards send no 97. TestRelayedAnswers, TestProxyAnswers.
	echoed: []uint8{61, 82, 97},
	// Some firmware reads option 67 past its length, and so asks for a name that ends in the next byte, 0xFF. Old ROMs
	// and U-Boot read only BOOTP's fields. TestBootFileIsNamedTwice, TestNamesAsFirmwareSpellsThem.
	nameEnd:    "\x00",
	strayBytes: "\xff",
	// Some HP and Dell ROMs never join a proxy's offer to the other server's, and ask for ever. Option 43 sways whether
	// a ROM turns to port 4011, so it is not sent, and both ports name the file. PXE asks four times before it gives up.
	// TestFruitlessOffersAreReported.
	fruitlessOffers: 4,
	// UEFI starts each transfer twice, and breaks off the first, once it knows the size, with TFTP's error 8. This is
	// how the library words that. TestTFTP.
	sizeProbe: "code=8,",
	// shim joins names with two slashes, or with a backslash. TestNamesAsFirmwareSpellsThem.
	separators: `/\`,
	// shim may look for GRUB at the root and not beside itself, and a signed GRUB has its folder built in.
	// TestNamesAsFirmwareSpellsThem.
	servedAtRoot: []string{"grubx64.efi", "grubaa64.efi", "grub.cfg"},
	// shim and GRUB try these, and go on without them as soon as they are refused. TestNamesAsFirmwareSpellsThem.
	expectedToBeGone: []string{"revocations*.efi", "shim_certificate*.efi", "grub.cfg-*", "*.lst", "*.mod", "*.pf2", "autoexec.ipxe"},
}

// firmware is what a DHCP architecture code stands for.
type firmware struct {
	name string
	// architecture is empty where there is no loader.
	architecture string
}

var (
	bios      = firmware{name: "legacy BIOS"}
	riscV     = firmware{name: "RISC-V UEFI"}
	uefiAMD64 = firmware{"amd64 UEFI", "amd64"}
	uefiARM64 = firmware{"arm64 UEFI", "arm64"}
)

func expectedToBeGone(name string) bool {
	return slices.ContainsFunc(quirks.expectedToBeGone, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}
