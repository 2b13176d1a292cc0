package redfish

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

func testSeveralSystems(t *testing.T) {
	const systems = "/redfish/v1/Systems"
	// A board has a Bios link and can be reset, but not booted.
	for _, c := range []struct{ members, id, want, problem string }{
		{members: "host", id: "1", want: "host"},
		{members: "host", id: "twin", problem: `no system "twin"; set deviceID to one of: host`},
		{members: "board host", id: "", want: "host"},
		{members: "1=board host", id: "1", want: "host"},
		{members: "gone host", id: "1", want: "host"},
		{members: "2", id: "1", problem: "set deviceID to 2"},
		{members: "1=gone 12", id: "1", problem: "set deviceID to 12"},
		{members: "2", id: "", want: "2"},
		{members: "0", id: "1", want: "0"},
		{members: "host 1=twin", id: "1", want: "1"},
		{members: "host twin", id: "twin", want: "twin"},
		{members: "host twin board", id: "1", problem: "could be the host; set deviceID to one of: host, twin"},
		{members: "host board", id: "7", problem: `no system "7"; set deviceID to one of: host, board`},
		{members: "board b=board", id: "", problem: "both reset and booted; set deviceID to one of: board, b"},
	} {
		t.Run(c.members+" by "+c.id, func(t *testing.T) {
			b := bmcsim.Start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) {
				var members []bmcsim.Object
				for member := range strings.FieldsSeq(c.members) {
					id, _, _ := strings.Cut(member, "=")
					members = append(members, ref(systems+"/"+id))
					system := maps.Clone(tree[hostPath])
					system["Id"], system["Bios"] = id, ref(systems+"/"+id+"/Bios")
					if strings.HasSuffix(member, "board") {
						delete(system, "Boot")
					}
					if !strings.HasSuffix(member, "gone") {
						tree[systems+"/"+id] = system
					}
				}
				// The first member has a page to itself.
				tree[systems] = bmcsim.Object{"Members": members[:1], "Members@odata.nextLink": systems + "2"}
				tree[systems+"2"] = bmcsim.Object{"Members": members[1:]}
			}})
			system, err := logIn(t, b, endpointOf(b)).System(t.Context(), c.id)
			if c.problem != "" {
				wantError(t, err, nil, c.problem)
				return
			}
			must(t, err)
			equal(t, "system", system.link, systems+"/"+c.want)
		})
	}

	// The system names its manager under either name, or the manager names the system.
	for _, links := range []bmcsim.Object{{"Managers": []bmcsim.Object{ref(managerPath)}}, {}} {
		r := start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) { tree[hostPath]["Links"] = links }})
		must(t, r.Insert(r.ctx, iso(t)))
	}
	r := start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) {
		delete(tree[hostPath], "Links")
		delete(tree[managerPath], "Links")
	}})
	wantError(t, r.Insert(r.ctx, iso(t)), ErrUnsupported)
}

func TestEndlessCollection(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) {
		tree["/redfish/v1/Systems"]["Members@odata.nextLink"] = "/redfish/v1/Systems"
	}})
	_, err := logIn(t, b, endpointOf(b)).System(t.Context(), "")
	wantError(t, err, nil, "limit of 256")
}

func offering(resetTypes ...string) bmcsim.Options {
	return bmcsim.Options{On: true, Edit: func(tree bmcsim.Tree) {
		tree[hostPath].At("Actions", "#ComputerSystem.Reset")["ResetType@Redfish.AllowableValues"] = resetTypes
	}}
}

func testResetTypesDiffer(t *testing.T) {
	r := start(t, offering("ForceOn", "ForceOff", "GracefulRestart"))
	wantError(t, r.Shutdown(r.ctx), ErrUnsupported, "GracefulShutdown", "ForceOn, ForceOff")
	must(t, r.ForceOff(r.ctx))
	must(t, r.PowerOn(r.ctx))
	r.wantOrders("Reset ForceOff", "Reset ForceOn")

	r = start(t, offering())
	must(t, r.Shutdown(r.ctx))
	r.wantOrders("Reset GracefulShutdown")

	// A second push would start the host again.
	r = start(t, offering("On", "ForceOff", "PushPowerButton"))
	must(t, r.Shutdown(r.ctx))
	must(t, r.Shutdown(r.ctx))
	r.wantOrders("Reset PushPowerButton")

	r = answering(t, offering(), http.MethodPost, ".Reset", http.StatusBadRequest, `{"error": {"code": "Base.1.0.ActionParameterValueNotInList"}}`)
	wantError(t, r.Shutdown(r.ctx), ErrUnsupported)
}

func testResetTypesJoined(t *testing.T) {
	r := start(t, offering("On", "GracefulShutdownGracefulRestart", "ForceOff"))
	d, err := r.Describe(r.ctx)
	must(t, err)
	equal(t, "reset types", strings.Join(d.ResetTypes, " "), "On GracefulShutdown GracefulRestart ForceOff")
}

func testBusyAsRefusal(t *testing.T) {
	for busy := range bmcsim.BusyInPOST + 1 {
		r := startWith(t, bmcsim.Faults{Busy: 3, BusyAs: busy})
		wantError(t, r.PowerOn(r.ctx), ErrBusy)
		wantError(t, r.BootOnce(r.ctx, Boot{Source: Network}), ErrBusy)
		wantError(t, r.Insert(r.ctx, iso(t)), ErrBusy)
		must(t, r.PowerOn(r.ctx))
		r.wantOrders("Reset On")
	}
	r := startWith(t, bmcsim.Faults{RefuseSamePower: true})
	wantError(t, r.ForceOff(r.ctx), ErrBusy, "already")
}

func testETagOnAction(t *testing.T) {
	r := startWith(t, bmcsim.Faults{NoIfMatchOnActions: true, ETags: bmcsim.ETagRequired})
	r.install(Media, "Cd", nil)
	for _, request := range r.bmc.Requests() {
		equal(t, "If-Match on "+request.String(), request.Header.Get("If-Match") != "", request.Method == http.MethodPatch)
	}
}

func testLateAnswer(t *testing.T) {
	// The order goes over a connection that was used before, which is when Go would repeat a request.
	r := startWith(t, bmcsim.Faults{LostReplies: 1})
	wantError(t, r.PowerOn(r.ctx), ErrNoAnswer)
	equal(t, "resets sent", len(r.bmc.Requests(bmcsim.Reset)), 1)

	// This one is carried out after the client has left.
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	left, done := make(chan struct{}), make(chan struct{})
	r.bmc.Intercept(func(request bmcsim.Request, serve func()) {
		if request.Kind == bmcsim.Reset {
			cancel()
			<-left
			defer close(done)
		}
		serve()
	})
	err := r.ForceOff(ctx)
	close(left)
	wantError(t, err, ErrNoAnswer)
	<-done
	r.reach(Off, r.ForceOff)
	r.wantOrders("Reset On", "Reset ForceOff")

	r = startWith(t, bmcsim.Faults{InsertTask: 1, EarlyTask404: 2})
	must(t, r.Insert(r.ctx, iso(t)))
	equal(t, "mounted", len(r.bmc.Mounted()), 1)
}

func testNeedsLicence(t *testing.T) {
	for _, unlicensed := range []string{"VirtualMedia", "InsertMedia"} {
		r := startWith(t, bmcsim.Faults{Unlicensed: unlicensed})
		wantError(t, r.Insert(r.ctx, iso(t)), ErrUnsupported, "SFT-DCMS-SINGLE")
		d, err := r.Describe(r.ctx)
		must(t, err)
		equal(t, "a warning", strings.Contains(fmt.Sprint(d.Warnings), "SFT-DCMS-SINGLE"), unlicensed == "VirtualMedia")
		r.install(Network, "Pxe", nil)
		equal(t, "logins", len(r.bmc.Requests(bmcsim.Login)), 1)
	}
}

func testPoorInventory(t *testing.T) {
	const cards = hostPath + "/EthernetInterfaces"
	r := start(t, bmcsim.Options{Edit: func(tree bmcsim.Tree) {
		tree[hostPath]["Model"] = "two\nlines\x1b"
		members := []bmcsim.Object{ref(cards + "/gone")}
		for i, card := range []bmcsim.Object{
			{"MACAddress": "00:00:00:00:00:00"}, {"MACAddress": "FF:FF:FF:FF:FF:FF"}, {"MACAddress": 7},
			{"MACAddress": "52-54-00-AA-00-01"}, {"MACAddress": "52:54:00:aa:00:01"},
			{"MACAddress": "Not Available", "PermanentMACAddress": "52:54:00:AA:00:02"},
			{"MACAddress": "52:54:00:aa:00:03", "Links": bmcsim.Object{"HostInterface": ref(managerPath + "/HostInterfaces/1")}},
			{"MACAddress": "52:54:00:aa:00:04:00:00"},
		} {
			path := fmt.Sprint(cards, "/", i)
			tree[path], members = card, append(members, ref(path))
		}
		tree[cards]["Members"] = members
	}})
	d, err := r.Describe(r.ctx)
	must(t, err)
	equal(t, "MACs", strings.Join(d.MACs, " "), "52:54:00:aa:00:01 52:54:00:aa:00:02")
	equal(t, "model", d.Model, "two lines")

	r = startWith(t, bmcsim.Faults{Missing: "EthernetInterfaces"})
	r.install(Network, "Pxe", nil)
	d, err = r.Describe(r.ctx)
	must(t, err)
	equal(t, "MACs and warnings", len(d.MACs)+len(d.Warnings), 0)
}
