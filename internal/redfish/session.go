package redfish

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stmcginnis/gofish/common"
)

const (
	closeTimeout = 10 * time.Second
	// loginGrace is how long a cancelled login still waits for its token, without which its session cannot be closed.
	loginGrace = 3 * time.Second
)

var errClosed = errors.New("the session with the BMC is closed")

// Session is one login on a BMC. It is safe for concurrent use, and must be closed.
//
// If the BMC forgets the session, it logs in once more. After one ErrLogin it sends nothing but gives that error
// again, so that a changed password cannot lock the account.
type Session struct {
	*client
	endpoint Endpoint
	root     root

	// changing is held while current is replaced.
	changing chan struct{}
	current  atomic.Pointer[login]

	// flipsMode is set once the BMC has changed the boot mode unasked. It is then always told the mode, because a
	// correction might not get through.
	flipsMode atomic.Bool
}

type root struct {
	Vendor   string
	Systems  common.Link
	Managers common.Link
	Links    struct{ Sessions common.Link }
}

type login struct {
	credential
	// path is the session's resource. Basic authentication has none.
	path string
	// ended is why no request may be made any more.
	ended error
}

// Login opens a session, or checks the password by Basic authentication if the BMC has no sessions. A wrong password
// is tried once.
func Login(ctx context.Context, e Endpoint) (*Session, error) {
	c, err := newClient(e)
	if err != nil {
		return nil, err
	}
	s := &Session{client: c, endpoint: e, changing: make(chan struct{}, 1)}
	if err := s.open(ctx); err != nil {
		c.transport.CloseIdleConnections()
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %w", ErrNoAnswer, err), s.Close())
	}
	return s, nil
}

func (s *Session) open(ctx context.Context) error {
	read := request{method: http.MethodGet, link: serviceRoot + "/"}
	answer, err := s.send(ctx, read, credential{})
	if errors.Is(err, ErrLogin) {
		answer, err = s.send(ctx, read, s.endpoint.basic())
	}
	if err != nil && !absent(err) {
		return err
	}
	if err != nil || answer.decode(&s.root) != nil || s.root.Systems == "" {
		return fmt.Errorf("%s%s is no Redfish service with systems; check the BMC's URL", s.base, serviceRoot)
	}
	first, err := s.logIn(ctx)
	s.current.Store(first)
	return err
}

func (s *Session) logIn(ctx context.Context) (*login, error) {
	if s.root.Links.Sessions != "" {
		made, err := s.createSession(ctx)
		if made != nil || err != nil {
			return made, err
		}
	}
	basic := s.endpoint.basic()
	if _, err := s.send(ctx, request{method: http.MethodGet, link: string(s.root.Systems)}, basic); err != nil {
		return nil, err
	}
	return &login{credential: basic}, nil
}

// createSession returns nil and no error if the BMC turns out to have no sessions.
func (s *Session) createSession(ctx context.Context) (*login, error) {
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(loginGrace, cancel) })()

	sessions := string(s.root.Links.Sessions)
	account := struct{ UserName, Password string }{s.endpoint.Username, s.endpoint.Password}
	answer, err := s.send(patient, request{method: http.MethodPost, link: sessions, body: account}, credential{})
	if absent(err) {
		return nil, nil
	}
	if no, ok := refusal(err); ok && no.kind == nil {
		switch no.status {
		case http.StatusBadRequest, http.StatusForbidden:
			no.kind = ErrLogin
		case http.StatusInternalServerError:
			no.kind = ErrBusy
		}
	}
	if err != nil {
		return nil, err
	}

	made := &login{credential: credential{"X-Auth-Token", answer.header.Get("X-Auth-Token")}, path: answer.created()}
	var body struct{ ID string }
	if made.path == "" && answer.decode(&body) == nil && body.ID != "" {
		made.path = path.Join(sessions, body.ID)
	}
	if made.value == "" {
		if made.path == "" {
			return nil, nil
		}
		made.credential = s.endpoint.basic()
	}
	return made, nil
}

// do makes a request under the login. A 401 means that it was not carried out, so it is safe to make it again.
func (s *Session) do(ctx context.Context, r request) (*response, error) {
	used := s.current.Load()
	for again := false; ; again = true {
		if used.ended != nil {
			return nil, used.ended
		}
		answer, err := s.send(ctx, r, used.credential)
		if !errors.Is(err, ErrLogin) {
			return answer, err
		}
		var giveUp error
		if again || used.credential == s.endpoint.basic() {
			giveUp = err
		}
		if used, err = s.replace(ctx, used, giveUp); err != nil {
			return nil, err
		}
		if giveUp != nil {
			return nil, giveUp
		}
	}
}

// replace follows a refused login with a new one, or with giveUp if that is set. Of several callers, one does it.
func (s *Session) replace(ctx context.Context, stale *login, giveUp error) (*login, error) {
	select {
	case s.changing <- struct{}{}:
		defer func() { <-s.changing }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, ctx.Err())
	}
	if current := s.current.Load(); current != stale {
		return current, nil
	}
	next := &login{credential: stale.credential, path: stale.path, ended: giveUp}
	if giveUp == nil {
		if stale.path != "" {
			// The 401 may have had another cause. A token that is really dead deletes nothing.
			_, _ = s.send(ctx, request{method: http.MethodDelete, link: stale.path}, stale.credential)
		}
		fresh, err := s.logIn(ctx)
		switch {
		case errors.Is(err, ErrLogin):
			next = &login{ended: err}
		case err != nil:
			return nil, err
		default:
			next = fresh
		}
	}
	s.current.Store(next)
	return next, nil
}

// Path returns the session's resource, for a successor's CloseOther. It changes with each new login, and is empty if
// there is nothing to close.
func (s *Session) Path() string { return s.current.Load().path }

// Close logs out. It has its own time limit, so that it works after a cancellation, and may be called again.
func (s *Session) Close() error {
	s.changing <- struct{}{}
	last := s.current.Swap(&login{ended: errClosed})
	<-s.changing
	defer s.transport.CloseIdleConnections()
	if last.path == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var err error
	_ = await(ctx, closeTimeout, func() (bool, error) {
		_, err = s.send(ctx, request{method: http.MethodDelete, link: last.path}, last.credential)
		return !errors.Is(err, ErrBusy) && !errors.Is(err, ErrNoAnswer), nil
	})
	if err != nil && !hasStatus(err, http.StatusUnauthorized, http.StatusNotFound) {
		return fmt.Errorf("logging out: %w", err)
	}
	return nil
}

// CloseOther ends the session at link, which a dead predecessor left. BMCs reuse session numbers, so it does nothing
// if that is now this session, or another user's.
func (s *Session) CloseOther(ctx context.Context, link string) error {
	// An account has a UserName too, and must never be deleted.
	isSession := strings.EqualFold(path.Base(path.Dir(path.Clean(link))), "Sessions")
	if !isSession || s.same(link, s.Path()) {
		return nil
	}
	var other struct{ UserName string }
	err := s.get(ctx, link, &other)
	if err == nil && other.UserName == s.endpoint.Username && !s.same(link, s.Path()) {
		_, err = s.do(ctx, request{method: http.MethodDelete, link: link})
	}
	if absent(err) || hasStatus(err, http.StatusForbidden) {
		return nil
	}
	return err
}
