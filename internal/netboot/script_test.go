package netboot

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/golden"
)

func bootWith(t *testing.T, cmdline string) Boot {
	b := *testHost().Boot
	b.Dir = t.TempDir()
	write(t, filepath.Join(b.Dir, cmdlineFile), cmdline)
	return b
}

func TestArgumentsStayTextInGRUB(t *testing.T) {
	config, err := netConfig(bootWith(t, "\ufeffconsole=ttyS0,115200n8\r\nacpi_osi=\"Windows 2020\"\t$root;halt it's\x00#{}\r\n"), urls{8880})
	must(t, err)
	golden.Check(t, "grub.cfg", string(config))
}

func TestArgumentsStayTextInIPXE(t *testing.T) {
	script, err := ipxeScript(bootWith(t, "console=ttyS0 a=b;c\n"), urls{8880})
	must(t, err)
	golden.Check(t, "boot.ipxe", string(script))
	for _, cmdline := range []string{"a=${mac}", "a || shell", "a &&", "; shell", "a #b", `a\`} {
		_, err := ipxeScript(bootWith(t, cmdline), urls{8880})
		contains(t, fmt.Sprint(err), "which iPXE would interpret")
	}
}

func TestLongestCommandLine(t *testing.T) {
	room := maxCommandLine - len(testTicket) - 1
	config, err := grubConfig(bootWith(t, strings.Repeat("'", room)), "/")
	if err != nil || len(config) > configSize {
		t.Errorf("it takes %d bytes of the ISO's %d: %v", len(config), configSize, err)
	}
	_, err = grubConfig(bootWith(t, strings.Repeat("a", room+1)), "/")
	contains(t, fmt.Sprint(err), "shorten the netboot image's cmdline")
}
