package bmcsim_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

const (
	system = "/redfish/v1/Systems/" + bmcsim.SystemID
	drive  = "/redfish/v1/Managers/bmc/VirtualMedia/cd"
	reset  = system + "/Actions/ComputerSystem.Reset"
	insert = drive + "/Actions/VirtualMedia.InsertMedia"
	eject  = drive + "/Actions/VirtualMedia.EjectMedia"
)

var iso = bytes.Repeat([]byte("a sector of the disc "), 500)

func serveISO(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/missing.iso":
			http.NotFound(w, r)
		case "/no-ranges.iso":
			w.Header().Set("Content-Length", fmt.Sprint(len(iso)))
			_, _ = w.Write(iso)
		default:
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(iso))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// tryTool runs the DMTF's own client, with a session of its own.
func tryTool(t *testing.T, b *bmcsim.BMC, args ...string) (string, error) {
	common := []string{"-r", strings.TrimPrefix(b.URL, "https://"), "-S", "Always", "-n", "-T", "60", "-A", "Session", "-u", b.Username, "-p", b.Password}
	cmd := exec.CommandContext(t.Context(), "redfishtool", append(common, args...)...)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("redfishtool %s: %w: %s", strings.Join(args, " "), err, &complaints)
	}
	return string(out), err
}

func tool(t *testing.T, b *bmcsim.BMC, args ...string) string {
	t.Helper()
	out, err := tryTool(t, b, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestRedfishtoolBootsAHostFromVirtualMedia(t *testing.T) {
	t.Parallel()
	image := serveISO(t) + "/a.iso"
	b := bmcsim.Start(t, bmcsim.Options{Faults: bmcsim.Faults{ETags: bmcsim.ETagRequired}})

	tool(t, b, "raw", "POST", insert, "-d", fmt.Sprintf(`{"Image": %q}`, image))
	tool(t, b, "Systems", "-1", "setBootOverride", "Once", "Cd")
	tool(t, b, "Systems", "-1", "reset", "On")
	boots := b.Boots()
	if len(boots) != 1 || !boots[0].FromDisc {
		t.Fatalf("the boots are %+v, want one from the disc", boots)
	}
	disc := boots[0].Disc
	if got, err := io.ReadAll(io.NewSectionReader(disc, 0, disc.Size)); err != nil || !bytes.Equal(got, iso) {
		t.Errorf("the host read %d of %d bytes: %v", len(got), len(iso), err)
	}

	var host struct {
		PowerState string
		Boot       struct{ BootSourceOverrideEnabled string }
	}
	if err := json.Unmarshal([]byte(tool(t, b, "Systems", "-1", "get")), &host); err != nil {
		t.Fatal(err)
	}
	if host.PowerState != "On" || host.Boot.BootSourceOverrideEnabled != "Disabled" {
		t.Errorf("after the boot the system is %+v", host)
	}
	if slot := tool(t, b, "raw", "GET", drive); !strings.Contains(slot, image) {
		t.Errorf("the slot does not name its image: %s", slot)
	}
	tool(t, b, "raw", "POST", eject, "-d", "{}")
	if want := []string{"Insert", "SetBoot Cd/Once", "Reset On", "Eject"}; !slices.Equal(b.Orders(), want) {
		t.Errorf("the orders are %q, want %q", b.Orders(), want)
	}
	if len(b.Sessions()) > 0 || len(b.Mounted()) > 0 {
		t.Errorf("the sessions %q and the media %q are left", b.Sessions(), b.Mounted())
	}
	if _, err := tryTool(t, b, "-p", "wrong", "Systems", "list"); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("a wrong password gave %v", err)
	}
}

func TestRedfishtoolPowersEveryRecordedHost(t *testing.T) {
	t.Parallel()
	for _, vendor := range bmcsim.Vendors(t) {
		t.Run(vendor, func(t *testing.T) {
			t.Parallel()
			b := bmcsim.Start(t, bmcsim.Options{Tree: bmcsim.Recorded(t, vendor)})
			tool(t, b, "Systems", "-I", path.Base(b.SystemPath()), "reset", "On")
			if b.Power() != bmcsim.On || len(b.Sessions()) > 0 {
				t.Errorf("the power is %s, and the sessions are %q", b.Power(), b.Sessions())
			}
		})
	}
}
