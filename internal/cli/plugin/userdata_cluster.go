package plugin

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/userdata"
)

// completeHostConfig fills in what cfg does not say of the controller, and returns the Machine if one is named.
func (c *cluster) completeHostConfig(ctx context.Context, cfg *config.Config, name string) (m v1alpha3.Machine, err error) {
	controller, err := c.controller(ctx)
	if err != nil {
		return m, err
	}
	cfg.Controller.URL = cmp.Or(cfg.Controller.URL, controller.URL)
	if cfg.Controller.CA+cfg.Controller.CAHash == "" {
		cfg.Controller.CA = controller.CA
	}
	if name == "" {
		return m, nil
	}
	return c.machine(ctx, name)
}

// checkServedVersion refuses a version that hosts would ask the controller for in vain. The operator's computer need
// not reach the controller, and each host checks again, so no answer is only a warning.
func checkServedVersion(cmd *cobra.Command, in userdata.Install) error {
	want := in.Agent.Version
	if want == "" || in.Agent.BaseURL != "" {
		return nil
	}
	served, err := servedVersion(cmd.Context(), in.Config.Controller)
	if err != nil {
		say(cmd, "warning: hosts join only if the controller serves agent %s, which cannot be checked from here: %v", want, err)
	} else if strings.TrimPrefix(served, "v") != strings.TrimPrefix(want, "v") {
		return fmt.Errorf("spec.agent.version (--agent-version): the controller serves agent %s, not %s; "+
			"leave the version out, or name a mirror that has it in spec.agent.baseURL (--agent-base-url)", served, want)
	}
	return nil
}

func servedVersion(ctx context.Context, controller config.Controller) (string, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(controller.CA)) {
		return "", errors.New("only the hash of its CA is given")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, controller.URL+enroll.AgentPath+"amd64"+enroll.VersionSuffix, nil)
	if err != nil {
		return "", err
	}
	client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: enroll.PinnedServerName}, DisableKeepAlives: true,
	}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", errors.New("it answers " + response.Status)
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, 256))
	return strings.TrimSpace(string(text)), err
}
