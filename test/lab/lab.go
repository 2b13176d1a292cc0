// Package lab gives tests real control planes and hosts that run the built programs. It fails the test when one cannot
// be had, prints the logs of a test that failed, and cleans up. docs/contributing.md shows how to use it.
package lab

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/berth-project/berth/test/lab/rig"
)

// Patience is how long Await waits. It only decides how soon a broken test fails.
var Patience = 2 * time.Minute

type (
	// Result is how a command ended.
	Result = rig.Result
	// Token is a join token, with all that a host needs to use it.
	Token = rig.Token
	// Controller is one replica of berth-controller.
	Controller = rig.Controller
	// Process is a command in the background.
	Process = rig.Process
)

var (
	run *rig.Run
	// searchAtEnd holds each shared *rig.ControlPlane, which is searched for secrets once all tests have run.
	searchAtEnd sync.Map
)

// Main is the whole TestMain of a package that uses the lab.
func Main(m *testing.M) {
	var err error
	if run, err = rig.NewRun(); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
	exit := func(code int) {
		if err := run.Close(); err != nil {
			fmt.Fprintln(os.Stderr, "lab: clean up:", err)
			code = max(code, 1)
		}
		os.Exit(code)
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		<-interrupted
		exit(130)
	}()
	code := m.Run()
	for plane := range searchAtEnd.Range {
		if err := plane.(*rig.ControlPlane).FindSecrets(); err != nil {
			fmt.Fprintln(os.Stderr, "lab:", err)
			code = 1
		}
	}
	exit(code)
}

func current(t testing.TB) *rig.Run {
	t.Helper()
	if run == nil {
		must(t, errors.New("this package needs `func TestMain(m *testing.M) { lab.Main(m) }`"))
	}
	return run
}

// Await polls until check returns nil, or fails the test with its last error.
func Await(t testing.TB, what string, check func() error) {
	t.Helper()
	if err := rig.Poll(Patience, check); err != nil {
		t.Fatalf("waited %s for %s: %v", Patience, what, err)
	}
}

// Program returns the path of the built berth, berth-controller or kubectl-berth.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := current(t).Program(name)
	must(t, err)
	return path
}

// Start runs a program on this machine, until the test ends at the latest.
func Start(t testing.TB, args ...string) *Process {
	t.Helper()
	p, err := current(t).Start(exec.Command(args[0], args[1:]...))
	must(t, err)
	t.Cleanup(p.Kill)
	return p
}

// Promtool runs that program, with a text as its standard input.
func Promtool(t testing.TB, stdin string, args ...string) Result {
	t.Helper()
	program, err := rig.Promtool(t.Context())
	must(t, err)
	cmd := exec.Command(program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	return current(t).Do(cmd)
}

// Unpack returns the files of a support bundle, by their names within its folder.
func Unpack(t testing.TB, archive string) map[string]string {
	t.Helper()
	unzipped, err := gzip.NewReader(strings.NewReader(archive))
	must(t, err)
	files := map[string]string{}
	for r := tar.NewReader(unzipped); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		text, err := io.ReadAll(r)
		must(t, err)
		_, name, _ := strings.Cut(header.Name, "/")
		files[name] = string(text)
	}
}

// FreeAddress returns an address on loopback that stays free until a server is started on it.
func FreeAddress(t testing.TB) string {
	t.Helper()
	address, err := rig.FreeAddress()
	must(t, err)
	return address
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("lab: %v", err)
	}
}

// atEnd runs a clean-up when the test ends, and fails the test if it fails.
func atEnd(t testing.TB, cleanUp func() error) {
	t.Cleanup(func() {
		if err := cleanUp(); err != nil {
			t.Errorf("lab: clean up: %v", err)
		}
	})
}

func show(t testing.TB, title, log string) { rig.WriteLog(t.Output(), title, log) }
