// Package bmcsim simulates a server's BMC. It serves a Redfish tree over TLS,
// recorded or built in, and keeps real state behind it: sessions, power, the
// boot override and virtual media. Hooks connect it to a host, Faults make it
// behave like the worse of real firmware, and it records what it was told.
//
// It shares no code with Berth's client, so that one can check the other.
package bmcsim

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

// The built-in tree's host, and the account of every BMC unless Options name another.
const (
	SystemID = "host"
	MAC      = "52:54:00:be:27:01"
	Username = "operator"
	Password = "swordfish-of-the-bmc"
)

// Options describe a BMC. The zero value is a well-behaved one on loopback, whose host is off.
type Options struct {
	// Tree is a folder from Recorded. Empty means the built-in tree.
	Tree string
	// Edit changes the tree before it is served.
	Edit func(Tree)
	// Listener is a plain TCP listener, which the BMC closes.
	Listener net.Listener
	// Client fetches virtual media. The default reaches only loopback.
	Client *http.Client

	Username, Password string

	// On is whether the host runs at the start, whatever the tree says.
	On bool
	// PowerDelay is how long the state is PoweringOn or PoweringOff.
	PowerDelay time.Duration
	Host       Host
	Faults     Faults
	// Intercept is the first argument of BMC.Intercept.
	Intercept Interceptor
}

// BMC is a running simulator. Its methods are safe for concurrent use.
type BMC struct {
	// URL is https://ADDRESS:PORT.
	URL                string
	Username, Password string

	client     *http.Client
	host       Host
	powerDelay time.Duration
	// hookTurn keeps the host's hooks in order. It is taken before mu.
	hookTurn sync.Mutex

	mu          sync.Mutex
	tree        Tree
	system      string // path of the host's ComputerSystem
	faults      Faults
	intercept   Interceptor
	certificate tls.Certificate
	requests    []Request
	sessions    []session
	logins      int
	revision    int // part of every entity tag
	power       PowerState
	transition  *time.Timer
	hooks       []func() // due, and not yet run
	cuts        int      // PowerOff hooks that have yet to return
	started     time.Time
	boots       []Boot
	slots       map[string]*slot // by path
	tasks       []*task
	stopped     bool
}

// Start runs a BMC until the test ends.
func Start(t testing.TB, o Options) *BMC {
	t.Helper()
	tree, err := load(o.Tree)
	if err != nil {
		t.Fatalf("reading the Redfish tree: %v", err)
	}
	if o.Edit != nil {
		o.Edit(tree)
	}
	if o.Listener == nil {
		if o.Listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			t.Fatal(err)
		}
	}
	b := &BMC{
		URL:      "https://" + o.Listener.Addr().String(),
		Username: cmp.Or(o.Username, Username), Password: cmp.Or(o.Password, Password),
		client: cmp.Or(o.Client, loopbackClient()),
		host:   o.Host, powerDelay: o.PowerDelay,
		tree: tree, system: tree.host(), slots: tree.slots(),
		faults: o.Faults, intercept: o.Intercept, power: Off,
	}
	if o.On {
		b.power = On
	}
	b.ChangeCertificate()
	server := &http.Server{
		Handler:           b,
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() { _ = server.Serve(tls.NewListener(o.Listener, &tls.Config{GetConfigForClient: b.handshake})) }()
	t.Cleanup(func() {
		_ = server.Close()
		b.hookTurn.Lock()
		defer b.hookTurn.Unlock()
		b.locked(func() { b.stopped = true })
	})
	return b
}

func (b *BMC) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

// SystemPath is the path of the ComputerSystem that is the host.
func (b *BMC) SystemPath() string { return b.system }

// Kind says what a request asks for.
type Kind string

// The kinds of request. The last four are orders.
const (
	Read    Kind = "Read"
	Login   Kind = "Login"
	Logout  Kind = "Logout"
	Other   Kind = "Other"
	Reset   Kind = "Reset"
	SetBoot Kind = "SetBoot"
	Insert  Kind = "Insert"
	Eject   Kind = "Eject"
)

// IsOrder reports whether the kind changes the host's power, boot or media.
func (k Kind) IsOrder() bool { return k == Reset || k == SetBoot || k == Insert || k == Eject }

// Request is one request as the BMC received it.
type Request struct {
	Kind Kind
	// Detail is a reset's type, an override as "Cd/Once", an inserted URL or a login's user.
	Detail       string
	Method, Path string
	Header       http.Header
	Body         string
	// Status is the answer, even if that was lost. It is 0 for a request that was not served.
	Status int
}

// Accepted reports whether the BMC carried the request out.
func (r Request) Accepted() bool { return r.Status/100 == 2 }

// String is short enough to compare in a test: "Reset On", "SetBoot Cd/Once", "Insert", "Eject".
func (r Request) String() string {
	switch r.Kind {
	case Reset, SetBoot:
		return string(r.Kind) + " " + r.Detail
	case Read, Other:
		return r.Method + " " + r.Path
	default:
		return string(r.Kind)
	}
}

// An Interceptor stands between a request and the BMC, and may block. serve
// carries the request out; the answer leaves once the Interceptor returns. If
// it does not call serve, the connection is cut.
type Interceptor func(r Request, serve func())

// Intercept passes every later request through i, or through nothing if i is nil.
func (b *BMC) Intercept(i Interceptor) { b.locked(func() { b.intercept = i }) }

// Requests lists all that arrived, refused ones too, or only those of the given kinds.
func (b *BMC) Requests(kinds ...Kind) []Request {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.requests), func(r Request) bool {
		return len(kinds) > 0 && !slices.Contains(kinds, r.Kind)
	})
}

// Orders lists the orders that the BMC accepted, as Request.String writes them.
func (b *BMC) Orders() []string {
	var orders []string
	for _, r := range b.Requests() {
		if r.Kind.IsOrder() && r.Accepted() {
			orders = append(orders, r.String())
		}
	}
	return orders
}
