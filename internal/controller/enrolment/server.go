// Package enrolment is the controller's half of the protocol in package enroll: it challenges a host, admits the key
// that the host proves, and grants it a token. Every replica serves it; all that they share is in the API server.
package enrolment

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/berth-project/berth/internal/ca"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/telemetry"
)

type server struct {
	// client reads from the cache, which may lag. Whatever decides trust is read from live.
	client client.Client
	live   client.Reader
	ca     func() (ca.Trust, error)

	limits
	makers   makersCache
	queue    queue
	answered answered
	policy   policyCheck
	tokens   tokenStore
	report   *reporter
}

// Add serves enrolment and the public files at a port, and returns the check of the replica's readiness.
func Add(mgr ctrl.Manager, port Port, agents Agents, authority func() (ca.Trust, error)) (healthz.Checker, error) {
	c, live := mgr.GetClient(), mgr.GetAPIReader()
	s := &server{
		client: c, live: live, ca: authority,
		limits: newLimits(), queue: queue{client: c},
		policy: policyCheck{client: c, live: live}, tokens: tokenStore{client: c, live: live}, report: newReporter(mgr),
	}
	routes := http.NewServeMux()
	routes.Handle("POST "+enroll.ChallengePath, route(s, s.challenge))
	routes.Handle("POST "+enroll.GrantPath, route(s, s.grant))
	routes.HandleFunc("PUT "+enroll.SupportBundlePath+"{operation}", s.takeSupportBundle)
	addPublic(routes, s, agents)
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusNotFound, refuse(enroll.ReasonBadRequest, "this is berth-controller; give its URL, without a path, to `berth join`"))
	})
	httpServer := &http.Server{
		Handler:           routes,
		ReadHeaderTimeout: readTimeout, ReadTimeout: readTimeout, IdleTimeout: readTimeout,
		WriteTimeout: readTimeout + 2*workTimeout, MaxHeaderBytes: maxHeader,
		// Port scans and TCP health checks each fail a handshake, which is not worth a line.
		ErrorLog: slog.NewLogLogger(logr.ToSlogHandler(s.report.log), slog.LevelDebug),
	}
	l := &listener{port: port, server: s, http: httpServer}
	return l.ready, mgr.Add(l)
}

// certificateFor shows the user's certificate, if there is one, to each client that does not ask for Berth's.
func (s *server) certificateFor(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	authority, err := s.ca()
	if err != nil {
		return nil, err
	}
	asks := hello.ServerName == enroll.PinnedServerName ||
		slices.ContainsFunc(authority.Hashes(), func(h enroll.Hash) bool { return slices.Contains(hello.SupportedProtos, h.Protocol()) })
	if authority.Own != nil && !asks {
		return authority.Own.Certificate, nil
	}
	return s.certificate(hello.Context())
}

func (s *server) certificate(ctx context.Context) (*tls.Certificate, error) {
	authority, err := s.ca()
	if err != nil {
		return nil, err
	}
	settings, err := fleet.Settings(ctx, s.client)
	if err != nil {
		return nil, err
	}
	endpoint, err := url.Parse(settings.Endpoint)
	if err != nil || endpoint.Hostname() == "" {
		return nil, fmt.Errorf("the endpoint %q is not a URL; run `kubectl berth install --endpoint https://HOST:PORT`", settings.Endpoint)
	}
	hosts := slices.Concat([]string{endpoint.Hostname()}, settings.EarlierEndpointHosts, []string{enroll.PinnedServerName})
	return authority.Serving(hosts, time.Now())
}

// route gives a step of the protocol its limits, its encoding and its one exit for errors.
func route[Req, Resp any](s *server, step func(context.Context, *attempt, Req) (Resp, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		a, began := &attempt{source: r.RemoteAddr}, time.Now()
		var req Req
		var resp Resp
		body := &metered{body: http.MaxBytesReader(w, r.Body, enroll.MaxBody), budget: s.bodies, source: network(r.RemoteAddr)}
		defer body.release()
		err := s.read(r.RemoteAddr, body, &req)
		if err == nil {
			// A host that hangs up does not cut its admission short.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), workTimeout)
			defer cancel()
			ctx, span := telemetry.Tracer().Start(ctx, r.Pattern, trace.WithSpanKind(trace.SpanKindServer))
			resp, err = step(ctx, a, req)
			span.SetAttributes(attribute.String("berth.machine", a.name))
			telemetry.End(span, err)
		}
		count(r.URL.Path, began, err)
		if err == nil {
			reply(w, http.StatusOK, resp)
			return
		}
		s.turnAway(w, a, err)
	}
}

func asRefusal(err error) *enroll.Refusal {
	if no, refused := errors.AsType[*enroll.Refusal](err); refused {
		return no
	}
	return refuse(enroll.ReasonUnavailable, "the controller cannot finish this request (%v); if this lasts, see its log", err)
}

func (s *server) turnAway(w http.ResponseWriter, a *attempt, err error) {
	no := asRefusal(err)
	s.report.refused(a, no)
	if no.Reason == enroll.ReasonRateLimited || no.Reason == enroll.ReasonUnavailable {
		w.Header().Set("Retry-After", strconv.Itoa(cmp.Or(no.RetryAfterSeconds, retryAfter)))
	}
	reply(w, httpStatus(no.Reason), no)
}

func (s *server) allow(source string) error {
	if !s.sources.allow(network(source)) {
		return refuse(enroll.ReasonRateLimited, "more than %d requests a second come from this address; try again shortly", sourceRate)
	}
	if !s.total.Allow() {
		return refuse(enroll.ReasonRateLimited, "more than %d requests a second arrive in all; try again shortly", totalRate)
	}
	return nil
}

func (s *server) read(source string, from io.Reader, into any) error {
	if err := s.allow(source); err != nil {
		return err
	}
	body, err := io.ReadAll(from)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return refuse(enroll.ReasonBadRequest, "the request is larger than %d bytes; use `berth join`", enroll.MaxBody)
	} else if err != nil {
		return fmt.Errorf("receive the request: %w", err)
	}
	if bytes.Count(body, []byte(",")) > maxValues {
		return refuse(enroll.ReasonBadRequest, "the request holds more than %d values; use `berth join`", maxValues)
	}
	if err := json.Unmarshal(body, into); err != nil {
		return refuse(enroll.ReasonBadRequest, "the request is not the JSON of Berth's enrolment protocol (%v); use `berth join`", err)
	}
	return nil
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // A host that misses the answer asks again.
}

// refuse clips the message, which may quote the request, to what fits in an Event.
func refuse(reason enroll.Reason, format string, args ...any) *enroll.Refusal {
	return &enroll.Refusal{Reason: reason, Message: fmt.Sprintf("%.800s", fmt.Sprintf(format, args...))}
}

func httpStatus(reason enroll.Reason) int {
	switch reason {
	case enroll.ReasonBadRequest:
		return http.StatusBadRequest
	case reasonNoAgent:
		return http.StatusNotFound
	case enroll.ReasonRateLimited:
		return http.StatusTooManyRequests
	case enroll.ReasonUnavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusForbidden
	}
}
