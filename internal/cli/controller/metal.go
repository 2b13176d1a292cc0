package controller

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/metal"
	"github.com/berth-project/berth/internal/netboot"
	"github.com/berth-project/berth/internal/version"
)

func metalCommand() *cobra.Command {
	var cfg metal.Config
	var address, dhcp, cacheSize string
	kubeconfig := clientcmd.NewDefaultClientConfigLoadingRules()
	cmd := &cobra.Command{
		Use:   "metal",
		Short: "Power and install the bare-metal hosts of one site, by Redfish and network boot",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := completeMetal(&cfg, address, dhcp, cacheSize); err != nil {
				return err
			}
			cluster, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(kubeconfig, nil).ClientConfig()
			if err != nil {
				return fmt.Errorf("%w; pass --kubeconfig the file from `kubectl berth install --metal-kubeconfig`", err)
			}
			ctrl.Log.Info("starting berth-controller metal", "version", version.Version, "site", cfg.Site, "apiServer", cluster.Host)
			return metal.Run(cmd.Context(), cluster, cfg)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&kubeconfig.ExplicitPath, "kubeconfig", "", "kubeconfig `file` (default: as kubectl, then the pod's own account)")
	flags.StringVar(&cfg.Site, "site", "", "serve the Machines with this site `label` (default: those without one)")
	flags.StringVar(&address, "address", "", "IPv4 `address` at which hosts and BMCs reach this machine (default: its own on the route to each host)")
	flags.StringVar(&dhcp, "dhcp", "full", "`mode`: full gives addresses, proxy adds to another server's offers, and off serves neither DHCP nor TFTP")
	flags.StringArrayVar(&cfg.Netboot.Interfaces, "interface", nil, "answer DHCP only on this `link`; may be repeated (default: all)")
	flags.IntVar(&cfg.Netboot.TFTPBlockSize, "tftp-block-size", netboot.DefaultTFTPBlockSize, "most `bytes` in a TFTP block, for a path with a small MTU")
	flags.StringVar(&cfg.Netboot.HTTPListen, "http-listen", ":8880", "`address` from which firmware and BMCs fetch the installer")
	flags.StringVar(&cfg.InstallerListen, "installer-listen", ":8843", "`address` from which installers fetch the disk image, over TLS")
	flags.StringVar(&cfg.CacheDir, "cache-dir", "", "`folder` for images (default: one for the site in the user's cache folder)")
	flags.StringVar(&cacheSize, "cache-size", "50Gi", "most `bytes` in that folder")
	flags.StringVar(&cfg.Health, "health-listen", "", "`address` of /healthz and /readyz, or the absolute path of a Unix socket (default: none)")
	flags.StringVar(&cfg.Metrics, "metrics-listen", "", "`address` of /metrics (default: none)")
	flags.DurationVar(&cfg.LeaseDuration, "lease-duration", 15*time.Second, "how long a successor waits for a leader that has fallen silent")
	return cmd
}

// completeMetal names every flag that is wrong.
func completeMetal(cfg *metal.Config, address, dhcp, cacheSize string) error {
	var wrong []error
	if problems := validation.IsValidLabelValue(cfg.Site); len(problems) > 0 {
		wrong = append(wrong, errors.New("--site: "+problems[0]))
	}
	if address != "" {
		cfg.Netboot.Address, _ = netip.ParseAddr(address)
		if a := cfg.Netboot.Address; !a.Is4() || a.IsUnspecified() {
			wrong = append(wrong, errors.New("--address must be an IPv4 address, such as 192.0.2.10"))
		}
	}
	if cfg.Netboot.DHCP = netboot.Mode(strings.ToLower(dhcp)); !slices.Contains([]netboot.Mode{netboot.Full, netboot.Proxy, netboot.Off}, cfg.Netboot.DHCP) {
		wrong = append(wrong, errors.New("--dhcp must be full, proxy or off"))
	}
	size, err := resource.ParseQuantity(cacheSize)
	if cfg.CacheSize = size.Value(); err != nil || cfg.CacheSize <= 0 {
		wrong = append(wrong, errors.New("--cache-size must be a size, such as 50Gi"))
	}
	if cfg.LeaseDuration < time.Second {
		wrong = append(wrong, errors.New("--lease-duration must be at least 1s"))
	}
	if cfg.CacheDir == "" {
		dir, err := os.UserCacheDir()
		if cfg.CacheDir = filepath.Join(dir, clusterconfig.MetalName(cfg.Site)); err != nil {
			wrong = append(wrong, fmt.Errorf("--cache-dir is needed: %w", err))
		}
	}
	return errors.Join(wrong...)
}
