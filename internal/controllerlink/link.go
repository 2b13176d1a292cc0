// Package controllerlink is the agent's only door to the cluster: it enrols, renews, watches and reports.
//
// The host's key stays in its TPM, or in a file that only root can read. Proving it to the controller earns a
// short-lived token for the Machine's own ServiceAccount, which is shown only to the API server and the controller. The kubelet's key is made
// here, and then belongs to the kubelet, which rotates it.
package controllerlink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
)

// Options say who the host is, and whom it asks.
type Options struct {
	Name       string
	Controller Controller
	// Without a path in TPM, the host's key is a file in StateDir.
	TPM      TPM
	StateDir string
	// Hardware is shown to whoever is asked to approve the host.
	Hardware enroll.Hardware
	// BootID tells this boot of the host from others. A TPM proves each boot anew.
	BootID string
	// Changed is called, from any goroutine, when the credential, the Machine's spec, Site or desired version, an operation,
	// the Site's nodes, the cluster's defaults or the link's health changes.
	Changed func()
}

// Link holds one host's credential, and keeps it fresh.
type Link struct {
	opts  Options
	state hostpath.State
	api   *api
	// enrolling makes exchanges take turns: a TPM has room for only one.
	enrolling sync.Mutex
	// reporting makes writes of the Machine's status take turns, and guards left, which says that the last is made.
	reporting sync.Mutex
	left      bool
	// wake tells Run to look again at the credential, and unreported tells it to look again at the Machine's status.
	wake, unreported signal
	// moved says that the Machine may be in another Site.
	moved signal

	mu         sync.Mutex
	credential *Credential
	// bootstraps says that the token was issued for requesting the kubelet's certificate, and is yet to be used so.
	bootstraps bool
	// rejected says that the cluster no longer knows the token.
	rejected   bool
	renewalErr error
	// granted and ungranted count the attempts to enrol.
	granted, ungranted int
	machine            *v1alpha3.Machine
	operations         []*v1alpha3.MachineOperation
	observation        *Observation
	settings           *corev1.ConfigMap
	slices             *[]v1alpha3.SiteNodeSliceSpec
	// heard is what had been announced before the last renewal.
	heard announced
}

// Open reads the stored credential, if there is one. It needs no network.
func Open(opts Options) (*Link, error) {
	l := &Link{opts: opts, state: hostpath.State(opts.StateDir), wake: newSignal(), unreported: newSignal(), moved: newSignal()}
	var err error
	if l.api, err = newAPI(opts.Controller.Proxy, l.reject, opts.Changed); err != nil {
		return nil, err
	}
	if l.credential, err = StoredCredential(opts.StateDir); err != nil || l.credential == nil {
		return l, err
	}
	return l, l.api.use(l.credential.Grant)
}

// Credential returns the latest credential, or nil if the host was never admitted.
func (l *Link) Credential() *Credential {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.credential
}

// Trouble returns why the latest renewal failed, and why the latest request did not reach the API server.
func (l *Link) Trouble() (renewal, apiServer error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.renewalErr, l.api.unreachable()
}

// Enrolments counts the attempts to enrol or renew since Open.
func (l *Link) Enrolments() (succeeded, failed int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.granted, l.ungranted
}

// Connect makes sure that the host holds a credential that the cluster has not rejected, and enrols if it does not.
// Afterwards no join token is left on the host.
func (l *Link) Connect(ctx context.Context) error {
	l.enrolling.Lock()
	defer l.enrolling.Unlock()
	l.mu.Lock()
	usable := l.credential != nil && !l.rejected
	l.mu.Unlock()
	if usable && l.HasJoinToken() {
		// Someone has run join again. That may be because the Machine was deleted a moment ago.
		_, err := l.GetMachine(ctx)
		usable = err == nil
	}
	if !usable {
		return l.enrol(ctx, true)
	}
	return l.store()
}

// Renew enrols now, to learn what the controller would answer today.
func (l *Link) Renew(ctx context.Context) error {
	l.enrolling.Lock()
	defer l.enrolling.Unlock()
	return l.enrol(ctx, false)
}

// HasJoinToken reports whether `berth join` has left a token that is yet to be used.
func (l *Link) HasJoinToken() bool {
	_, err := os.Stat(l.state.JoinToken())
	return err == nil
}

// enrol needs l.enrolling held.
func (l *Link) enrol(ctx context.Context, bootstrap bool) error {
	l.mu.Lock()
	heard := l.announced()
	l.mu.Unlock()
	next, err := l.obtain(ctx, bootstrap, heard.controller)
	if err == nil {
		err = l.api.use(next.Grant)
	}
	l.mu.Lock()
	l.renewalErr = err
	if err == nil {
		l.credential, l.bootstraps, l.rejected, l.heard = next, bootstrap, false, heard
		l.granted++
	} else {
		l.ungranted++
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	l.wake.send()
	l.opts.Changed()
	// The credential works from memory, and with it the agent can tell the cluster that the disk is full.
	if err := l.store(); err != nil {
		slog.Warn("the credential is not saved yet", "error", err)
	}
	return nil
}

func (l *Link) store() error {
	if err := credentialFile(l.state).Save(l.Credential()); err != nil {
		return err
	}
	durable.Sweep(l.state.Credential())
	return durable.Remove(l.state.JoinToken())
}

// obtain tries movedTo, if it is set, after the addresses that the host knows. The CA that it trusts stays the same.
func (l *Link) obtain(ctx context.Context, bootstrap bool, movedTo string) (*Credential, error) {
	token, err := os.ReadFile(l.state.JoinToken())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	key, err := openKey(l.opts.TPM, l.state.KeyFile())
	if err != nil {
		return nil, err
	}
	defer key.close()

	previous := l.Credential()
	request := enroll.GrantRequest{JoinToken: string(token), Bootstrap: bootstrap, Hardware: l.opts.Hardware}
	var grant enroll.Grant
	candidates := controllers(l.opts.Controller, previous)
	if movedTo != "" && !slices.ContainsFunc(candidates, func(c Controller) bool { return c.URL == movedTo }) {
		moved := candidates[0]
		moved.URL = movedTo
		candidates = append(candidates, moved)
	}
	for _, controller := range candidates {
		if grant, err = controller.exchange(ctx, l.opts.Name, key, request); !wrongAddress(err) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if previous == nil {
		return newCredential(grant, key, l.opts.BootID, time.Now()), nil
	}
	grant.ClientCA = cmp.Or(grant.ClientCA, previous.Grant.ClientCA)
	// The version that the host runs may name a Secret that the desired one no longer does.
	if held := maps.Clone(previous.Grant.ModuleLogins); held != nil {
		maps.Copy(held, grant.ModuleLogins)
		grant.ModuleLogins = held
	}
	if grant.LoginsRevision == "" {
		grant.PullCredentials, grant.LoginsRevision = previous.Grant.PullCredentials, previous.Grant.LoginsRevision
	}
	if previous.Grant.APIServer != grant.APIServer && !l.api.answers(ctx, grant) {
		// A mistyped address must not cut a whole fleet off.
		kept := grant
		if kept.APIServer = previous.Grant.APIServer; l.api.answers(ctx, kept) {
			slog.Warn("keeping the API server's old address, because the new one does not answer", "new", grant.APIServer.URL)
			grant = kept
		}
	}
	next := newCredential(grant, key, l.opts.BootID, time.Now())
	next.Admitted = previous.Admitted
	return next, nil
}

// wrongAddress reports whether a failure may be no answer of the controller's, so that another address is worth trying.
func wrongAddress(err error) bool {
	refusal, refused := errors.AsType[*enroll.Refusal](err)
	return errors.Is(err, ErrControllerUnreachable) || errors.Is(err, ErrControllerUntrusted) ||
		(refused && refusal.Reason == enroll.ReasonBadRequest)
}

// controllers lists where to enrol: where the last grant said, then where the configuration says.
func controllers(configured Controller, previous *Credential) []Controller {
	if previous == nil {
		return []Controller{configured}
	}
	granted := Controller{URL: previous.Grant.Controller.URL, CA: previous.Grant.Controller.CA, Proxy: configured.Proxy}
	if granted.URL == configured.URL {
		return []Controller{granted}
	}
	return []Controller{granted, {URL: configured.URL, CA: granted.CA, Proxy: configured.Proxy}}
}

// reject notes that the cluster has turned a token down, unless that token was replaced in the meantime.
func (l *Link) reject(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.credential != nil && l.credential.Grant.Token == token && !l.rejected {
		l.rejected = true
		l.wake.send()
	}
}

// Run renews the credential, watches the Machine, and delivers reports and heartbeats, until ctx ends.
func (l *Link) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { l.deliverReports(ctx) })
	tasks.Go(func() { l.beat(ctx) })

	var watched *Credential
	stopWatch := func() {}
	defer func() { stopWatch() }()
	// retry stays as it is when the loop is woken, or frequent news would put a renewal off for ever.
	var retry <-chan time.Time
	for backoff := renewalBackoff(); ; {
		l.mu.Lock()
		credential, rejected, outdated := l.credential, l.rejected, l.outdated()
		l.mu.Unlock()
		if credential != watched {
			// A fresh watch does not sit out the back-off that the old token has earned.
			stopWatch()
			if watched != nil && time.Since(watched.Received) > time.Minute {
				// A token that is rejected as soon as it is issued does not count as success.
				backoff = renewalBackoff()
			}
			watched, stopWatch, retry = credential, l.watch(ctx, credential), nil
		}

		// The wait is short because the clock may be set, or the host suspended, in the middle of it.
		pause := 10 * time.Minute
		switch {
		case credential == nil:
		case !rejected && !outdated && !credential.due(l.opts.BootID, time.Now()):
			pause, retry = min(pause, time.Until(credential.RenewAt)), nil
		case retry == nil:
			retry = time.After(backoff.Step())
		}
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-time.After(pause):
		case <-retry:
			retry = nil
			if wait := Appointment(l.renew(ctx, credential, rejected)); wait > 0 {
				retry = time.After(wait)
			}
		}
	}
}

// renewalBackoff starts at a random point, so that a fleet that is turned away together does not return together.
func renewalBackoff() wait.Backoff {
	return wait.Backoff{Duration: time.Second + rand.N(time.Second), Factor: 2, Jitter: 0.5, Steps: 1 << 30, Cap: time.Minute}
}

func (l *Link) renew(ctx context.Context, old *Credential, rejected bool) error {
	l.enrolling.Lock()
	defer l.enrolling.Unlock()
	if l.Credential() != old {
		return nil
	}
	before, _ := l.Trouble()
	err := l.enrol(ctx, rejected)
	switch {
	case err == nil:
		slog.Info("renewed the credential", "next", l.Credential().RenewAt.Format(time.RFC3339))
	case ctx.Err() == nil && fmt.Sprint(before) != err.Error():
		l.opts.Changed()
	}
	return err
}

// Appointment is how long a busy controller has asked the host to wait, and 0 after any other answer.
func Appointment(err error) time.Duration {
	const longest = 900
	if no, refused := errors.AsType[*enroll.Refusal](err); refused {
		return time.Duration(min(max(no.RetryAfterSeconds, 0), longest)) * time.Second
	}
	return 0
}

// signal wakes one goroutine, however often it is sent.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
