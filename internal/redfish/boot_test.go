package redfish

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

func testETagForms(t *testing.T) {
	for name, c := range map[string]struct {
		faults bmcsim.Faults
		want   string
	}{
		"required": {bmcsim.Faults{ETags: bmcsim.ETagRequired, GzipChangesETag: true}, "weak"},
		"in body":  {bmcsim.Faults{ETags: bmcsim.ETagInBody}, "weak"},
		"stale":    {bmcsim.Faults{ETags: bmcsim.ETagRequired, StaleETags: 1}, "weak weak"},
		"strong":   {bmcsim.Faults{ETags: bmcsim.ETagStrong}, "weak weak strong"},
		"refused":  {bmcsim.Faults{ETags: bmcsim.ETagRefused}, "weak weak strong none"},
		"absent":   {bmcsim.Faults{ETags: bmcsim.ETagAbsent}, "none"},
		"restless": {bmcsim.Faults{ETags: bmcsim.ETagRequired, StaleETags: 99}, "weak weak strong none *"},
	} {
		r := startWith(t, c.faults)
		must(t, r.BootOnce(r.ctx, Boot{Source: Network}))
		var forms []string
		for _, request := range r.bmc.Requests(bmcsim.SetBoot) {
			switch tags := request.Header.Values("If-Match"); {
			case len(tags) == 0:
				forms = append(forms, "none")
			case strings.HasPrefix(tags[0], `W/"`):
				forms = append(forms, "weak")
			case strings.HasPrefix(tags[0], `"`):
				forms = append(forms, "strong")
			default:
				forms = append(forms, tags[0])
			}
		}
		equal(t, name, strings.Join(forms, " "), c.want)
	}
}

func testWholeOverride(t *testing.T) {
	for _, f := range []bmcsim.Faults{{WholeOverride: true}, {OverrideFlipsMode: true}, {RefuseSameMode: true}, {PartialOverrideIsOnce: true}} {
		f.OnceSticks = true
		startWith(t, f).install(Network, "Pxe", nil)
	}

	r := start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) { tree[hostPath].At("Boot")["BootSourceOverrideMode"] = "Legacy" }})
	r.install(Network, "Pxe", nil)

	// A maker known for it gets the mode at once, and is not hurt if it is an exception.
	for _, f := range []bmcsim.Faults{{WholeOverride: true}, {RefuseSameMode: true}} {
		r = start(t, bmcsim.Options{Faults: f, Edit: func(tree bmcsim.Tree) { tree[serviceRoot]["Vendor"] = "AMI" }})
		must(t, r.BootOnce(r.ctx, Boot{Source: Network}))
		equal(t, "the first try succeeded", r.bmc.Requests(bmcsim.SetBoot)[0].Accepted(), f.WholeOverride)
	}

	// Once a BMC has changed the mode, no lost answer may leave it changed.
	r = startWith(t, bmcsim.Faults{OverrideFlipsMode: true})
	must(t, r.BootOnce(r.ctx, Boot{Source: Network}))
	r.bmc.SetFaults(func(f *bmcsim.Faults) { f.LostReplies = 1 })
	_, err := r.BootFromDisk(r.ctx)
	wantError(t, err, ErrNoAnswer)
	equal(t, "override", r.bmc.Override(), bmcsim.Override{Target: "None", Enabled: "Disabled", Mode: "UEFI"})
}

func TestIgnoredOverrideIsAnError(t *testing.T) {
	t.Parallel()
	r := startWith(t, bmcsim.Faults{IgnoreOverride: true})
	wantError(t, r.BootOnce(r.ctx, Boot{Source: Network}), nil, "Pxe", `reads back target "None"`)
}

func testOverrideStays(t *testing.T) {
	for refuses, want := range map[bool]string{false: "None/Disabled", true: "Hdd/Continuous"} {
		r := startWith(t, bmcsim.Faults{RefuseDisabled: refuses})
		must(t, r.BootOnce(r.ctx, Boot{Source: Network}))
		fellBack, err := r.BootFromDisk(r.ctx)
		must(t, err)
		equal(t, "fell back", fellBack, refuses)
		r.wantOrders("SetBoot Pxe/Once", "SetBoot "+want)
	}
}

func TestUsedUpOverrideNeedsNoOrder(t *testing.T) {
	t.Parallel()
	r := startWith(t, bmcsim.Faults{POST: time.Hour})
	r.install(Network, "Pxe", nil)
	r.wantOrders("SetBoot Pxe/Once", "Reset On")
}

func testSettingsObject(t *testing.T) {
	for _, c := range []struct {
		tree   string
		faults bmcsim.Faults
		want   string
	}{
		{"nvidia-dgx-ami", bmcsim.Faults{BootInSettings: true}, "/Systems/DGX/SD"},
		{"nvidia-gb200-openbmc", bmcsim.Faults{BootInSettings: true}, "/Systems/System_0/Settings"},
		{"nvidia-gb200-openbmc", bmcsim.Faults{SettingsReadOnly: true}, "/Systems/System_0"},
		{"lenovo-xcc", bmcsim.Faults{}, "/Systems/1"},
	} {
		r := startTree(t, c.tree, c.faults)
		must(t, r.BootOnce(r.ctx, Boot{Source: Network}))
		equal(t, "patched on "+c.tree, r.last(bmcsim.SetBoot).Path, serviceRoot+c.want)
		equal(t, "override", r.bmc.Override().Target, "Pxe")
		_, err := r.BootFromDisk(r.ctx)
		must(t, err)
		equal(t, "override left", r.bmc.Override().Active(), false)
	}
}

func testUSBCD(t *testing.T) {
	for _, c := range []struct{ maker, offered, chosen, want string }{
		{"Supermicro", "Cd UsbCd", "", "UsbCd"},
		{"Supermicro", "Cd", "", "Cd"},
		{"Supermicro", "Cd UsbCd", "Cd", "Cd"},
		{"Other", "Cd UsbCd", "", "Cd"},
		{"Other", "UsbCd", "", "UsbCd"},
	} {
		r := start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) {
			tree[hostPath]["Manufacturer"] = c.maker
			tree[hostPath].At("Boot")["BootSourceOverrideTarget@Redfish.AllowableValues"] = strings.Fields(c.offered)
		}})
		must(t, r.BootOnce(r.ctx, Boot{Source: Media, MediaTarget: c.chosen}))
		r.wantOrders("SetBoot " + c.want + "/Once")
	}
}

func TestHTTPBootURI(t *testing.T) {
	t.Parallel()
	image := iso(t)
	r := start(t, bmcsim.Options{})
	must(t, r.BootOnce(r.ctx, Boot{Source: HTTP, URL: image}))
	equal(t, "URI", r.bmc.Override().HTTPBootURI, image)

	// Without the property, or with one that is refused, DHCP gives the URL.
	for _, edit := range []func(bmcsim.Object){
		func(boot bmcsim.Object) { delete(boot, "HttpBootUri") },
		func(boot bmcsim.Object) { boot["HttpBootUri@Redfish.AllowableValues"] = []string{""} },
	} {
		r = start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) { edit(tree[hostPath].At("Boot")) }})
		must(t, r.BootOnce(r.ctx, Boot{Source: HTTP, URL: image}))
		equal(t, "override", r.bmc.Override(), bmcsim.Override{Target: "UefiHttp", Enabled: "Once", Mode: "UEFI"})
	}

	r = answering(t, bmcsim.Options{}, http.MethodPatch, hostPath, http.StatusForbidden, `{"error": {"code": "Base.1.0.InsufficientPrivilege", "message": "not `+image+`"}}`)
	wantError(t, r.BootOnce(r.ctx, Boot{Source: HTTP, URL: image}), nil, "InsufficientPrivilege")
}
