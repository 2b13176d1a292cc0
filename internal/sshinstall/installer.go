// Package sshinstall joins the hosts of Machines by logging in to them as spec.ssh says: once, or for as long as new
// Machines appear. It owns status.ssh and the condition SSHReachable, and keeps no other state.
package sshinstall

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/sshinstall/remote"
	"github.com/berth-project/berth/internal/userdata"
)

// Options say which hosts to install, and how.
type Options struct {
	// Names are the Machines to install. Without any, it is all that have spec.ssh and match Selector.
	Names    []string
	Selector string
	// Reinstall includes named Machines that have joined.
	Reinstall bool

	// Plan returns what a host is to be given, but for its name and token. It is asked at each attempt, so that a watch
	// follows the cluster's settings.
	Plan func(context.Context, *v1alpha3.Machine) (userdata.Install, error)
	// UseAgent prefers the caller's ssh-agent to any Secret.
	UseAgent bool
	// Parallel is how many hosts are logged in to at once.
	Parallel       int
	ConnectTimeout time.Duration
	// Kubectl spells a kubectl command for the caller's cluster.
	Kubectl func(args ...string) string
	// Warn hears of trouble that fails no host.
	Warn func(error)
}

// Installer installs hosts, by one call of Run or Watch.
type Installer struct {
	Options
	secrets  corev1client.SecretsGetter
	machines dynamic.ResourceInterface
	view     *view
	dialer   *remote.Dialer
}

// New returns an Installer that acts with these credentials.
func New(cluster *rest.Config, o Options) (*Installer, error) {
	core, err := corev1client.NewForConfig(cluster)
	if err != nil {
		return nil, err
	}
	requests, err := dynamic.NewForConfig(cluster)
	if err != nil {
		return nil, err
	}
	unhurried := rest.CopyConfig(cluster)
	unhurried.Timeout = 0
	watches, err := dynamic.NewForConfig(unhurried)
	if err != nil {
		return nil, err
	}
	machines := v1alpha3.GroupVersion.WithResource("machines")
	return &Installer{
		Options: o, secrets: core, machines: requests.Resource(machines),
		view: newView(requests.Resource(machines), watches.Resource(machines), o), dialer: remote.NewDialer(o.ConnectTimeout),
	}, nil
}

// passedOver is why a Machine needs no install.
type passedOver string

func (p passedOver) Error() string { return string(p) }

const (
	noSSH        passedOver = "it has no spec.ssh"
	beingDeleted passedOver = "it is being deleted"
	joined       passedOver = "it has joined already"
	wasReset     passedOver = "its host was reset; name the Machine to install it again"
)

// mayHaveHost is also true for a Machine that has lost its pin, whose host still runs.
func mayHaveHost(m *v1alpha3.Machine) bool {
	reported := meta.FindStatusCondition(m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped) != nil
	return !m.WasReset() && (reported || m.Status.Identity != nil)
}

// due returns nil for a Machine that is to be installed. Only by naming it can an operator undo a reset.
func (o Options) due(m *v1alpha3.Machine) error {
	switch {
	case m.DeletionTimestamp != nil:
		return beingDeleted
	case mayHaveHost(m) && !o.Reinstall:
		return joined
	case m.Spec.SSH == nil:
		return noSSH
	case m.WasReset() && len(o.Names) == 0:
		return wasReset
	}
	return nil
}

// install returns once the host has enrolled. It starts over if the Machine changes under an attempt that fails.
func (in *Installer) install(ctx context.Context, m *v1alpha3.Machine, progress func(string)) (err error) {
	for range 3 {
		if err = in.attempt(ctx, m, progress); !errors.Is(err, errOvertaken) {
			break
		}
	}
	return err
}

func (in *Installer) attempt(ctx context.Context, known *v1alpha3.Machine, progress func(string)) error {
	m, err := in.reread(ctx, known)
	if err != nil {
		return err
	}
	if err := in.due(m); err != nil {
		return err
	}
	progress("logging in")
	conn, keys, err := in.logIn(ctx, m)
	if err != nil {
		return in.conclude(ctx, m, keys, err)
	}
	defer conn.Close()
	// Nothing secret goes to the host until its key is on record, on a Machine that still wants a host.
	if err := in.record(ctx, m, keys, outcome{reasonLoggedIn, "logged in as " + m.Spec.SSH.Username}); err != nil {
		return err
	}
	return in.conclude(ctx, m, keys, in.join(ctx, conn, m, progress))
}

// conclude records how an attempt ended, and returns its error.
func (in *Installer) conclude(ctx context.Context, m *v1alpha3.Machine, keys remote.HostKeys, err error) error {
	if err == nil {
		// The host has joined whether or not this gets written.
		_ = in.record(ctx, m, keys, outcome{reasonInstalled, "installed the agent as " + m.Spec.SSH.Username})
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if errors.Is(err, errGone) {
		return err
	}
	failure := in.explain(m, err)
	if err := in.record(ctx, m, keys, failure); errors.Is(err, errOvertaken) || errors.Is(err, errGone) {
		return err
	} else if err != nil {
		failure.message += " (" + err.Error() + ")"
	}
	return failure
}
