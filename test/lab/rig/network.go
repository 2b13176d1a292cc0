package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	loopback        = "127.0.0.1"
	threadNamespace = "/proc/thread-self/ns/net"
)

// namespace is a network namespace with no name, which ends with its last user. Nil stands for this machine's own.
type namespace struct{ file *os.File }

func newNamespace() (*namespace, error) {
	n := &namespace{}
	err := visiting(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace, which takes root: %w", err)
		}
		n.file, err = os.Open(threadNamespace)
		return err
	})
	return n, err
}

// visiting runs do, which may move its thread to another network namespace, and brings the thread back. Ending the
// thread instead would kill any child that it had once started.
func visiting(do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil && os.Geteuid() == 0 {
			panic(fmt.Sprintf("a thread is stuck in a lab network: %v", err))
		}
	}()
	return do()
}

// enter runs do in the namespace. Sockets that it opens stay there.
func (n *namespace) enter(do func() error) error {
	if n == nil {
		return do()
	}
	return visiting(func() error {
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return do()
	})
}

func (n *namespace) close() {
	if n != nil {
		n.file.Close()
	}
}

func (n *namespace) command(program string, args ...string) *exec.Cmd {
	if n == nil {
		return exec.Command(program, args...)
	}
	enter := fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), n.file.Fd())
	return exec.Command("nsenter", append([]string{enter, program}, args...)...)
}

// startIn starts a server in a namespace.
func (r *Run) startIn(n *namespace, program string, args ...string) (*Process, error) {
	p, err := r.Start(n.command(program, args...))
	if err != nil {
		return nil, err
	}
	p.name = filepath.Base(program)
	return p, nil
}

// dial takes only literal addresses, for which the dialer stays on the calling thread.
func (n *namespace) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if host, _, _ := net.SplitHostPort(address); net.ParseIP(host) == nil {
		return nil, fmt.Errorf("%s is not an IP address and port", address)
	}
	err = n.enter(func() (err error) {
		conn, err = (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

func (n *namespace) transport() *http.Transport {
	return &http.Transport{DialContext: n.dial, DisableKeepAlives: true}
}

func (n *namespace) answers(url string) func() error {
	return answers(n.transport(), url)
}

// answers makes a check that passes once a URL returns 200.
func answers(transport http.RoundTripper, url string) func() error {
	client := &http.Client{Transport: transport, Timeout: 5 * time.Second}
	return func() error {
		resp, err := client.Get(url)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			body, _ := io.ReadAll(io.LimitReader(resp.Body, 1000))
			return fmt.Errorf("GET %s: %s: %s", url, resp.Status, body)
		}
		return nil
	}
}

// forward joins each connection to a port of this machine's loopback with the same port in the namespace.
func (n *namespace) forward(port string) (io.Closer, error) {
	address := net.JoinHostPort(loopback, port)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			outer, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer outer.Close()
				inner, err := n.dial(context.Background(), "tcp", address)
				if err != nil {
					return
				}
				go func() {
					defer inner.Close()
					_, _ = io.Copy(inner, outer) // Either end learns of a failure by the close.
				}()
				_, _ = io.Copy(outer, inner)
			}()
		}
	}()
	return listener, nil
}

// portClaims keeps each claim open for the life of the process.
var portClaims sync.Map

// freePort picks a loopback port that stays free until a server is started on it, and between that server's restarts:
// it lies below the range that the kernel hands out, and other runs see the claim on it.
func freePort() (string, error) {
	for range 1000 {
		port := strconv.Itoa(20000 + rand.IntN(10000))
		claim, err := net.Listen("unix", "@"+runPrefix+port)
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", net.JoinHostPort(loopback, port))
		if err != nil {
			claim.Close()
			continue
		}
		portClaims.Store(port, claim)
		return port, probe.Close()
	}
	return "", errors.New("no loopback port is free")
}

func freePorts(ports ...*string) (err error) {
	for _, port := range ports {
		if *port, err = freePort(); err != nil {
			return err
		}
	}
	return nil
}
