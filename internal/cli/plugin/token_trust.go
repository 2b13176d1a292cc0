package plugin

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/enroll"
)

// published returns the address at which hosts reach the controller, and its CAs. The first is Berth's own, and any
// other is that of the user's certificate.
func (c *cluster) published(ctx context.Context) (endpoint string, cas []*x509.Certificate, err error) {
	stored, err := c.storedConfig(ctx)
	if err != nil {
		return "", nil, err
	}
	data, err := c.configMap(ctx, clusterconfig.Namespace, clusterconfig.CAName)
	if err != nil {
		return "", nil, err
	}
	if data == nil {
		return "", nil, errors.New("no token was made: a host needs the controller's CA, which the controller " +
			"makes when it first runs\nStart berth-controller (`kubectl berth install` shows how), then try again")
	}
	if cas, err = cert.ParseCertsPEM([]byte(data[clusterconfig.CAKey])); err != nil {
		return "", nil, fmt.Errorf("no token was made: ConfigMap %s/%s has no certificate under %s\n"+
			"berth-controller publishes it; see that it runs, and read its log", clusterconfig.Namespace, clusterconfig.CAName, clusterconfig.CAKey)
	}
	return stored.Endpoint, cas, nil
}

// controller returns the controller as a host's configuration names it, with Berth's own CA alone.
func (c *cluster) controller(ctx context.Context) (config.Controller, error) {
	endpoint, cas, err := c.published(ctx)
	if err != nil {
		return config.Controller{}, err
	}
	text, err := cert.EncodeCertificates(cas[0])
	return config.Controller{URL: endpoint, CA: string(text)}, err
}

// fetchScript is one line of shell that prints the install script. It carries Berth's CA, so that the script comes
// from the controller or not at all; without --capath, curl would also trust the host's own CAs.
func fetchScript(endpoint string, cas []*x509.Certificate) string {
	text, _ := cert.EncodeCertificates(cas[0])
	curl := []string{"curl", "-q", "-fsSg", "--noproxy", "*", "--cacert", "/dev/stdin", "--capath", "/dev/null"}
	if len(cas) > 1 {
		server, _, _ := strings.Cut(strings.TrimPrefix(endpoint, "https://"), "/")
		curl, endpoint = append(curl, "--connect-to", "::"+server), strings.Replace(endpoint, server, enroll.PinnedServerName, 1)
	}
	return `printf '%s\n' ` + shellLine(strings.Split(strings.TrimSpace(string(text)), "\n")...) + " | " +
		shellLine(append(curl, endpoint+enroll.ScriptPath)...)
}
