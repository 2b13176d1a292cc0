package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"

	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/support"
)

// SupportBundle returns a .tar.gz with this host's logs and state, and without its secrets. It changes nothing, and
// needs neither the daemon nor the machine to be running.
func SupportBundle(ctx context.Context, stateDir string) ([]byte, error) {
	state := hostpath.State(stateDir)
	cfg, _ := config.Installed.Load() // With mistakes it still gives what could be read.
	return supportBundle(ctx, &realHost{state: state}, state, cfg)
}

// supportBundle takes the state folder's files by name, so that one which a later version adds is not sent unawares.
func supportBundle(ctx context.Context, host platform.OS, state hostpath.State, cfg config.Config) ([]byte, error) {
	known := secretsOf(state, cfg)
	files := []support.File{asJSON("config.json", cfg.Redacted(), nil), asJSON("inventory.json", host.Inventory(ctx), nil)}
	c, err := commitFile(state).Load()
	for held := c; held != nil; {
		known = slices.Concat(known, secretsIn(held.Spec.Live.Proxy, held.Spec.CredentialProviders))
		for _, login := range held.Spec.Live.Logins {
			known = append(known, login.Password)
		}
		if held.Spec = held.Spec.Redacted(); held.Update == nil {
			break
		}
		held = held.Update.Previous
	}
	j, journalErr := journalFile(state).Load()
	files = append(files, asJSON("committed.json", c, err), asJSON("operations.json", j, journalErr))
	return support.Pack("berth-"+cfg.Name, append(files, host.Diagnostics(ctx)...), known, enroll.MaxSupportBundle)
}

func asJSON[T any](name string, value T, err error) support.File {
	text, encodeErr := json.MarshalIndent(value, "", "  ")
	if err = errors.Join(err, encodeErr); err != nil {
		return support.File{Name: name, Text: err.Error()}
	}
	return support.File{Name: name, Text: string(text) + "\n"}
}

// secretsOf lists what must not show up in a log that is sent away.
func secretsOf(state hostpath.State, cfg config.Config) []string {
	known := append(secretsIn(cfg.Node.Proxy, cfg.Node.CredentialProviders), cfg.Join.Token)
	for _, path := range []string{state.JoinToken(), state.WireGuardKey(), cfg.Identity.TPMPasswordFile} {
		if text, err := os.ReadFile(path); err == nil {
			known = append(known, string(text))
		}
	}
	if c, _ := controllerlink.StoredCredential(string(state)); c != nil {
		known = append(known, c.Grant.Token)
		logins := c.Grant.PullCredentials
		for _, more := range c.Grant.ModuleLogins {
			logins = append(logins, more...)
		}
		for _, login := range logins {
			known = append(known, login.Password, login.Username+":"+login.Password)
		}
	}
	return known
}

func secretsIn(proxy egress.Proxy, providers []node.CredentialProvider) (known []string) {
	for _, address := range []string{proxy.HTTP, proxy.HTTPS} {
		if u, err := url.Parse(address); err == nil {
			password, _ := u.User.Password()
			known = append(known, password)
		}
	}
	for _, p := range providers {
		for _, v := range p.Env {
			if len(v.Value) >= 8 { // Shorter ones are switches such as "true".
				known = append(known, v.Value)
			}
		}
	}
	return known
}

func (r *runner) sendSupportBundle(ctx context.Context) error {
	archive, err := supportBundle(ctx, r.host, r.state, r.cfg)
	if err == nil {
		err = r.link.SendSupportBundle(ctx, r.journal.Current.Name, archive)
	}
	if refusal, refused := errors.AsType[*enroll.Refusal](err); refused && !refusal.Reason.Passing() {
		return failed(reasonUploadFailed, "%v", err)
	} else if err != nil {
		return fmt.Errorf("sending the support bundle: %w", err)
	}
	return succeeded("the controller has the support bundle (%d KiB)", len(archive)>>10)
}
