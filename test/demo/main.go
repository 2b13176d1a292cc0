// Demo joins a test host to a real cluster, upgrades it, rolls a bad version back, and leaves both running.
//
//	demo up      as root; replaces a demo that is already up
//	demo down    removes everything
package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/test/lab/rig"
)

// folder is .demo in the source tree.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

const (
	// The keeper runs for as long as wantedFile exists, so the user needs no root to end it.
	wantedFile = "wanted"
	// The keeper holds lockFile from before its start until it has cleaned up.
	lockFile = "lock"
	// The keeper makes readyFile when the tour has succeeded.
	readyFile = "ready"
)

func main() {
	if err := dispatch(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func dispatch(args []string) error {
	root, err := rig.ModuleRoot()
	if err != nil {
		return err
	}
	f := folder(filepath.Join(root, ".demo"))
	commands := map[string]func() error{"up": f.up, "down": f.down, "keep": f.keep}
	if len(args) != 1 || commands[args[0]] == nil {
		return errors.New("usage: demo up | down")
	}
	return commands[args[0]]()
}

// up starts the keeper, which owns the cluster from then on, and relays what it says until the tour is over.
func (f folder) up() error {
	if os.Geteuid() != 0 {
		return errors.New("it takes root; run `sudo make demo`")
	}
	if err := f.down(); err != nil {
		return err
	}
	lock, err := parts.Lock(f.path(lockFile))
	if err != nil {
		return err
	}
	story, err := f.startKeeper(lock)
	if err := errors.Join(err, lock.Close()); err != nil {
		return err
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		<-interrupted
		os.Remove(f.path(wantedFile))
	}()
	if _, err := io.Copy(os.Stdout, story); err != nil {
		return errors.Join(err, f.down())
	}
	if _, err := os.Stat(f.path(readyFile)); err != nil {
		crash, _ := os.ReadFile(f.path("log"))
		os.Stderr.Write(crash)
		return errors.Join(errors.New("it did not finish, and has been taken down"), f.down())
	}
	return nil
}

func (f folder) startKeeper(lock *os.File) (story io.Reader, err error) {
	if err := os.WriteFile(f.path(wantedFile), nil, 0o644); err != nil {
		return nil, err
	}
	log, err := os.Create(f.path("log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	story, telling, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer telling.Close()
	keeper := exec.Command("/proc/self/exe", "keep")
	keeper.Args[0], keeper.Dir = "berth-demo", filepath.Dir(string(f))
	keeper.Stdout, keeper.Stderr, keeper.ExtraFiles = log, log, []*os.File{telling, lock}
	keeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return story, keeper.Start()
}

func (f folder) down() error {
	if err := os.Remove(f.path(wantedFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; run `sudo make demo-down`", err)
	}
	if _, err := os.Stat(f.path(lockFile)); err == nil {
		lock, err := parts.Lock(f.path(lockFile))
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	// A keeper that was killed could not clean up after itself.
	return errors.Join(rig.Sweep(), os.RemoveAll(string(f)))
}
