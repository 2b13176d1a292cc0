package api_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/installer"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

const retryPause = 250 * time.Millisecond

// moment is a point in a server's life at which a test can hold it.
type moment string

const (
	inFirmware  moment = "in the firmware"   // the installer has yet to start
	whenWriting moment = "about to write"    // it has claimed the disk
	atFirstBoot moment = "at its first boot" // the new OS has yet to report
	whenJoining moment = "about to enrol"
	whenJoined  moment = "enrolled" // its Node is not yet Ready
)

// script is what a server does while it has power: it runs the real installer if it is booted from a disc, and then
// plays the OS on its disk.
type script struct {
	mu       sync.Mutex
	identity wireHost
	holds    map[moment]*hold
	tickets  []imaging.Ticket
	// cut stops the script, and waits for it.
	cut func()
}

// hold stops something at one point, each time that it comes there, until it is released.
type hold struct {
	reached, released chan struct{}
	reach, release    func()
}

func newHold() *hold {
	h := &hold{reached: make(chan struct{}), released: make(chan struct{})}
	h.reach, h.release = sync.OnceFunc(func() { close(h.reached) }), sync.OnceFunc(func() { close(h.released) })
	return h
}

func (h *hold) wait(ctx context.Context) {
	h.reach()
	select {
	case <-h.released:
	case <-ctx.Done():
	}
}

func (h *hold) isReached() error {
	select {
	case <-h.reached:
		return nil
	default:
		return errors.New("it has not come there")
	}
}

func (s *script) holdAt(m moment) *hold {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds[m] = newHold()
	return s.holds[m]
}

// pass reports whether the server still has power after a moment.
func (s *script) pass(ctx context.Context, m moment) bool {
	s.mu.Lock()
	h := s.holds[m]
	s.mu.Unlock()
	if h != nil {
		h.wait(ctx)
	}
	return ctx.Err() == nil
}

func (s *script) ticketsSeen() []imaging.Ticket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tickets
}

func (s *script) setIdentity(h wireHost) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.identity = h
}

func (s *server) powerOn(boot bmcsim.Boot) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	s.mu.Lock()
	defer s.mu.Unlock()
	identity := s.identity
	s.cut = func() { cancel(); running.Wait() }
	running.Go(func() {
		for ; boot.FromDisc; boot = s.bmc.HostRebooted() {
			s.rack.learn(path.Base(path.Dir(boot.Disc.URL))) // The ISO's folder is the boot's ID.
			if !s.pass(ctx, inFirmware) {
				return
			}
			if err := s.install(ctx, boot.Disc, identity); ctx.Err() != nil {
				return
			} else if err != nil {
				s.t.Logf("the installer of %s: %v", s.name, err)
			}
		}
		if err := s.bootFromDisk(ctx, identity); err != nil && ctx.Err() == nil {
			s.t.Errorf("%s, booting from its disk: %v", s.name, err)
		}
	})
}

func (s *server) powerOff() {
	s.mu.Lock()
	cut := s.cut
	s.mu.Unlock()
	if cut != nil {
		cut()
	}
}

var (
	ticketArgument = regexp.MustCompile(`berth\.ticket=[\w-]+`)
	seededToken    = regexp.MustCompile(`berth_[a-z0-9]{8}_[a-z0-9]{26}`)
	seededReporter = regexp.MustCompile(`url = "([^"]+)"\nheader = "Authorization: Bearer ([^"]+)"`)
)

func (s *server) install(ctx context.Context, disc *bmcsim.Disc, identity wireHost) error {
	iso, err := readDisc(ctx, disc)
	if err != nil {
		return err
	}
	argument := string(ticketArgument.Find(iso))
	ticket, err := imaging.ParseTicket(argument)
	if err != nil {
		return err
	}
	s.rack.learn(ticket.Secret, argument)
	s.mu.Lock()
	s.tickets = append(s.tickets, ticket)
	s.mu.Unlock()

	host := installer.Host{BootID: rand.Text(), MACs: []string{s.mac}, Disks: s.disks, TPMError: "there is none"}
	if identity.tpm != nil {
		host.EKHash, host.TPMError = identity.key, ""
	}
	return installer.Install(ctx, ticket, host, slog.New(slog.NewTextHandler(console{ctx, s}, nil)))
}

// readDisc is a drive that keeps trying, as it must while a controller's successor fetches the images.
func readDisc(ctx context.Context, disc *bmcsim.Disc) ([]byte, error) {
	iso := make([]byte, disc.Size)
	return iso, wait.PollUntilContextCancel(ctx, retryPause, true, func(context.Context) (bool, error) {
		_, err := disc.ReadAt(iso, 0)
		return err == nil, nil
	})
}

// console takes the installer's log, which is the one place where it can be held from outside.
type console struct {
	ctx    context.Context // It ends with the power.
	server *server
}

func (c console) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("overwriting the disk")) {
		c.server.pass(c.ctx, whenWriting)
	}
	return len(line), nil
}

// seed is the rest of the first disk behind a whole image, or nil if it holds none.
func (s *server) seed() ([]byte, error) {
	disk, err := os.ReadFile(s.disks[0].Path)
	if err != nil || !bytes.HasPrefix(disk[510:], newDisk[510:]) {
		return nil, err
	}
	return disk[len(newDisk):], nil
}

func (s *server) bootFromDisk(ctx context.Context, identity wireHost) error {
	seed, err := s.seed()
	if seed == nil || bytes.Equal(seed, s.usedSeed) {
		return err
	}
	// A Machine that is bound to a TPM is given no token.
	token, reporter := string(seededToken.Find(seed)), seededReporter.FindSubmatch(seed)
	if parsed, ok := enroll.ParseToken(token); ok {
		s.rack.learn(parsed.Secret)
	}
	if reporter == nil {
		return errors.New("the seed does not say where to report")
	}
	s.rack.learn(string(reporter[2]))

	if !s.pass(ctx, atFirstBoot) {
		return nil
	}
	if err := reportFirstBoot(ctx, string(reporter[1]), string(reporter[2])); err != nil {
		return err
	}
	if !s.pass(ctx, whenJoining) {
		return nil
	}
	if err := enrolPatiently(ctx, identity, token); err != nil {
		return fmt.Errorf("enrolling: %w", err)
	}
	if s.usedSeed = seed; !s.pass(ctx, whenJoined) {
		return nil
	}
	if err := s.kubelet.Create(ctx, nodeNamed(s.name)); client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	ready := fmt.Sprintf(`{"status":{"nodeInfo":{"bootID":%q},"conditions":[{"type":%q,"status":"True","lastHeartbeatTime":%q}]}}`,
		rand.Text(), corev1.NodeReady, time.Now().UTC().Format(time.RFC3339))
	return s.kubelet.Status().Patch(ctx, nodeNamed(s.name), mergePatch(ready))
}

// enrolPatiently tries again after a passing refusal, as an agent does.
func enrolPatiently(ctx context.Context, identity wireHost, token string) error {
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		_, err := identity.exchange(token, true)
		if no, ok := errors.AsType[*enroll.Refusal](err); ok && no.Reason.Passing() {
			return false, nil
		}
		return true, err
	})
}

// reportFirstBoot asks again for as long as the protocol says to.
func reportFirstBoot(ctx context.Context, url, secret string) error {
	return wait.PollUntilContextCancel(ctx, retryPause, true, func(ctx context.Context) (bool, error) {
		status, _ := askMetal(ctx, http.MethodPost, url, secret, imaging.FirstBootDone+"\n")
		if status/100 == 4 && status != http.StatusTooManyRequests {
			return false, fmt.Errorf("the report of the first boot was refused with %d", status)
		}
		return status/100 == 2, nil
	})
}

// askMetal sends one request as a host would, but for the pin, and returns the status.
func askMetal(ctx context.Context, method, url, secret, body string) (int, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	req.Header.Set("Authorization", "Bearer "+secret)
	resp, err := (&http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}
