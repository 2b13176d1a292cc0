package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	// bastionLogins stays well below the 10 unfinished logins past which sshd by default drops connections.
	bastionLogins = 4
	// linger is how long a bastion's connection, or the failure to get one, is kept for the next host. Without it a
	// wrong key would be tried once for each host, which gets the caller banned.
	linger = 3 * time.Second
)

// BastionError is a failure to log in to the bastion, as opposed to the host behind it.
type BastionError struct{ error }

func (e BastionError) Error() string { return "the bastion: " + e.error.Error() }
func (e BastionError) Unwrap() error { return e.error }

// HostKeys are the fingerprints of the servers that accepted a login.
type HostKeys struct{ Host, Bastion string }

// Dialer connects to hosts. Those behind the same login on a bastion share one connection to it.
type Dialer struct {
	timeout time.Duration

	mu    sync.Mutex
	jumps map[jumpID]*jump
	turns map[string]chan struct{}
}

type jumpID struct{ address, user, key, expect string }

// jump is a shared connection to a bastion. conn and err are set once ready is closed.
type jump struct {
	ready chan struct{}
	conn  *Conn
	err   error
	users int
}

// NewDialer returns a Dialer whose servers have this long for a login, and for an answer to each keep-alive.
func NewDialer(timeout time.Duration) *Dialer {
	return &Dialer{timeout: timeout, jumps: map[jumpID]*jump{}, turns: map[string]chan struct{}{}}
}

// Dial logs in to a host, through a bastion unless that is nil. The bastion's key is returned even if the host fails.
func (d *Dialer) Dial(ctx context.Context, host Login, bastion *Login) (*Conn, HostKeys, error) {
	var keys HostKeys
	dial, release := new(net.Dialer).DialContext, func() {}
	if bastion != nil {
		j := d.acquire(ctx, *bastion)
		// Each user holds on a little longer than it needs to.
		release = func() { time.AfterFunc(linger, func() { d.release(j) }) }
		select {
		case <-ctx.Done():
			release()
			return nil, keys, context.Cause(ctx)
		case <-j.ready:
		}
		if j.err != nil {
			release()
			return nil, keys, BastionError{j.err}
		}
		dial, keys.Bastion = j.conn.tunnel, j.conn.hostKey
	}
	conn, err := host.open(ctx, dial, d.timeout)
	if err != nil {
		release()
		return nil, keys, err
	}
	context.AfterFunc(conn.life, release)
	keys.Host = conn.hostKey
	return conn, keys, nil
}

func (d *Dialer) acquire(ctx context.Context, l Login) *jump {
	id := jumpID{l.Address, l.User, l.Key.name, l.Expect}
	d.mu.Lock()
	defer d.mu.Unlock()
	if j := d.jumps[id]; j != nil {
		j.users++
		return j
	}
	if d.turns[l.Address] == nil {
		d.turns[l.Address] = make(chan struct{}, bastionLogins)
	}
	j, turn := &jump{ready: make(chan struct{}), users: 1}, d.turns[l.Address]
	d.jumps[id] = j
	go func() {
		turn <- struct{}{}
		// Others wait for this login too, so it outlives the host that asked first.
		j.conn, j.err = l.open(context.WithoutCancel(ctx), new(net.Dialer).DialContext, d.timeout)
		<-turn
		close(j.ready)
		if j.err != nil {
			time.Sleep(linger)
		} else {
			<-j.conn.life.Done()
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.forget(j)
	}()
	return j
}

func (d *Dialer) release(j *jump) {
	<-j.ready
	d.mu.Lock()
	defer d.mu.Unlock()
	if j.users--; j.users == 0 && j.conn != nil {
		d.forget(j)
		j.conn.Close()
	}
}

func (d *Dialer) forget(j *jump) {
	for id, known := range d.jumps {
		if known == j {
			delete(d.jumps, id)
		}
	}
}

// tunnel has a bastion connect to an address. The pipe in between makes Close end a read at once, whereas closing a
// channel only asks the bastion to.
func (c *Conn) tunnel(ctx context.Context, network, address string) (net.Conn, error) {
	far, err := c.client.DialContext(ctx, network, address)
	if refusal, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
		if refusal.Reason == ssh.Prohibited {
			return nil, errors.New("the bastion does not forward to it; see AllowTcpForwarding and PermitOpen in its sshd_config, and the key's options")
		}
		return nil, fmt.Errorf("the bastion says %.200q", refusal.Message)
	}
	if err != nil {
		return nil, fmt.Errorf("lost the bastion: %w", plain(ctx, err))
	}
	near, middle := net.Pipe()
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // Either end learns of a failure by the close.
		to.Close()
	}
	go relay(far, middle)
	go relay(middle, far)
	return near, nil
}
