// Package host is the berth command.
package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/klog/v2"

	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/version"
)

// exitStatus ends the program without another word, because all has been said.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Main runs the command line, and returns the program's exit status.
func Main() int {
	// The machine's files must have the modes that they were given, whoever starts this.
	syscall.Umask(0o022)
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{ReplaceAttr: dropTime})))
	// client-go would log each failed retry. What matters of them is in the agent's status.
	klog.SetLogger(logr.Discard())

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	deferToNewerAgent(ctx)
	err := Command().ExecuteContext(ctx)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "berth:", err)
		return 1
	}
	return 0
}

// dropTime leaves the time to the journal.
func dropTime(groups []string, a slog.Attr) slog.Attr {
	if len(groups) == 0 && a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}

// Command returns the root command.
func Command() *cobra.Command {
	root := &cobra.Command{
		Use:           "berth",
		Short:         "Make this host a Kubernetes worker, without taking over its operating system",
		Version:       version.Get().String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(
		joinCommand(), resetCommand(), preflightCommand(), statusCommand(), logsCommand(), shellCommand(), supportBundleCommand(),
		configCommand(), tpmCommand(), imageCommand(), daemonCommand(), machineCommand(), packageCommand(), versionCommand(),
	)
	return root
}

func needRoot(*cobra.Command, []string) error {
	if os.Geteuid() != 0 {
		return errors.New("this needs root; run it with sudo")
	}
	return nil
}

// installedState finds the state folder even in a configuration with mistakes, which is when it is most needed.
func installedState() hostpath.State {
	cfg, _ := config.Installed.Load()
	return cfg.State()
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}
