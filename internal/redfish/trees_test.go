package redfish

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

// trees says what each recording holds, as read from its files. Lists are joined by spaces.
var trees = map[string]struct {
	system, maker, model, serial string
	resetTypes, macs             string
	// media is below /redfish/v1.
	media, mediaTarget, protocols string
	shutdown                      string
	// noShutdown is for a tree whose garbled list the simulator takes at its word.
	noShutdown bool
}{
	"dell-idrac9-fw6": {
		system: "System.Embedded.1", maker: "Dell Inc.", model: "PowerEdge R750", serial: "CNIVC0014M0388",
		resetTypes: "On ForceOff ForceRestart GracefulRestart GracefulShutdown PushPowerButton Nmi PowerCycle",
		macs:       "70:b5:e8:f0:52:dc e4:3d:1a:13:27:f1 e4:3d:1a:13:27:f0 70:b5:e8:f0:52:dd b8:3f:d2:90:97:c4",
		media:      "/Systems/System.Embedded.1/VirtualMedia/1", mediaTarget: "Cd", protocols: "PXE HTTP VirtualMedia",
	},
	"dmtf-rackmount1": {
		system: "437XR1138R2", maker: "Contoso", model: "3500", serial: "437XR1138R2",
		resetTypes: "On ForceOff GracefulShutdown GracefulRestart ForceRestart Nmi ForceOn PushPowerButton",
		macs:       "12:44:6a:3b:04:11 aa:bb:cc:dd:ee:00",
		media:      "/Systems/437XR1138R2/VirtualMedia/CD1", mediaTarget: "Cd", protocols: "PXE VirtualMedia",
	},
	"hpe-cray-ex235a": {
		system: "Node0", maker: "HPE", model: "HPE CRAY EX235a", serial: "GE21100074",
		resetTypes: "On ForceOff Off", macs: "00:40:a6:83:3a:52", shutdown: "Off",
	},
	"hpe-ilo5": {
		system: "1", maker: "HPE", model: "ProLiant DL385 Gen10 Plus v2", serial: "MXQ302099S",
		resetTypes: "On ForceOff GracefulShutdown ForceRestart Nmi PushPowerButton GracefulRestart",
		macs:       "50:7c:6f:11:f2:a6 50:7c:6f:11:f2:a7 50:7c:6f:11:f2:a8 50:7c:6f:11:f2:a9 88:e9:a4:87:42:c8 88:e9:a4:80:9d:a2 b8:3f:d2:d7:f7:4a",
		media:      "/Managers/1/VirtualMedia/2", mediaTarget: "Cd", protocols: "PXE HTTP VirtualMedia",
	},
	"hpe-ilo6": {
		system: "1", maker: "HPE", model: "ProLiant DL380a Gen11 -- SIMULATED", serial: "2M2D2J00L4",
		resetTypes: "On ForceOff GracefulShutdown ForceRestart Nmi PushPowerButton GracefulRestart",
		macs:       "58:a2:e1:03:96:f2 58:a2:e1:03:96:f3",
		media:      "/Managers/1/VirtualMedia/2", mediaTarget: "Cd", protocols: "PXE HTTP VirtualMedia",
	},
	"lenovo-xcc": {
		system: "1", maker: "Lenovo", model: "ThinkSystem SR670 V2", serial: "J105958B",
		resetTypes: "On Nmi GracefulShutdown GracefulRestart ForceOn ForceOff ForceRestart",
		macs:       "00:62:0b:4c:28:4e 00:62:0b:4c:28:4f 00:62:0b:4c:28:50 00:62:0b:4c:28:51",
		media:      "/Systems/1/VirtualMedia/EXT1", mediaTarget: "Cd", protocols: "PXE VirtualMedia",
	},
	"nvidia-dgx-ami": {
		system: "DGX", maker: "NVIDIA", model: "DGXH100", serial: "1662923610124",
		resetTypes: "ForceOff ForceRestart GracefulShutdown On",
		macs:       "5c:ff:35:fe:04:b1 6c:fe:54:41:15:78 6c:fe:54:41:15:79 94:6d:ae:aa:2a:19 a0:88:c2:82:6e:52",
		protocols:  "PXE HTTP",
	},
	"nvidia-gb200-openbmc": {
		system:     "System_0",
		resetTypes: "ForceOff PowerCycle Nmi GracefulShutdown On ForceOn GracefulRestart ForceRestart",
		media:      "/Managers/BMC_0/VirtualMedia/USB1", mediaTarget: "Cd", protocols: "PXE VirtualMedia",
	},
	"supermicro": {
		system: "1", maker: "Supermicro", model: "SYS-821GE-TNHR", serial: "S889914X3710910",
		resetTypes: "On ForceOff GracefulShutdown GracefulRestart ForceRestart Nmi ForceOn PowerCycle",
		macs: "94:6d:ae:91:fb:22 94:6d:ae:91:09:c2 94:6d:ae:91:6a:9a 94:6d:ae:91:67:6a 94:6d:ae:91:dd:1a 94:6d:ae:91:75:9a " +
			"94:6d:ae:91:75:ba 94:6d:ae:91:73:8a 7c:c2:55:79:3f:8e 7c:c2:55:79:3f:8f 94:6d:ae:b2:b1:4e",
		media: "/Managers/1/VirtualMedia/VirtualMedia1", mediaTarget: "UsbCd", protocols: "PXE HTTP VirtualMedia",
	},
	"supermicro-bmclib": {
		system: "1", maker: "Supermicro", model: "SYS-510T-MR-EI018", serial: "S482931X2814218",
		resetTypes: "On ForceOff GracefulShutdown GracefulRestart ForceRestart Nmi ForceOn", protocols: "PXE HTTP", noShutdown: true,
	},
}

func TestDescribeEveryTree(t *testing.T) {
	t.Parallel()
	if known, recorded := slices.Sorted(maps.Keys(trees)), bmcsim.Vendors(t); !slices.Equal(known, recorded) {
		t.Errorf("the tests know %q, but the recordings are %q", known, recorded)
	}
	for name, want := range trees {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startTree(t, name, bmcsim.Faults{})
			got, err := r.Describe(r.ctx)
			must(t, err)
			equal(t, "identity", [4]string{got.System, got.Manufacturer, got.Model, got.Serial}, [4]string{want.system, want.maker, want.model, want.serial})
			equal(t, "power", got.PowerState, Off)
			equal(t, "reset types", strings.Join(got.ResetTypes, " "), want.resetTypes)
			equal(t, "MACs", strings.Join(got.MACs, " "), want.macs)
			equal(t, "media", strings.TrimPrefix(got.Media, serviceRoot), want.media)
			equal(t, "media's target", got.MediaBootTarget, want.mediaTarget)
			equal(t, "protocols", strings.Join(got.BootProtocols, " "), want.protocols)
			equal(t, "PXE among the targets", slices.Contains(got.BootTargets, "Pxe"), want.protocols != "")
			equal(t, "warnings", strings.Join(got.Warnings, "\n"), "")
			if name == "hpe-ilo6" {
				equal(t, "links", strings.Join(got.LinkUp, " "), want.macs)
			}
			if text, err := json.Marshal(got); err != nil || strings.Contains(string(text), "null") {
				t.Errorf("as JSON: %s, %v", text, err)
			}
			r.wantOrders()
		})
	}
}

// tempers are sets of faults that can occur together. strike is applied again before each step.
var tempers = map[string]struct {
	faults bmcsim.Faults
	strike func(*bmcsim.Faults)
}{
	"plain": {},
	"busy": {
		bmcsim.Faults{ETags: bmcsim.ETagRequired, GzipChangesETag: true, NoIfMatchOnActions: true, OldSessionsPath: true, SessionLimit: 1, OnceSticks: true},
		func(f *bmcsim.Faults) { f.Busy, f.BusyAs, f.StaleETags = 2, (f.BusyAs+1)%(bmcsim.BusyInPOST+1), 1 },
	},
	"lossy": {
		bmcsim.Faults{ETags: bmcsim.ETagStrong, RefuseSamePower: true, RefuseEmptyEject: true, KeepImageName: true, OnceSticks: true},
		func(f *bmcsim.Faults) { f.LostOrders, f.LostReplies = 1, 1 },
	},
	"fussy": {
		bmcsim.Faults{
			ETags: bmcsim.ETagRefused, WholeOverride: true, RefuseDisabled: true, OnceSticks: true, SettingsReadOnly: true,
			InsertNeeds: []string{"TransferProtocolType", "UserName"}, InsertRefuses: []string{"WriteProtected"}, EjectNeedsBody: true, PickyURL: true,
		},
		nil,
	},
	"tardy": {
		bmcsim.Faults{ETags: bmcsim.ETagInBody, BootInSettings: true, OnceSticks: true, InsertTask: 1, StaleEject: 1, HideImageName: true},
		func(f *bmcsim.Faults) { f.EarlyTask404 = 1 },
	},
	"wayward": {
		bmcsim.Faults{ETags: bmcsim.ETagAbsent, OverrideFlipsMode: true, PartialOverrideIsOnce: true, OnceSticks: true},
		nil,
	},
}

func TestFlowsOnEveryTree(t *testing.T) {
	t.Parallel()
	for name, tree := range trees {
		for temperName, temper := range tempers {
			t.Run(name+"/"+temperName, func(t *testing.T) {
				t.Parallel()
				r := startTree(t, name, temper.faults)
				if temper.strike != nil {
					r.bmc.SetFaults(temper.strike)
				}
				r.reach(On, r.PowerOn)
				r.reach(Off, r.ForceOff)
				r.reach(On, r.PowerOn)
				if tree.noShutdown {
					wantError(t, r.Shutdown(r.ctx), ErrUnsupported)
					r.wantOrders("Reset On", "Reset ForceOff", "Reset On")
				} else {
					r.reach(Off, r.Shutdown)
					r.wantOrders("Reset On", "Reset ForceOff", "Reset On", "Reset "+cmp.Or(tree.shutdown, "GracefulShutdown"))
				}

				offers := func(protocol string) bool { return strings.Contains(tree.protocols, protocol) }
				if offers("PXE") {
					r.install(Network, "Pxe", temper.strike)
				} else {
					wantError(t, r.BootOnce(r.ctx, Boot{Source: Network}), ErrUnsupported, "no boot override")
				}
				if offers("HTTP") {
					r.install(HTTP, "UefiHttp", temper.strike)
				} else {
					wantError(t, r.BootOnce(r.ctx, Boot{Source: HTTP}), ErrUnsupported)
				}
				if offers("VirtualMedia") {
					r.install(Media, tree.mediaTarget, temper.strike)
				} else {
					wantError(t, r.Insert(r.ctx, iso(t)), ErrUnsupported, "no virtual CD")
					must(t, r.Eject(r.ctx, ours))
				}
				equal(t, "logins", len(r.bmc.Requests(bmcsim.Login)), 1)
			})
		}
	}
}
