package metal

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/redfish"
)

// logins holds one session for each BMC that an operation needs, also where that BMC has many hosts.
type logins struct {
	mu  sync.Mutex
	all map[v1alpha3.RedfishSpec]*login
}

type login struct {
	spec  v1alpha3.RedfishSpec
	users int // guarded by logins.mu

	mu      sync.Mutex
	session *redfish.Session
	// password is the one last sent. If refused is set, it is not sent again: BMCs lock accounts.
	password string
	refused  error
}

// join shares a login only among Machines that name the same password and certificate, so that none borrows another's rights.
func (l *logins) join(spec v1alpha3.RedfishSpec) *login {
	spec.DeviceID, spec.MediaBootTarget = "", ""
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all == nil {
		l.all = map[v1alpha3.RedfishSpec]*login{}
	}
	if l.all[spec] == nil {
		l.all[spec] = &login{spec: spec}
	}
	l.all[spec].users++
	return l.all[spec]
}

// logOut closes a job's session unless another job uses it.
func (s *site) logOut(j *job) {
	in := j.login
	if j.login, j.session, j.system = nil, nil, nil; in == nil {
		return
	}
	s.bmcs.mu.Lock()
	in.users--
	last := in.users == 0
	if last {
		delete(s.bmcs.all, in.spec)
	}
	s.bmcs.mu.Unlock()
	if last {
		in.close(s.log)
	}
}

func (l *logins) closeAll(log *slog.Logger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var closing sync.WaitGroup
	for _, in := range l.all {
		closing.Go(func() { in.close(log) })
	}
	closing.Wait()
}

// open reads the password only to log in. An open session thus cleans up after a Machine whose Secret went with it.
func (in *login) open(ctx context.Context, live client.Reader) (*redfish.Session, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.session != nil {
		return in.session, nil
	}
	password, err := in.readPassword(ctx, live)
	if err != nil {
		return nil, err
	} else if password == in.password && in.refused != nil {
		return nil, bmcError{in.refused}
	}
	in.password, in.refused = password, nil
	if in.session, err = redfish.Login(ctx, redfish.Endpoint{
		URL: in.spec.URL, Username: in.spec.Username, Password: password, Fingerprint: in.spec.CertFingerprint, LegacyTLS: in.spec.LegacyTLS,
	}); errors.Is(err, redfish.ErrLogin) {
		in.refused = err
	}
	if err != nil {
		return nil, bmcError{err}
	}
	return in.session, nil
}

func (in *login) readPassword(ctx context.Context, live client.Reader) (string, error) {
	var secret corev1.Secret
	ref := in.spec.PasswordRef
	if err := getNamed(ctx, live, "redfish.passwordRef", ref.Namespace, ref.Name, &secret); err != nil {
		return "", err
	}
	raw, ok := secret.Data[ref.KeyOrDefault()]
	if !ok {
		return "", fail(reasonInvalidSpec, "redfish.passwordRef: Secret %s/%s has no entry %s", ref.Namespace, ref.Name, ref.KeyOrDefault())
	}
	password, err := redfish.ParsePassword(raw)
	if err != nil {
		return "", fail(reasonInvalidSpec, "redfish.passwordRef: the entry %s of Secret %s/%s: %v", ref.KeyOrDefault(), ref.Namespace, ref.Name, err)
	}
	return password, nil
}

// wasRefused gives up a session that the BMC no longer honours, and reports whether the Secret has another password by now.
func (in *login) wasRefused(ctx context.Context, live client.Reader, session *redfish.Session, cause error) (changed bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.session != session { // Another job has logged in again.
		return in.session != nil
	}
	if session != nil {
		_ = session.Close() // The BMC has forgotten it.
	}
	in.session, in.refused = nil, cause
	password, err := in.readPassword(ctx, live)
	return err == nil && password != in.password
}

func (in *login) close(log *slog.Logger) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.session == nil {
		return
	}
	if err := in.session.Close(); err != nil {
		log.Warn("cannot log out", "bmc", in.spec.URL, "error", err)
	}
	in.session = nil
}
