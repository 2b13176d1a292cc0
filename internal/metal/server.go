package metal

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/netutil"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/netboot"
)

const (
	maxConnections = 4096
	// requestTimeout bounds every request but a download, which may pause for as long as a disk takes to flush.
	requestTimeout = 30 * time.Second
)

// serveInstallers speaks package imaging's protocol until ctx ends.
func (s *site) serveInstallers(ctx context.Context, listener net.Listener) error {
	routes := http.NewServeMux()
	routes.Handle("POST "+imaging.PathHello, exchange(s, (*caller).hello))
	routes.Handle("POST "+imaging.PathClaim, exchange(s, (*caller).claim))
	routes.Handle("POST "+imaging.PathProgress, exchange(s, (*caller).progress))
	routes.Handle("POST "+imaging.PathEnd, exchange(s, (*caller).end))
	routes.Handle("GET "+imaging.PathDisk, s.handle((*caller).download))
	routes.Handle("POST "+imaging.PathFirstBoot, s.handle((*caller).firstBoot))
	server := &http.Server{
		Handler:   http.MaxBytesHandler(routes, imaging.MaxRequest),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{s.keys.certificate}, MinVersion: tls.VersionTLS12},
		// HTTP/2 would buffer for each download, and gains nothing here.
		Protocols:   new(http.Protocols),
		ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout, IdleTimeout: requestTimeout, MaxHeaderBytes: 8 << 10,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	server.Protocols.SetHTTP1(true)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(netutil.LimitListener(listener, maxConnections), "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// caller is an installer, or a new OS, that has shown its operation's secret.
type caller struct {
	*site
	job *job
	// cached is the operation as the cache has it, which is not enough to allow a write to a disk.
	cached *record
	secret string
}

// refusal ends the caller's work.
func refusal(format string, args ...any) error {
	return &imaging.Refusal{Message: fmt.Sprintf(format, args...)}
}

var (
	errGone     = refusal("no HostReplace wants this boot; it has ended, or has started the host anew")
	errNotReady = errors.New("the metal controller is not ready for this yet")
	errTooOften = errors.New("too many requests")
)

func (s *site) handle(serve func(*caller, http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		c, err := s.identify(req)
		if err == nil {
			err = serve(c, w, req)
		}
		status := http.StatusServiceUnavailable
		switch _, refused := errors.AsType[*imaging.Refusal](err); {
		case err == nil:
			return
		case refused:
			status = http.StatusGone
		case errors.Is(err, errTooOften):
			status = http.StatusTooManyRequests
			w.Header().Set("Retry-After", "1")
		case !errors.Is(err, errNotReady):
			s.log.Warn("cannot answer a host", "path", req.URL.Path, "source", req.RemoteAddr, "error", err)
			if c != nil { // Or else the host would be blamed for it.
				c.job.hear(netboot.Trouble, "the metal controller could not answer it: "+brief.Clip(err.Error(), 300))
			}
		}
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(imaging.Refusal{Message: err.Error()}) // The caller asks again.
	})
}

// exchange serves a request that is JSON both ways.
func exchange[In, Out any](s *site, answer func(*caller, context.Context, In) (Out, error)) http.Handler {
	return s.handle(func(c *caller, w http.ResponseWriter, req *http.Request) error {
		var in In
		if err := json.NewDecoder(req.Body).Decode(&in); err != nil {
			if _, broken := errors.AsType[net.Error](err); broken {
				return err
			}
			return refusal("the request cannot be read: %v", err)
		}
		ctx, cancel := context.WithTimeout(req.Context(), requestTimeout)
		defer cancel()
		out, err := answer(c, ctx, in)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out) // The caller asks again.
		return nil
	})
}

// identify asks nothing of the API server, so a stranger costs little.
func (s *site) identify(req *http.Request) (*caller, error) {
	secret := strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")
	uid, _, _ := strings.Cut(secret, ".")
	ops, err := s.operationsBy(req.Context(), byUID, uid)
	if err != nil {
		return nil, err
	} else if len(ops) != 1 {
		return nil, errGone
	}
	c := &caller{site: s, job: s.jobs.of(ops[0].Spec.MachineRef), cached: newRecord(&ops[0]), secret: secret}
	switch {
	case req.URL.Path == imaging.PathHello && c.cacheLags():
		return nil, errNotReady
	case c.cached.BootMedia == nil || !c.holdsSecretOf(c.cached, req.URL.Path == imaging.PathFirstBoot):
		return nil, errGone
	case c.job == nil || !c.job.isFor(ops[0]):
		return nil, errNotReady
	}
	return c, nil
}

// cacheLags reports whether another attempt is on offer than the cache knows of, so that a good secret may look wrong.
func (c *caller) cacheLags() bool {
	if c.job == nil || c.job.uid != c.cached.op.UID || c.cached.BootMedia == nil {
		return false
	}
	c.jobs.mu.RLock()
	defer c.jobs.mu.RUnlock()
	return c.job.boot != nil && c.job.boot.ID != c.keys.bootID(c.job.uid, c.cached.BootMedia.ID)
}

func (c *caller) holdsSecretOf(r *record, reporter bool) bool {
	want := c.keys.installerSecret(r.op.UID, r.BootMedia.ID)
	if reporter {
		want = c.keys.reporterSecret(r.op.UID)
	}
	return subtle.ConstantTimeCompare([]byte(c.secret), []byte(want)) == 1
}

// change edits the operation as the API server has it, by compare-and-swap. A failure that edit returns aborts the
// operation, and is the caller's refusal.
func (c *caller) change(ctx context.Context, edit func(*record) error) error {
	if !c.job.reports.Allow() {
		return errTooOften
	}
	return retry.RetryOnConflict(wait.Backoff{Steps: 10, Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 1}, func() error {
		var op v1alpha3.MachineOperation
		if err := c.live.Get(ctx, client.ObjectKeyFromObject(c.cached.op), &op); client.IgnoreNotFound(err) != nil {
			return err
		}
		r := newRecord(&op)
		if !c.job.isFor(op) || r.BootMedia == nil || !c.holdsSecretOf(r, false) && !c.holdsSecretOf(r, true) {
			return errGone
		}
		err := edit(r)
		if f, ok := failed(err); ok {
			r.abort(f)
			err = refusal("%s", f.message)
		} else if err != nil {
			return err
		}
		if saveErr := r.save(ctx, c.client); saveErr != nil {
			return saveErr
		}
		return err
	})
}
