package bmcsim_test

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

// step is a request and its expected answer. In the body, ISO stands for the image server's URL. In ifMatch, TAG
// stands for the last tag seen, and STRONG for that without its "W/". The status 0 means a cut connection.
type step struct {
	method, path, body, ifMatch string
	status                      int
	says                        string
}

func get(path string, status int, says string) step { return step{"GET", path, "", "", status, says} }

func post(path, body string, status int, says string) step {
	return step{"POST", path, body, "", status, says}
}

func patch(path, boot, ifMatch string, status int, says string) step {
	return step{"PATCH", path, `{"Boot":{` + boot + `}}`, ifMatch, status, says}
}

func play(t *testing.T, b *bmcsim.BMC, steps ...step) {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	images, tag := serveISO(t), ""
	for i, s := range steps {
		req, err := http.NewRequestWithContext(t.Context(), s.method, b.URL+s.path, strings.NewReader(strings.ReplaceAll(s.body, "ISO", images)))
		if err != nil {
			t.Fatal(err)
		}
		req.SetBasicAuth(b.Username, b.Password)
		req.Header.Set("Content-Type", "application/json")
		if s.ifMatch != "" {
			req.Header.Set("If-Match", strings.NewReplacer("TAG", tag, "STRONG", strings.TrimPrefix(tag, "W/")).Replace(s.ifMatch))
		}
		var status int
		var body []byte
		resp, err := client.Do(req)
		if err == nil {
			body, err = io.ReadAll(resp.Body)
			resp.Body.Close()
			status, tag = resp.StatusCode, cmp.Or(resp.Header.Get("ETag"), tag)
		}
		if status != s.status || !strings.Contains(string(body), s.says) {
			t.Fatalf("step %d, %+v: got %d, %s, %v", i+1, s, status, body, err)
		}
	}
}

const (
	on       = `{"ResetType":"On"}`
	pxe      = `"BootSourceOverrideTarget":"Pxe"`
	pxeOnce  = pxe + `,"BootSourceOverrideEnabled":"Once"`
	uefi     = `,"BootSourceOverrideMode":"UEFI"`
	image    = `{"Image":"ISO/a.iso"}`
	sessions = "/redfish/v1/SessionService/Sessions"
	account  = `{"UserName":"` + bmcsim.Username + `","Password":"` + bmcsim.Password + `"}`
	monitor  = "/redfish/v1/TaskService/TaskMonitors/1"
)

// TestFaultsStrike guards the tests of clients, which would pass all the more if a fault did nothing.
func TestFaultsStrike(t *testing.T) {
	t.Parallel()
	type faults = bmcsim.Faults
	read, isOn, isOff := get(system, 200, ""), get(system, 200, `"PowerState":"On"`), get(system, 200, `"PowerState":"Off"`)
	powerOn, inserted, ejected := post(reset, on, 204, ""), post(insert, image, 204, ""), post(eject, "{}", 204, "")
	for name, c := range map[string]struct {
		faults faults
		steps  []step
	}{
		"none": {faults{}, []step{
			post(reset, `{"ResetType":"Nmi"}`, 400, "NotInList"), patch(system, `"BootSourceOverrideTarget":"UsbCd"`, "", 400, "NotInList"),
			post(insert, `{"Image":"ISO/missing.iso"}`, 400, "404"), post(insert, `{"Image":"ISO/no-ranges.iso"}`, 400, "range"),
			inserted, post(insert, image, 400, "ResourceInUse"),
		}},
		"dead":          {faults{Dead: true}, []step{get(system, 0, "")}},
		"RSA only":      {faults{RSAOnly: true}, []step{get(system, 0, "")}},
		"full pool":     {faults{SessionLimit: 1}, []step{post(sessions, account, 201, ""), post(sessions, account, 503, "RAC0218")}},
		"old sessions":  {faults{OldSessionsPath: true}, []step{post(sessions, account, 404, ""), get("/redfish/v1/", 200, `"/redfish/v1/Sessions"`)}},
		"tag required":  {faults{ETags: bmcsim.ETagRequired}, []step{read, patch(system, pxe, "", 428, ""), patch(system, pxe, "STRONG", 412, ""), patch(system, pxe, "TAG", 204, "")}},
		"strong tag":    {faults{ETags: bmcsim.ETagStrong}, []step{read, patch(system, pxe, "TAG", 412, ""), patch(system, pxe, "STRONG", 204, "")}},
		"tag refused":   {faults{ETags: bmcsim.ETagRefused}, []step{read, patch(system, pxe, "TAG", 412, ""), patch(system, pxe, "", 204, "")}},
		"empty tag":     {faults{ETags: bmcsim.ETagAbsent}, []step{read, patch(system, pxe, "TAG", 412, "")}},
		"gzip tag":      {faults{GzipChangesETag: true}, []step{read, patch(system, pxe, "TAG", 412, "")}},
		"stale tag":     {faults{StaleETags: 1}, []step{read, patch(system, pxe, "TAG", 412, ""), read, patch(system, pxe, "TAG", 204, "")}},
		"tag on action": {faults{NoIfMatchOnActions: true}, []step{read, {"POST", reset, on, "TAG", 412, ""}, powerOn}},
		"busy":          {faults{Busy: 1, BusyAs: bmcsim.BusyConflict}, []step{post(reset, on, 409, "Conflict"), isOff, powerOn}},
		"in POST":       {faults{POST: time.Hour}, []step{patch(system, pxe, "", 204, ""), powerOn, patch(system, pxe, "", 400, "POST")}},
		"lost reply":    {faults{LostReplies: 1}, []step{post(reset, on, 0, ""), isOn}},
		"lost order":    {faults{LostOrders: 1}, []step{post(reset, on, 0, ""), isOff}},
		"unlicensed":    {faults{Unlicensed: "VirtualMedia"}, []step{read, get(drive, 403, "OemLicenseNotPassed")}},
		"missing":       {faults{Missing: "EthernetInterfaces"}, []step{get(system+"/EthernetInterfaces", 404, "")}},
		"no shutdown":   {faults{IgnoreShutdown: true}, []step{powerOn, post(reset, `{"ResetType":"GracefulShutdown"}`, 204, ""), isOn}},
		"no power":      {faults{IgnorePower: true}, []step{powerOn, isOff}},
		"same power":    {faults{RefuseSamePower: true}, []step{powerOn, post(reset, on, 409, "")}},
		"whole":         {faults{WholeOverride: true}, []step{patch(system, pxeOnce, "", 400, "Mode"), patch(system, pxeOnce+uefi, "", 204, "")}},
		"partial":       {faults{PartialOverrideIsOnce: true}, []step{patch(system, pxe, "", 204, ""), get(system, 200, `Enabled":"Once"`)}},
		"flips mode":    {faults{OverrideFlipsMode: true}, []step{patch(system, pxeOnce, "", 204, ""), get(system, 200, "Legacy")}},
		"same mode":     {faults{RefuseSameMode: true}, []step{patch(system, pxeOnce+uefi, "", 400, "Mode")}},
		"no Disabled":   {faults{RefuseDisabled: true}, []step{patch(system, `"BootSourceOverrideEnabled":"Disabled"`, "", 400, "NotInList")}},
		"ignored":       {faults{IgnoreOverride: true}, []step{patch(system, pxeOnce, "", 204, ""), get(system, 200, `Target":"None"`)}},
		"sticks":        {faults{OnceSticks: true}, []step{patch(system, pxeOnce, "", 204, ""), powerOn, get(system, 200, pxe)}},
		"settings": {faults{BootInSettings: true}, []step{
			patch(system, pxe, "", 400, "NotWritable"), patch(system+"/Settings", pxe, "", 204, ""), get(system+"/Settings", 200, pxe),
		}},
		"console slot": {faults{ConsoleSlots: []string{"cd"}}, []step{post(insert, image, 405, "")}},
		"picky body": {faults{InsertNeeds: []string{"UserName"}, InsertRefuses: []string{"Inserted"}}, []step{
			post(insert, image, 400, "UserName"), post(insert, `{"Image":"ISO/a.iso","UserName":"","Inserted":true}`, 400, "Inserted"),
		}},
		"picky URL":   {faults{PickyURL: true}, []step{post(insert, `{"Image":"ISO/a.iso?b=c.iso"}`, 400, "Format"), inserted}},
		"picky eject": {faults{EjectNeedsBody: true, RefuseEmptyEject: true}, []step{post(eject, "{}", 500, ""), inserted, post(eject, "", 400, ""), ejected}},
		"stale media": {faults{StaleEject: 1, KeepImageName: true}, []step{
			inserted, ejected, get(drive, 200, `"Inserted":true`), get(drive, 200, `a.iso","Inserted":false`),
		}},
		"task": {faults{InsertTask: 2, EarlyTask404: 1}, []step{
			post(insert, image, 202, "Running"), get(monitor, 404, ""), get(monitor, 202, ""), get(drive, 200, `"Inserted":false`),
			get(monitor, 204, ""), get(drive, 200, `"Inserted":true`),
		}},
	} {
		t.Run(name, func(t *testing.T) { play(t, bmcsim.Start(t, bmcsim.Options{Faults: c.faults}), c.steps...) })
	}
}

func TestHooksFollowThePower(t *testing.T) {
	t.Parallel()
	events := make(chan string, 8)
	b := bmcsim.Start(t, bmcsim.Options{PowerDelay: time.Millisecond, Host: bmcsim.Host{
		PowerOn:  func(boot bmcsim.Boot) { events <- "on " + boot.Target + " " + boot.HTTPBootURI },
		PowerOff: func() { events <- "off" },
		Shutdown: func() { events <- "button" },
	}})
	expect := func(event string, power bmcsim.PowerState) {
		t.Helper()
		if got := <-events; got != event || b.Power() != power {
			t.Fatalf("the host saw %q and is %s, want %q and %s", got, b.Power(), event, power)
		}
	}
	play(t, b, patch(system, `"BootSourceOverrideTarget":"UefiHttp","BootSourceOverrideEnabled":"Once","HttpBootUri":"http://127.0.0.1/a"`, "", 204, ""), post(reset, on, 204, ""))
	expect("on UefiHttp http://127.0.0.1/a", bmcsim.On)
	if boot := b.HostRebooted(); boot.Target != "" {
		t.Errorf("the second boot is from %s", boot.Target)
	}
	play(t, b, post(reset, `{"ResetType":"GracefulShutdown"}`, 204, ""))
	expect("button", bmcsim.On)
	play(t, b, post(reset, `{"ResetType":"ForceOff"}`, 204, ""))
	expect("off", bmcsim.Off)
}

func TestAnOldTLSClientGetsThePresentCertificate(t *testing.T) {
	t.Parallel()
	b := bmcsim.Start(t, bmcsim.Options{Faults: bmcsim.Faults{RSAOnly: true}})
	var seen []string
	for range 2 {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(b.URL, "https://"), &tls.Config{
			InsecureSkipVerify: true, CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256},
		})
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprintf("sha256:%x", sha256.Sum256(conn.ConnectionState().PeerCertificates[0].Raw))
		conn.Close()
		if got != b.Fingerprint() || slices.Contains(seen, got) {
			t.Fatalf("got %s after %q, want %s", got, seen, b.Fingerprint())
		}
		seen = append(seen, got)
		b.ChangeCertificate()
	}
}
