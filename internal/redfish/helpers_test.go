package redfish

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/test/lab/bmcsim"
)

// Places in the simulator's built-in tree.
const (
	hostPath    = "/redfish/v1/Systems/host"
	managerPath = "/redfish/v1/Managers/bmc"
	drivesPath  = managerPath + "/VirtualMedia"
	drivePath   = drivesPath + "/cd"
)

// bootSecret stands for the part of an ISO's URL that nobody else may learn.
const bootSecret = "5d0b6f1c9e2a47d38c71b04e6a9f3d25"

func endpointOf(b *bmcsim.BMC) Endpoint {
	return Endpoint{URL: b.URL, Username: b.Username, Password: b.Password, Fingerprint: b.Fingerprint()}
}

// rig is a simulated BMC with a client logged in. At its end no session may be open.
type rig struct {
	*System
	t   *testing.T
	ctx context.Context
	bmc *bmcsim.BMC
}

func start(t *testing.T, o bmcsim.Options) rig {
	t.Helper()
	b := bmcsim.Start(t, o)
	return connect(t, b, endpointOf(b))
}

func startWith(t *testing.T, f bmcsim.Faults) rig {
	t.Helper()
	return start(t, bmcsim.Options{Faults: f})
}

func startTree(t *testing.T, tree string, f bmcsim.Faults) rig {
	t.Helper()
	if strings.HasPrefix(tree, "supermicro") {
		f.VirtualCD = "UsbCd"
	}
	return start(t, bmcsim.Options{Tree: bmcsim.Recorded(t, tree), Faults: f})
}

func connect(t *testing.T, b *bmcsim.BMC, e Endpoint) rig {
	t.Helper()
	system, err := logIn(t, b, e).System(t.Context(), defaultID)
	must(t, err)
	return rig{system, t, t.Context(), b}
}

func logIn(t *testing.T, b *bmcsim.BMC, e Endpoint) *Session {
	t.Helper()
	session, err := Login(t.Context(), e)
	must(t, err)
	t.Cleanup(func() {
		if err := session.Close(); err != nil || len(b.Sessions()) > 0 {
			t.Errorf("Close gave %v, and left the sessions %v", err, b.Sessions())
		}
	})
	return session
}

// gateway stands before a BMC, and answers in its place when handle returns true.
func gateway(t *testing.T, b *bmcsim.BMC, handle func(http.ResponseWriter, *http.Request) bool) Endpoint {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !handle(w, r) {
			b.ServeHTTP(w, r)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	e := endpointOf(b)
	e.URL, e.Fingerprint = server.URL, fingerprintOf(server.Certificate().Raw)
	return e
}

// answering is a BMC that gives one fixed answer to a method on the paths that end in suffix.
func answering(t *testing.T, o bmcsim.Options, method, suffix string, status int, body string) rig {
	t.Helper()
	b := bmcsim.Start(t, o)
	return connect(t, b, gateway(t, b, func(w http.ResponseWriter, r *http.Request) bool {
		return r.Method == method && strings.HasSuffix(r.URL.Path, suffix) && reply(w, status, body)
	}))
}

func reply(w http.ResponseWriter, status int, body string) bool {
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
	return true
}

func ref(path string) bmcsim.Object { return bmcsim.Object{"@odata.id": path} }

// iso serves an image, and returns its URL. missing.iso beside it is not found.
func iso(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/missing.iso") {
			http.NotFound(w, r)
			return
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(strings.Repeat("x", 4096)))
	}))
	t.Cleanup(server.Close)
	return server.URL + "/" + bootSecret + "/installer.iso"
}

func missingISO(t *testing.T) string { return strings.Replace(iso(t), "installer", "missing", 1) }

func ours(image string) bool { return strings.Contains(image, bootSecret) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// wantError checks an error's kind, where nil means a final error of no kind, and its text.
func wantError(t *testing.T, err, kind error, texts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %v with %q", kind, texts)
	}
	for _, k := range []error{ErrBusy, ErrSessionsFull, ErrUnreachable, ErrNoAnswer, ErrLogin, ErrUnsupported} {
		if errors.Is(err, k) != errors.Is(kind, k) {
			t.Errorf("got %q, want the kind %v", err, kind)
		}
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q lacks %q", err, text)
		}
	}
	if strings.Contains(err.Error(), bmcsim.Password) || strings.Contains(err.Error(), bootSecret) {
		t.Errorf("%q tells a secret", err)
	}
}

func (r rig) wantOrders(want ...string) {
	r.t.Helper()
	if got := r.bmc.Orders(); !slices.Equal(got, want) {
		r.t.Errorf("the BMC accepted %q, want %q", got, want)
	}
}

func (r rig) last(kind bmcsim.Kind) bmcsim.Request {
	r.t.Helper()
	all := r.bmc.Requests(kind)
	if len(all) == 0 {
		r.t.Fatalf("the BMC got no %s", kind)
	}
	return all[len(all)-1]
}

// persist repeats a step after passing errors, as the controller does.
func (r rig) persist(step func() error) {
	r.t.Helper()
	err := step()
	for tries := 1; Passing(err) && tries < 10; tries++ {
		err = step()
	}
	must(r.t, err)
}

// reach gives an order until the host is in a state, and reads the state before each.
func (r rig) reach(want PowerState, order func(context.Context) error) {
	r.t.Helper()
	r.persist(func() error {
		if got, err := r.Power(r.ctx); err != nil || got == want {
			return err
		}
		return cmp.Or(order(r.ctx), ErrBusy)
	})
	equal(r.t, "power", string(r.bmc.Power()), string(want))
}

// install does what a replacement does, under faults that strike anew at each step. The host must start once from
// target, and afterwards from its disk.
func (r rig) install(source Source, target string, strike func(*bmcsim.Faults)) {
	r.t.Helper()
	image := iso(r.t)
	arm := func() {
		if strike != nil {
			r.bmc.SetFaults(strike)
		}
	}
	step := func(do func() error) {
		r.t.Helper()
		arm()
		r.persist(do)
	}
	arm()
	r.reach(Off, r.ForceOff)
	if source == Media {
		step(func() error { return r.Insert(r.ctx, image) })
	}
	step(func() error { return r.BootOnce(r.ctx, Boot{Source: source, URL: image}) })
	before := len(r.bmc.Boots())
	arm()
	r.reach(On, r.PowerOn)

	boots := r.bmc.Boots()[before:]
	if len(boots) != 1 || boots[0].Target != target || boots[0].Mode == "Legacy" {
		r.t.Fatalf("the host started as %+v, want once from %s", boots, target)
	}
	if source == Media && (!boots[0].FromDisc || boots[0].Disc.URL != image) {
		r.t.Errorf("the host started as %+v, not from the image", boots[0])
	}

	step(func() error { return r.Eject(r.ctx, ours) })
	step(func() error {
		_, err := r.BootFromDisk(r.ctx)
		return err
	})
	if next := r.bmc.HostRebooted(); next.Target != "" && next.Target != "Hdd" || next.Mode == "Legacy" || len(r.bmc.Mounted()) > 0 {
		r.t.Errorf("afterwards the host starts as %+v, with the media %q", next, r.bmc.Mounted())
	}
}
