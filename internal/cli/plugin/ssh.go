package plugin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/sshinstall"
	"github.com/berth-project/berth/internal/userdata"
)

// maxParallel keeps within the 1,024 open files that a process commonly gets.
const maxParallel = 256

// sshInstall is the command line of ssh-install.
type sshInstall struct {
	cmd    *cobra.Command
	host   *hostFlags
	format *output.Format

	options            sshinstall.Options
	all, watch, noWait bool
	timeout            time.Duration
}

func sshInstallCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	s := &sshInstall{cmd: &cobra.Command{
		Use:   "ssh-install (MACHINE… | -l SELECTOR | --all | --watch)",
		Short: "Log in to Machines' hosts over SSH, and make them nodes",
		Long: `Log in to each Machine's host as its spec.ssh says, install the agent, and wait until the Node is Ready. The account
must be root, or have sudo without a password. The key comes from spec.ssh.privateKeyRef, or else from your ssh-agent.

The host key is pinned in status.ssh at the first login, and another is refused afterwards. Running this again is safe:
it passes over Machines that have joined, and over those whose host was reset unless you name them.`,
		Example: `  kubectl berth ssh-install rack-7 rack-8

  # A whole site, with the keys of your ssh-agent
  kubectl berth ssh-install -l unbounded-cloud.io/site=shop-12 --ssh-agent

  # Each new Machine, until this is stopped
  kubectl berth ssh-install --watch`,
	}}
	f, o := s.cmd.Flags(), &s.options
	f.SortFlags = false
	f.StringVarP(&o.Selector, "selector", "l", "", "install the Machines whose labels match `SELECTOR`")
	f.BoolVar(&s.all, "all", false, "install every Machine that has spec.ssh")
	f.BoolVarP(&s.watch, "watch", "w", false, "keep installing new Machines, and retrying failed ones, until stopped")
	f.BoolVar(&o.Reinstall, "reinstall", false, "install the named Machines even if they have joined, as after wiping a host's disk")
	f.BoolVar(&o.UseAgent, "ssh-agent", false, "log in with the keys of your ssh-agent, and read no Secret")
	f.IntVar(&o.Parallel, "parallel", 32, "how many hosts to be logged in to at once")
	f.DurationVar(&o.ConnectTimeout, "connect-timeout", 20*time.Second, "how long a server has for a login, and to answer a keep-alive")
	f.BoolVar(&s.noWait, "no-wait", false, "return once the hosts have enrolled")
	f.DurationVar(&s.timeout, "timeout", 20*time.Minute, "how long to wait for each Node to be Ready; the agent goes on afterwards")
	s.host, s.format = addHostFlags(s.cmd), output.Flag(s.cmd)
	s.cmd.RunE = func(_ *cobra.Command, args []string) error { return s.run(kube, args) }
	return s.cmd
}

func (s *sshInstall) run(kube *genericclioptions.ConfigFlags, names []string) error {
	base, err := s.read(names)
	if err != nil {
		return err
	}
	c, err := connect(kube)
	if err != nil {
		return err
	}
	s.options.Kubectl = (&order{cmd: s.cmd}).kubectl
	s.options.Plan = func(ctx context.Context, m *v1alpha3.Machine) (in userdata.Install, err error) {
		in.Config = base
		if in.Agent, err = s.host.source(m.Spec.Agent); err == nil {
			_, err = c.completeHostConfig(ctx, &in.Config, "")
		}
		return in, err
	}

	// The first signal lets the tokens be deleted, and a second ends the program at once.
	ctx, stop := signal.NotifyContext(s.cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop)
	if s.watch {
		return s.keepInstalling(ctx, c)
	}
	return s.installOnce(ctx, c)
}

// read checks the whole command line, and returns what all hosts join with.
func (s *sshInstall) read(names []string) (config.Config, error) {
	var ms mistakes
	o, flags := &s.options, &order{cmd: s.cmd}
	o.Names = names
	bySelector := s.cmd.Flags().Changed("selector")
	ways := len(slices.DeleteFunc([]bool{len(names) > 0, bySelector, s.all}, func(given bool) bool { return !given }))
	if ways > 1 || ways == 0 && !s.watch {
		return config.Config{}, fmt.Errorf("give either names of Machines, -l SELECTOR or --all\nSee `%s --help`", s.cmd.CommandPath())
	}
	for _, name := range names {
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			return config.Config{}, fmt.Errorf("%.80q cannot be the name of a Machine; `kubectl get machines` lists them", name)
		}
	}
	if bySelector {
		_, err := parseSelector(o.Selector)
		ms.check("selector", err)
	}
	if o.Parallel < 1 || o.Parallel > maxParallel {
		ms.check("parallel", fmt.Errorf("must be from 1 to %d", maxParallel))
	}
	ms.check("connect-timeout", checkPositive(o.ConnectTimeout))
	ms.check("timeout", checkPositive(s.timeout))
	switch {
	case s.watch && len(names) > 0:
		ms.check("watch", errors.New("takes no names; narrow it with -l SELECTOR"))
	case s.watch:
		flags.refuse(&ms, "has no effect with --watch", "timeout", "no-wait")
	case s.noWait:
		flags.refuse(&ms, "has no effect with --no-wait", "timeout")
	}
	if len(names) == 0 {
		flags.refuse(&ms, "needs the names of the Machines", "reinstall")
	}
	base, err := s.host.config()
	if base.Name != "" || base.Join != (config.Join{}) {
		ms.check("config", errors.New("must give neither a name nor a token, since each Machine gets its own"))
	}
	if base.Node.IP != "" && len(names) != 1 {
		ms.check("config", errors.New("sets node.ip, which can be right for only one Machine"))
	}
	_, errSource := s.host.source(nil)
	return base, errors.Join(ms.err(), err, errSource)
}

func (s *sshInstall) keepInstalling(ctx context.Context, c *cluster) error {
	log := slog.New(slog.NewTextHandler(s.cmd.ErrOrStderr(), nil))
	if *s.format == output.JSON {
		log = slog.New(slog.NewJSONHandler(s.cmd.OutOrStdout(), nil))
	}
	s.options.Warn = func(err error) { log.Warn(err.Error()) }
	installer, err := sshinstall.New(c.config, s.options)
	if err != nil {
		return err
	}
	return installer.Watch(ctx, log)
}

func (s *sshInstall) installOnce(ctx context.Context, c *cluster) error {
	// What would fail for every host is said once, before any login. A watch outlasts it instead.
	if _, err := c.controller(ctx); err != nil {
		return err
	}
	show := newSSHProgress(s.cmd.ErrOrStderr())
	s.options.Warn = show.warn
	installer, err := sshinstall.New(c.config, s.options)
	if err != nil {
		return err
	}
	if s.noWait {
		s.timeout = 0
	}
	stop := show.tick()
	results, err := installer.Run(ctx, s.timeout, show)
	stop()
	if errors.Is(err, sshinstall.ErrNoMachines) && s.options.Selector != "" {
		return fmt.Errorf("%w and matches %q; see `%s`", err, s.options.Selector, s.options.Kubectl("get", "machines", "--show-labels"))
	} else if err != nil {
		return err
	}
	if err := output.Print(s.cmd.OutOrStdout(), *s.format, sshReport{results}, printSSHReport); err != nil {
		return err
	}
	if show.failed > 0 {
		return fmt.Errorf("%d of %d failed; once the cause is gone, run the same command again", show.failed, len(results))
	}
	return nil
}
