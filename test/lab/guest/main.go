// Guest runs commands in the lab's virtual machines, much faster than ssh does under emulation. It asks for no
// password, so it belongs only on the lab's closed network.
//
//	guest serve ADDRESS
//	guest run ADDRESS COMMAND…
//	guest await PATTERN…
package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

type request struct {
	Args  []string
	Stdin []byte
}

type reply struct {
	Stdout, Stderr []byte
	Done           bool
	Code           int
}

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "serve":
		log.Fatal(serve(args[1]))
	case len(args) > 2 && args[0] == "run":
		code, err := run(args[1], args[2:])
		if err != nil {
			fmt.Fprintln(os.Stderr, "the host is down:", err)
			code = 255
		}
		os.Exit(code)
	case len(args) > 1 && args[0] == "await":
		await(args[1:])
	default:
		log.Fatal("usage: guest serve ADDRESS | guest run ADDRESS COMMAND… | guest await PATTERN…")
	}
}

// await returns as soon as every pattern matches a path.
func await(patterns []string) {
	fmt.Println("waiting for", patterns)
	for slices.ContainsFunc(patterns, func(pattern string) bool {
		found, _ := filepath.Glob(pattern)
		return len(found) == 0
	}) {
		time.Sleep(10 * time.Millisecond)
	}
}

func run(address string, args []string) (code int, err error) {
	stdin, err := io.ReadAll(os.Stdin)
	if err != nil {
		return 0, err
	}
	// Keep-alives notice a machine that has lost its power.
	dialer := net.Dialer{Timeout: 15 * time.Second, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 3 * time.Second, Interval: 3 * time.Second}}
	conn, err := dialer.Dial("tcp", address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := gob.NewEncoder(conn).Encode(request{Args: args, Stdin: stdin}); err != nil {
		return 0, err
	}
	for replies := gob.NewDecoder(conn); ; {
		var r reply
		if err := replies.Decode(&r); err != nil || r.Done {
			return r.Code, err
		}
		os.Stdout.Write(r.Stdout)
		os.Stderr.Write(r.Stderr)
	}
}

func serve(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			if err := answer(conn); err != nil {
				log.Print(err)
			}
		}()
	}
}

// answer runs one command, and kills it with its children if the caller hangs up.
func answer(conn net.Conn) error {
	var req request
	if err := gob.NewDecoder(conn).Decode(&req); err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(context.Background())
	go func() {
		defer hangUp()
		_, _ = conn.Read(make([]byte, 1)) // The caller has no more to say.
	}()

	replies := gob.NewEncoder(conn)
	cmd := exec.CommandContext(ctx, "env", req.Args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(req.Stdin), stream{replies, false}, stream{replies, true}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return err
	}
	return replies.Encode(reply{Done: true, Code: cmd.ProcessState.ExitCode()})
}

type stream struct {
	// An Encoder may be shared by goroutines.
	replies *gob.Encoder
	stderr  bool
}

func (s stream) Write(p []byte) (int, error) {
	if s.stderr {
		return len(p), s.replies.Encode(reply{Stderr: p})
	}
	return len(p), s.replies.Encode(reply{Stdout: p})
}
