package redfish

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

func testSlotElsewhere(t *testing.T) {
	r := startTree(t, "dell-idrac9-fw6", bmcsim.Faults{ConsoleSlots: []string{"1", "2"}})
	r.install(Media, "Cd", nil)
	equal(t, "drive", strings.HasPrefix(r.last(bmcsim.Insert).Path, "/redfish/v1/Managers/iDRAC.Embedded.1/VirtualMedia/CD/"), true)

	r = start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) { tree[drivePath]["MediaTypes"] = []string{"DVD"} }})
	r.install(Media, "Cd", nil)

	r = startWith(t, bmcsim.Faults{ConsoleSlots: []string{"cd"}})
	wantError(t, r.Insert(r.ctx, iso(t)), nil, "in cd", "405")

	// The telling error is the one that is shown.
	r = startTree(t, "lenovo-xcc", bmcsim.Faults{ConsoleSlots: []string{"EXT1"}})
	wantError(t, r.Insert(r.ctx, missingISO(t)), nil, "in EXT2", "CouldNotEstablishConnection")
	equal(t, "inserts", len(r.bmc.Requests(bmcsim.Insert)), 1+maxMounts)
}

func (r rig) insertedWith() string {
	r.t.Helper()
	var body map[string]json.RawMessage
	must(r.t, json.Unmarshal([]byte(r.last(bmcsim.Insert).Body), &body))
	return strings.Join(slices.Sorted(maps.Keys(body)), " ")
}

func testInsertByPatch(t *testing.T) {
	r := start(t, bmcsim.Options{
		Faults: bmcsim.Faults{ETags: bmcsim.ETagRequired},
		Edit:   func(tree bmcsim.Tree) { delete(tree[drivePath], "Actions") },
	})
	r.install(Media, "Cd", nil)
	equal(t, "fields", r.insertedWith(), "Image Inserted")
	equal(t, "eject", r.last(bmcsim.Eject).Body, `{"Image":null,"Inserted":false}`)
}

func testInsertBodies(t *testing.T) {
	for want, f := range map[string]bmcsim.Faults{
		"Image":                         {InsertRefuses: []string{"Inserted", "WriteProtected"}, EjectNeedsBody: true},
		"Image TransferProtocolType":    {InsertNeeds: []string{"TransferProtocolType"}},
		"Image Password UserName":       {InsertNeeds: []string{"UserName"}},
		"Image Inserted WriteProtected": {InsertNeeds: []string{"Inserted", "WriteProtected"}},
	} {
		r := startWith(t, f)
		r.install(Media, "Cd", nil)
		equal(t, "fields", r.insertedWith(), want)
		equal(t, "eject", r.last(bmcsim.Eject).Body, "{}")
	}

	r := start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) {
		tree[drivePath].At("Actions", "#VirtualMedia.InsertMedia")["@Redfish.ActionInfo"] = drivePath + "/Info"
		tree[drivePath+"/Info"] = bmcsim.Object{"Parameters": []bmcsim.Object{{"Name": "TransferMethod", "Required": true}, {"Name": "Inserted"}}}
	}})
	must(t, r.Insert(r.ctx, iso(t)))
	equal(t, "fields", r.insertedWith(), "Image TransferMethod")
}

func testStaleMedia(t *testing.T) {
	r := startWith(t, bmcsim.Faults{StaleEject: 2, KeepImageName: true, InsertTask: 2})
	image := iso(t)
	must(t, r.Insert(r.ctx, image))
	must(t, r.Insert(r.ctx, image))
	r.wantOrders("Insert", "Eject", "Insert")
	equal(t, "mounted", strings.Join(r.bmc.Mounted(), " "), image)

	// The name that stays behind is no reason to fail.
	must(t, r.Eject(r.ctx, ours))
	r.bmc.SetFaults(func(f *bmcsim.Faults) { f.RefuseEmptyEject = true })
	must(t, r.Eject(r.ctx, ours))

	wantError(t, r.Insert(r.ctx, missingISO(t)), nil, "CouldNotEstablishConnection", "404")
	equal(t, "mounted", len(r.bmc.Mounted()), 0)
}

func TestFailedTask(t *testing.T) {
	t.Parallel()
	o := bmcsim.Options{Faults: bmcsim.Faults{InsertTask: 1}}
	r := answering(t, o, http.MethodGet, "/TaskMonitors/1", http.StatusOK, `{"TaskState": "Exception", "Messages": [{"Message": "No route to the share."}]}`)
	wantError(t, r.Insert(r.ctx, iso(t)), nil, "Exception", "No route")
	r = answering(t, o, http.MethodGet, "/TaskMonitors/1", http.StatusInternalServerError, `{"error": {"code": "IDRAC.2.8.RAC0720"}}`)
	wantError(t, r.Insert(r.ctx, iso(t)), nil, "RAC0720")
}

func testPickyURL(t *testing.T) {
	r := startWith(t, bmcsim.Faults{PickyURL: true})
	image := iso(t)
	for _, bad := range []string{image + "?key=a.iso", image + ".gz", strings.TrimPrefix(image, "http://")} {
		wantError(t, r.Insert(r.ctx, bad), nil, "end in .iso")
	}
	equal(t, "inserts", len(r.bmc.Requests(bmcsim.Insert)), 0)
	must(t, r.Insert(r.ctx, image))
}

func TestEjectLeavesOthersMedia(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		image, via string
		ejected    bool
	}{
		"another's":        {"http://images.example/rescue.iso", "URI", false},
		"from the console": {"", "Applet", false},
		"unnamed":          {"", "URI", true},
		"a bare file name": {"installer.iso", "URI", true},
	} {
		r := start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) {
			maps.Copy(tree[drivePath], bmcsim.Object{"Inserted": true, "Image": c.image, "ConnectedVia": c.via})
		}})
		must(t, r.Eject(r.ctx, ours))
		equal(t, name+" is ejected", len(r.bmc.Orders()) > 0, c.ejected)
	}
}

func TestEjectWithoutAnAction(t *testing.T) {
	t.Parallel()
	// One drive has the action but does not list it, and the other's PATCH refuses Inserted.
	for name, hidden := range map[string]string{"unlisted": `"#VirtualMedia.EjectMedia"`, "by PATCH": `"Actions"`} {
		t.Run(name, func(t *testing.T) {
			b := bmcsim.Start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) { delete(tree[drivePath], strings.Trim(hidden, `"`)) }})
			r := connect(t, b, gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
				body, _ := io.ReadAll(r.Body)
				r.Body = io.NopCloser(bytes.NewReader(body))
				if bytes.Contains(body, []byte(`"Inserted":false`)) {
					return reply(w, http.StatusBadRequest, "")
				}
				if r.Method != http.MethodGet || r.URL.Path != drivePath {
					return false
				}
				inner := httptest.NewRecorder()
				b.ServeHTTP(inner, r)
				return reply(w, inner.Code, strings.ReplaceAll(inner.Body.String(), hidden, `"Oem"`))
			}))
			r.install(Media, "Cd", nil)
		})
	}
}
