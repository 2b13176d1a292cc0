package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"text/template"
	"time"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/test/lab/rig"
)

// The keeper inherits these from up.
const (
	storyFD = 3
	lockFD  = 4
)

var (
	//go:embed files
	files     embed.FS
	templates = template.Must(template.New("").Funcs(template.FuncMap{"shell": shellLine}).ParseFS(files, "files/*"))
)

// keep gives the tour, and then keeps the cluster up until it is no longer wanted.
func (f folder) keep() (err error) {
	syscall.CloseOnExec(storyFD)
	syscall.CloseOnExec(lockFD)
	story := os.NewFile(storyFD, "story")
	run, err := rig.NewRun()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, run.Close()) }()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	t := &tour{folder: f, run: run, out: story}
	toured := make(chan error, 1)
	go func() { toured <- t.give(ctx) }()

	ready := false
	for tick := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-toured:
			if err != nil {
				return err
			}
			if err := errors.Join(os.WriteFile(f.path(readyFile), nil, 0o644), f.handOver(), story.Close()); err != nil {
				return err
			}
			ready = true
		case <-tick:
			if _, err := os.Stat(f.path(wantedFile)); err != nil {
				return nil
			}
			if ready {
				// The way in changes when the host reboots. While it is down, there is none to write.
				_ = f.writeHostScript(t.host)
			}
		}
	}
}

// writeTools copies what the user needs out of folders that only root can read.
func (f folder) writeTools(run *rig.Run, c *rig.Cluster) error {
	plugin, err := run.Program("kubectl-berth")
	if err != nil {
		return err
	}
	kubeconfig, err := os.ReadFile(c.Kubeconfig)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(f.path("kubeconfig"), kubeconfig, 0o600),
		rig.CopyProgram(plugin, f.path("bin/kubectl-berth")),
		rig.CopyProgram(c.KubectlPath, f.path("libexec/kubectl")),
		f.writeScript("kubectl", []string{string(f)}),
	)
}

func (f folder) writeHostScript(h *rig.Host) error {
	enter, err := h.Command()
	if err != nil {
		return err
	}
	return f.writeScript("host", enter.Args)
}

func (f folder) writeScript(name string, words []string) error {
	var script strings.Builder
	if err := templates.ExecuteTemplate(&script, name+".sh", words); err != nil {
		return err
	}
	return durable.WriteFile(f.path("bin/"+name), []byte(script.String()), 0o755)
}

// handOver gives the folder to the user who called sudo.
func (f folder) handOver() error {
	uid, uidErr := strconv.Atoi(os.Getenv("SUDO_UID"))
	gid, gidErr := strconv.Atoi(os.Getenv("SUDO_GID"))
	if uidErr != nil || gidErr != nil {
		return nil
	}
	return filepath.WalkDir(string(f), func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return fmt.Errorf("hand over %s: %w", f, err)
		}
		return os.Lchown(path, uid, gid)
	})
}

// shellLine writes words so that a shell reads them back unchanged.
func shellLine(words []string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=+:,./@"
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.Trim(word, plain) != "" {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
