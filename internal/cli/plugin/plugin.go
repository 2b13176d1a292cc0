// Package plugin is the command line of `kubectl berth`. It runs on the operator's computer, so it must build for
// Linux, macOS and Windows.
package plugin

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/internal/cli/versioncmd"
	"github.com/berth-project/berth/internal/version"
)

// CompleterName is the name under which the plugin completes command lines for kubectl.
const CompleterName = "kubectl_complete-berth"

// Command returns the root command. It leaves printing an error to its caller.
func Command() *cobra.Command {
	root := group(&cobra.Command{
		Use:           "kubectl-berth",
		Short:         "Turn Linux hosts into workers of this cluster",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl berth"},
		Version:       version.Get().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	})
	root.CompletionOptions.DisableDefaultCmd = true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee `%s --help`", err, cmd.CommandPath())
	})
	kube := genericclioptions.NewConfigFlags(true)
	kube.AddFlags(root.PersistentFlags())
	root.AddCommand(
		installCommand(kube), manifestsCommand(), uninstallCommand(kube), tokenCommand(kube), versioncmd.Command(),
		nodeRebootCommand(kube), hostRebootCommand(kube), agentUpgradeCommand(kube), resetCommand(kube), removeCommand(kube),
		userDataCommand(kube), sshInstallCommand(kube), imagesCommand(kube), rolloutCommand(kube), nodeRepaveCommand(kube),
		powerOnCommand(kube), powerOffCommand(kube), replaceCommand(kube), bmcCommand(kube),
		approveCommand(kube), exportCommand(kube), forgetKeyCommand(kube), tpmCommand(kube), caCommand(kube), siteCommand(kube),
		statusCommand(kube), supportBundleCommand(kube),
	)
	return root
}

// group makes a command that only holds others fail on a mistyped one, which cobra would answer with help and success.
func group(cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ArbitraryArgs
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unknown command %q\nSee `%s --help`", args[0], cmd.CommandPath())
		}
		return cmd.Help()
	}
	return cmd
}

// say tells the person what is going on. It writes to standard error, which keeps standard output fit for pipes.
func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintf(cmd.ErrOrStderr(), format+"\n", args...)
}

// mistakes gathers all that is wrong with a command line, so that one run shows it all.
type mistakes []string

func (ms *mistakes) check(flag string, err error) {
	if err != nil {
		*ms = append(*ms, "--"+flag+": "+err.Error())
	}
}

func (ms mistakes) err() error {
	if len(ms) == 0 {
		return nil
	}
	return errors.New("nothing was done; correct these flags:\n  " + strings.Join(ms, "\n  "))
}
