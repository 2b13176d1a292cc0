package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/berth-project/berth/internal/bootstrap"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/status"
)

// tryLater is the install script's status for a failure that waiting may mend.
const tryLater = exitStatus(75)

// firstBoot is join as the unit from user data runs it, again and again until this removes the unit. What needs a
// person goes to the console, and the rest only to the journal.
type firstBoot struct{ journal, console io.Writer }

func (b firstBoot) join(ctx context.Context, flags *joinFlags, args []string, timeout time.Duration) error {
	joined, err := findMembership()
	if err != nil {
		return err
	}
	leaving, err := bootstrap.PendingReset(installedState())
	if err != nil {
		return err
	}
	// A host with a new system may have kept its state on another disk, and then needs its agent back.
	if leaving || (joined != nil && bootstrap.AgentState() != "") {
		fmt.Fprintln(b.journal, "This host has joined before, so the user data is not applied.")
		return bootstrap.RemoveFirstBoot(ctx)
	}

	source := flags.source(args, joined)
	cfg, mistakes := flags.load(source, joined)
	checked := preflight(ctx, cfg, mistakes)
	if !checked.Passed {
		checked.print(b.console)
		return errors.New("this host cannot join yet")
	}
	checked.print(b.journal)
	if err := joined.allows(cfg); err != nil {
		return err
	}
	// The name is fixed at the join, and a host that has no network yet may still get another from DHCP.
	if slices.ContainsFunc(checked.Findings, func(f bootstrap.Finding) bool { return f.Check == "controller" }) {
		// The checks give up sooner than a slow link answers, or a host whose first name server is down.
		c := cfg.Controller
		if (controllerlink.Controller{URL: c.URL, CAHash: c.CAHash, CA: c.CA, Proxy: cfg.Node.Proxy}).Probe(ctx) != nil {
			return tryLater
		}
	}
	if now, _ := source.Load(); now.Name != cfg.Name {
		fmt.Fprintln(b.journal, "The host's name has just changed.")
		return tryLater
	}

	before, err := startAgent(ctx, source, cfg)
	if err != nil {
		return err
	}
	if err := bootstrap.RemoveFirstBoot(ctx); err != nil {
		return err
	}
	b.report(ctx, cfg.Name, before, timeout)
	preflightReport{Findings: bootstrap.CheckFirewall(ctx, cfg)}.print(b.journal)
	return nil
}

// report stays to tell the console of a refusal, such as of an expired token, which the cluster cannot show.
func (b firstBoot) report(ctx context.Context, name string, before status.Agent, timeout time.Duration) {
	fmt.Fprintln(b.journal, "The agent is started, and the user data's files are deleted.")
	show := newProgress(b.journal, time.Now())
	show.console = b.console
	switch err := follow(ctx, show, before, timeout); {
	case err == nil:
		fmt.Fprintf(b.journal, "Node %s is Ready.\n", name)
	case ctx.Err() == nil:
		fmt.Fprintln(b.console, "berth:", err)
	}
}
