package bench

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

// server is a bare-metal host as the controller sees one. It speaks the installer's protocol, but keeps nothing of
// what it downloads, so that the pace is the controller's.
type server struct {
	name   string
	booted chan bmcsim.Boot
	disc   *bmcsim.Disc
	ticket imaging.Ticket
	http   http.Client
	plan   imaging.Plan
}

func (s *server) powerOn(boot bmcsim.Boot) {
	select {
	case s.booted <- boot:
	default:
	}
}

func (s *server) replace(ctx context.Context, c client.Client) error {
	err := c.Create(ctx, &v1alpha3.MachineOperation{
		ObjectMeta: metav1.ObjectMeta{Name: s.name},
		Spec:       v1alpha3.MachineOperationSpec{MachineRef: s.name, OperationKind: v1alpha3.OperationHostReplace},
	})
	if err != nil {
		return err
	}
	select {
	case boot := <-s.booted:
		if s.disc = boot.Disc; boot.FromDisc {
			return nil
		}
	case <-time.After(lab.Patience):
	}
	return fmt.Errorf("%s did not boot from its virtual media", s.name)
}

var ticketArgument = regexp.MustCompile(`berth\.ticket=[\w-]{99,}`)

func (s *server) readISO(ctx context.Context, streams *sync.WaitGroup) error {
	s.http.Transport = &http.Transport{DisableCompression: true, TLSClientConfig: &tls.Config{
		InsecureSkipVerify: true, // The ticket's pin decides.
		VerifyConnection: func(state tls.ConnectionState) error {
			if enroll.HashKey(state.PeerCertificates[0].RawSubjectPublicKeyInfo) != s.ticket.Pin {
				return errors.New("the server has another key than the ticket")
			}
			return nil
		},
	}}
	body, err := s.open(ctx, s.disc.URL, streams)
	if err != nil {
		return err
	}
	defer body.Close()
	var argument string
	for iso := bufio.NewReaderSize(body, 64<<10); err == nil || errors.Is(err, bufio.ErrBufferFull); {
		var line []byte
		if line, err = iso.ReadSlice('\n'); argument == "" {
			argument = string(ticketArgument.Find(line))
		}
	}
	if errors.Is(err, io.EOF) {
		s.ticket, err = imaging.ParseTicket(argument)
	}
	return err
}

func (s *server) claim(ctx context.Context) error {
	hello := imaging.Hello{BootID: s.name, Architecture: runtime.GOARCH, EKHash: enroll.HashKey([]byte(s.name))}
	if err := post(ctx, s, imaging.PathHello, hello, &s.plan); err != nil {
		return err
	}
	return post(ctx, s, imaging.PathClaim, imaging.Claim{BootID: s.name, Disk: "/dev/sda"}, &imaging.Seed{})
}

func (s *server) readDisk(ctx context.Context, streams *sync.WaitGroup) error {
	body, err := s.open(ctx, s.ticket.Server+imaging.PathDisk, streams)
	if err != nil {
		return err
	}
	defer body.Close()
	reported := time.Now()
	for done := int64(0); done < s.plan.Image.Size; {
		n, err := io.CopyN(io.Discard, body, min(1<<20, s.plan.Image.Size-done))
		if done += n; err == nil && time.Since(reported) > 3*time.Second {
			reported, err = time.Now(), post(ctx, s, imaging.PathProgress, imaging.Progress{BootID: s.name, Written: done}, &struct{}{})
		}
		if err != nil {
			return fmt.Errorf("%s, after %d bytes of the disk: %w", s.name, done, err)
		}
	}
	return nil
}

func (s *server) end(ctx context.Context) error {
	return wait.PollUntilContextTimeout(ctx, time.Second, lab.Patience, true, func(ctx context.Context) (bool, error) {
		var leave imaging.Leave
		err := post(ctx, s, imaging.PathEnd, imaging.End{BootID: s.name}, &leave)
		return leave.Reboot, err
	})
}

// open starts a download, and returns once every other of the streams has started too.
func (s *server) open(ctx context.Context, url string, streams *sync.WaitGroup) (io.ReadCloser, error) {
	defer streams.Wait()
	defer streams.Done()
	return s.send(ctx, http.MethodGet, url, nil)
}

func post[In, Out any](ctx context.Context, s *server, path string, in In, out *Out) error {
	request, err := json.Marshal(in)
	if err != nil {
		return err
	}
	body, err := s.send(ctx, http.MethodPost, s.ticket.Server+path, request)
	if err != nil {
		return err
	}
	defer body.Close()
	return json.NewDecoder(body).Decode(out)
}

// send asks again for as long as the protocol says to.
func (s *server) send(ctx context.Context, method, url string, content []byte) (io.ReadCloser, error) {
	for deadline := time.Now().Add(lab.Patience); ; time.Sleep(time.Second) {
		request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(content))
		if err != nil {
			return nil, err
		}
		request.Header.Set("Authorization", "Bearer "+s.ticket.Secret)
		response, err := s.http.Do(request)
		if err != nil {
			return nil, err
		} else if response.StatusCode == http.StatusOK {
			return response.Body, nil
		}
		text, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if again := response.StatusCode >= 500 || response.StatusCode == http.StatusTooManyRequests; !again || time.Now().After(deadline) {
			return nil, fmt.Errorf("%s: %s %s: %s: %s", s.name, method, request.URL.Path, response.Status, text)
		}
	}
}
