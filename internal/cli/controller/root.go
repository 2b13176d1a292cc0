// Package controller is the command line of berth-controller.
package controller

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/berth-project/berth/internal/cli/versioncmd"
	manager "github.com/berth-project/berth/internal/controller"
	"github.com/berth-project/berth/internal/controller/enrolment"
	"github.com/berth-project/berth/internal/health"
	"github.com/berth-project/berth/internal/telemetry"
	"github.com/berth-project/berth/internal/version"
)

// Command returns the root command.
func Command() *cobra.Command {
	var listen manager.Listen
	var agents enrolment.Agents
	var collector string
	kubeconfig := clientcmd.NewDefaultClientConfigLoadingRules()
	cmd := &cobra.Command{
		Use:          "berth-controller",
		Short:        "Enrol hosts, approve their kubelets' certificates, report on Machines and see operations through",
		Version:      version.Get().String(),
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(kubeconfig, nil).ClientConfig()
			if err != nil {
				return fmt.Errorf("%w; pass --kubeconfig the file from `kubectl berth install --controller-kubeconfig`", err)
			}
			if agents.Dir, err = findAgentDir(agents.Dir); err != nil {
				return fmt.Errorf("--agent-dir: %w", err)
			}
			if collector != "" {
				stop, err := telemetry.Start(cmd.Context(), collector)
				if err != nil {
					return fmt.Errorf("--otlp-endpoint: %w", err)
				}
				defer stop() //nolint:errcheck // The exporter has logged it.
			}
			ctrl.Log.Info("starting berth-controller", "version", version.Version, "apiServer", cluster.Host)
			return manager.Run(cmd.Context(), cluster, listen, agents)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig.ExplicitPath, "kubeconfig", "", "kubeconfig `file` (default: as kubectl, then the pod's own account)")
	flags.StringVar(&listen.Enrolment.Address, "listen", ":8443", "`address` on which hosts enrol, over TLS")
	flags.BoolVar(&listen.Enrolment.Shared, "share-port", false, "let other replicas on this machine listen on that address too")
	flags.StringVar(&listen.Health, "health-listen", ":8081", "`address` of /healthz and /readyz, or the absolute path of a Unix socket")
	flags.StringVar(&listen.Metrics, "metrics-listen", "", "`address` of /metrics (default: none)")
	flags.StringVar(&collector, "otlp-endpoint", "", "`URL` of an OpenTelemetry collector that takes traces by HTTP (default: none)")
	flags.StringVar(&agents.Dir, "agent-dir", "", "`folder` with the agent that hosts install, as berth-linux-ARCH.tar.gz or berth (default: this program's)")
	flags.StringVar(&agents.Version, "agent-version", version.Version, "`version` of the agent in that folder")
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.AddCommand(metalCommand(), versioncmd.Command(), &cobra.Command{
		Use:    "probe SOCKET PATH",
		Short:  "Ask the replica whose --health-listen is this socket for /healthz or /readyz",
		Args:   cobra.ExactArgs(2),
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return health.Probe(cmd.Context(), args[0], args[1])
		},
	})
	return cmd
}

func findAgentDir(given string) (string, error) {
	if given == "" {
		self, err := os.Executable()
		return filepath.Dir(self), err
	}
	if _, err := os.ReadDir(given); err != nil {
		return "", err
	}
	return filepath.Abs(given)
}
