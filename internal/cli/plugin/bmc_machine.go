package plugin

import (
	"cmp"
	_ "embed"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
)

// maxLeases is the API's limit on dhcpLeases.
const maxLeases = 16

//go:embed templates/machine.yaml
var machineText string

// Go's escapes are all valid in YAML's double quotes.
var machineTemplate = template.Must(template.New("").Funcs(template.FuncMap{
	"quote": strconv.QuoteToASCII, "join": strings.Join, "has": slices.Contains[[]string],
}).Parse(machineText))

// machineDraft fills the template.
type machineDraft struct {
	probeReport
	APIVersion, Name, Username, Protocol string
	LegacyTLS                            bool
	Secret                               v1alpha3.RedfishPasswordSelector
	SecretCommand                        string
	// Leases and LeftOut are MACs.
	Leases, LeftOut []string
}

func (p *probe) printMachine(r probeReport) error {
	d := machineDraft{
		probeReport: r, APIVersion: v1alpha3.GroupVersion.String(), Name: nameAfter(r.URL),
		Username: p.endpoint.Username, Protocol: firstProtocol(r), LegacyTLS: p.endpoint.LegacyTLS,
	}
	d.Secret = v1alpha3.RedfishPasswordSelector{Name: d.Name + "-bmc", Namespace: clusterconfig.MetalNamespace}
	file := "FILE"
	if info, err := os.Stat(p.passwordFile); err == nil && info.Mode().IsRegular() && brief.OneLine(p.passwordFile) == p.passwordFile {
		file = p.passwordFile
	}
	d.SecretCommand = "kubectl " + shellLine("-n", d.Secret.Namespace, "create", "secret", "generic", d.Secret.Name) +
		" --from-file=" + d.Secret.KeyOrDefault() + "=" + shellLine(file)

	macs := slices.Concat(r.LinkUp, slices.DeleteFunc(slices.Clone(r.MACs), func(mac string) bool { return slices.Contains(r.LinkUp, mac) }))
	n := min(len(macs), maxLeases)
	d.Leases, d.LeftOut = macs[:n], macs[n:]
	return machineTemplate.Execute(p.cmd.OutOrStdout(), d)
}

// nameAfter names a Machine after its BMC's address, so that the drafts of two hosts do not overwrite each other.
func nameAfter(address string) string {
	const plain = "new-host"
	u, err := url.Parse(address)
	if err != nil {
		return plain
	}
	host := u.Hostname()
	if net.ParseIP(host) != nil {
		host = "host-" + host
	}
	words := strings.FieldsFunc(strings.Join([]string{host, u.Port(), u.Path}, "/"), func(r rune) bool { return strings.ContainsRune(".:/_", r) })
	name, _ := enroll.NormalizeName(strings.Join(words, "-"))
	return cmp.Or(name, plain)
}

// firstProtocol prefers one that the draft can be booted by, which without a MAC is only virtual media.
func firstProtocol(r probeReport) string {
	switch {
	case len(r.MACs) == 0 && slices.Contains(r.BootProtocols, v1alpha3.PXEBootProtocolVirtualMedia):
		return v1alpha3.PXEBootProtocolVirtualMedia
	case len(r.BootProtocols) > 0:
		return r.BootProtocols[0]
	}
	return v1alpha3.DefaultPXEBootProtocol
}
