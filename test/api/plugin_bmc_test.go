package api_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

type probeReport struct {
	System, PowerState, Media, CertFingerprint string
	ResetTypes, MACs, BootProtocols            []string
}

// probeLine names a kubeconfig that does not exist, since a probe needs none.
func probeLine(t *testing.T, b *bmcsim.BMC, flags ...string) []string {
	return append([]string{"bmc", "probe", b.URL, "--kubeconfig=/nonexistent", "--username", b.Username, "--password-file", fileHolding(t, b.Password+"\n")}, flags...)
}

// draftedMachine returns what the API server makes of a probe's YAML.
func draftedMachine(t *testing.T, c *lab.ControlPlane, b *bmcsim.BMC, flags ...string) (netboot *v1alpha3.PXESpec, draft string) {
	t.Helper()
	draft = pluginSays(t, c, probeLine(t, b, append(flags, "--insecure", "-o", "yaml")...), 0).Stdout
	if strings.Contains(draft, b.Password) {
		t.Errorf("the Machine holds the password:\n%s", draft)
	}
	var m v1alpha3.Machine
	succeed(t, yaml.UnmarshalStrict([]byte(c.Kubectl(t, "create", "--dry-run=server", "-o", "yaml", "-f", fileHolding(t, draft))), &m))
	return m.Spec.Netboot(), draft
}

func wantLoggedOut(t *testing.T, b *bmcsim.BMC) {
	t.Helper()
	if open, orders := b.Sessions(), b.Orders(); len(open)+len(orders) > 0 {
		t.Errorf("the probe left the sessions %v, and gave the orders %v", open, orders)
	}
}

func TestProbePicksTheHostOfEachVendor(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	for vendor, system := range map[string]string{
		"dell-idrac9-fw6": "System.Embedded.1", "dmtf-rackmount1": "437XR1138R2", "hpe-cray-ex235a": "Node0", "hpe-ilo5": "1", "hpe-ilo6": "1",
		"lenovo-xcc": "1", "nvidia-dgx-ami": "DGX", "nvidia-gb200-openbmc": "System_0", "supermicro": "1", "supermicro-bmclib": "1",
	} {
		t.Run(vendor, func(t *testing.T) {
			b := bmcsim.Start(t, bmcsim.Options{Tree: bmcsim.Recorded(t, vendor)})
			r := pluginReport[probeReport](t, c, probeLine(t, b, "--insecure")...)
			if r.System != system || r.PowerState != "Off" || r.ResetTypes == nil || r.MACs == nil {
				t.Errorf("want the system %s, got %+v", system, r)
			}
			netboot, draft := draftedMachine(t, c, b)
			if netboot.Redfish.DeviceID != system || len(netboot.DHCPLeases) != min(len(r.MACs), 16) ||
				(len(r.BootProtocols) > 0 && !slices.Contains(r.BootProtocols, netboot.BootProtocol)) {
				t.Errorf("the Machine does not fit %+v:\n%s", r, draft)
			}
			wantLoggedOut(t, b)
		})
	}
}

func TestProbeSendsThePasswordOnlyToATrustedCertificate(t *testing.T) {
	t.Parallel()
	c, b := lab.API(t), bmcsim.Start(t, bmcsim.Options{})
	other := "sha256:" + strings.Repeat("0", 64)
	pluginSays(t, c, probeLine(t, b), 1, "not trusted", "--fingerprint "+b.Fingerprint(), "--insecure")
	pluginSays(t, c, probeLine(t, b, "--fingerprint", other), 1, b.Fingerprint(), other, "no password")
	pluginSays(t, c, probeLine(t, b, "--fingerprint="), 1, "--fingerprint: ")
	pluginSays(t, c, probeLine(t, b, "--fingerprint", other, "--insecure", "--username="), 1, "does not go with", "--username: ")
	for text, says := range map[string]string{"\r\n": "holds no password", "user\n" + b.Password: "several lines"} {
		pluginSays(t, c, probeLine(t, b, "--insecure", "--password-file", fileHolding(t, text)), 1, says)
	}
	if got := b.Requests(); len(got) > 0 {
		t.Fatalf("the BMC got %v", got)
	}

	pluginSays(t, c, probeLine(t, b, "--insecure", "--password-file", fileHolding(t, b.Password+" \n")), 1, "refused the login", "ends with a space")
	if got := b.Requests(bmcsim.Login); len(got) != 1 {
		t.Errorf("want a wrong password tried once, got %v", got)
	}
	pluginSays(t, c, probeLine(t, b, "--fingerprint", strings.ToUpper(b.Fingerprint()), "--password-file", fileHolding(t, "\ufeff"+b.Password+"\r\n \r\n")),
		0, b.Fingerprint(), bmcsim.SystemID, "Off", "ForceOff", bmcsim.MAC, "/VirtualMedia/")
	for file, variable := range map[string]string{"-": "wrong", "": b.Password} {
		cmd := exec.CommandContext(t.Context(), lab.Program(t, "kubectl-berth"), probeLine(t, b, "--insecure", "--password-file", file, "-o=json")...)
		cmd.Env, cmd.Stdin = []string{"BERTH_BMC_PASSWORD=" + variable}, strings.NewReader(b.Password+"\n")
		out, err := cmd.CombinedOutput()
		var fields map[string]json.RawMessage
		if err != nil || json.Unmarshal(out, &fields) != nil {
			t.Fatalf("--password-file=%s: %v: %s", file, err, out)
		}
		for _, key := range []string{"system", "powerState", "resetTypes", "macs", "media", "certFingerprint"} {
			if len(fields[key]) <= len(`""`) {
				t.Errorf("%s is missing from %s", key, out)
			}
		}
	}
	wantLoggedOut(t, b)
}

// countingListener tells of each connection before it is served.
type countingListener struct {
	net.Listener
	accepted func()
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted()
	}
	return conn, err
}

func TestProbeShowsOnlyACertificateThatItHasChecked(t *testing.T) {
	t.Parallel()
	lender := httptest.NewTLSServer(nil) // Its certificate names the loopback address.
	lender.Close()
	authority := fileHolding(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	succeed(t, err)
	var connections atomic.Int32
	var started atomic.Pointer[bmcsim.BMC]
	b := bmcsim.Start(t, bmcsim.Options{Listener: countingListener{listener, func() {
		if connections.Add(1) == 2 {
			started.Load().SetCertificate(lender.TLS.Certificates[0])
		}
	}}})
	started.Store(b)
	probe := func() (string, error) {
		cmd := exec.CommandContext(t.Context(), lab.Program(t, "kubectl-berth"), probeLine(t, b, "-o=yaml")...)
		cmd.Env = []string{"SSL_CERT_FILE=" + authority}
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	if out, err := probe(); err == nil || !strings.Contains(out, "not trusted") {
		t.Errorf("an untrusted certificate that is shown only once gave %v:\n%s", err, out)
	}
	if out, err := probe(); err != nil || !strings.Contains(out, b.Fingerprint()) {
		t.Errorf("a trusted certificate gave %v:\n%s", err, out)
	}
	wantLoggedOut(t, b)
}

func TestProbeDraftsAMachine(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	const odd = "a\": #\x1b[2J\nb\u202e"
	b := bmcsim.Start(t, bmcsim.Options{Username: "no", Faults: bmcsim.Faults{RSAOnly: true}, Edit: func(tree bmcsim.Tree) {
		system := tree["/redfish/v1/Systems/"+bmcsim.SystemID]
		system["Id"], system["Model"] = odd, odd
	}})
	pluginSays(t, c, probeLine(t, b, "--insecure"), 1, "add --legacy-tls")
	got, draft := draftedMachine(t, c, b, "--legacy-tls")
	secret := regexp.MustCompile(`kubectl -n berth-metal create secret generic (\S+) --from-file=password=/`).FindStringSubmatch(draft)
	if secret == nil {
		t.Fatalf("no command makes the Secret:\n%s", draft)
	}
	want := &v1alpha3.PXESpec{
		Architecture: "amd64", BootProtocol: "PXE", DHCPLeases: []v1alpha3.DHCPLease{{MAC: bmcsim.MAC}},
		Redfish: &v1alpha3.RedfishSpec{
			URL: b.URL, Username: "no", DeviceID: `a": # [2J b`, CertFingerprint: b.Fingerprint(), LegacyTLS: true,
			PasswordRef: v1alpha3.RedfishPasswordSelector{Name: secret[1], Namespace: "berth-metal", Key: "password"},
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s\n%s", draft, diff)
	}
	if shown := draft + pluginSays(t, c, probeLine(t, b, "--insecure", "--legacy-tls"), 0).Stdout; strings.ContainsAny(shown, "\x1b\u202e") {
		t.Errorf("the BMC can steer the terminal: %q", shown)
	}

	b.SetFaults(func(f *bmcsim.Faults) { f.Missing = "EthernetInterfaces" })
	if got, draft = draftedMachine(t, c, b, "--legacy-tls"); got.BootProtocol != "VirtualMedia" || len(got.DHCPLeases) > 0 {
		t.Errorf("without a MAC, want virtual media:\n%s", draft)
	}
}

func TestProbeLogsOutWhenInterrupted(t *testing.T) {
	t.Parallel()
	c, b := lab.API(t), bmcsim.Start(t, bmcsim.Options{})
	hangs := make(chan struct{}, 1)
	b.Intercept(func(r bmcsim.Request, serve func()) {
		if r.Path == b.SystemPath() {
			hangs <- struct{}{}
			<-t.Context().Done()
		}
		serve()
	})
	p := startPlugin(t, c, false, probeLine(t, b, "--insecure")...)
	select {
	case <-hangs:
	case <-p.done:
		t.Fatalf("the probe ended early: %s", p.output())
	}
	succeed(t, p.cmd.Process.Signal(os.Interrupt))
	p.ends(1, "interrupted")
	if len(b.Requests(bmcsim.Logout)) != 1 {
		t.Errorf("want a logout, got %v", b.Requests())
	}
	wantLoggedOut(t, b)
}

func TestAcceptPinsTheRefusedCertificate(t *testing.T) {
	t.Parallel()
	c := lab.API(t)
	name := declareMetal(t, c, "accepted", `{pxe: {image: os.test/a:1, `+someBMC+`}}`)
	digest := func(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }
	old, fresh, third := digest("a"), digest("b"), digest("c")
	accept := func(flags ...string) []string { return append([]string{"bmc", "accept", name}, flags...) }
	refuses := func(pinned, refused string) {
		succeed(t, applyStatus(t, c.Client, "berth-controller-metal", name, fmt.Sprintf("{redfish: {certFingerprint: %q, refusedFingerprint: %q}}", pinned, refused)))
	}
	wantPins := func(pinned, refused string) {
		t.Helper()
		if got := *readMachine(t, c, name).Status.Redfish; got != (v1alpha3.RedfishStatus{CertFingerprint: pinned, RefusedFingerprint: refused}) {
			t.Fatalf("want %s pinned and %q refused, got %+v", pinned, refused, got)
		}
	}
	pluginSays(t, c, []string{"bmc", "accept", "nobody"}, 1, "there is no Machine nobody")
	pluginSays(t, c, []string{"bmc", "accept", declareMetal(t, c, "plain", "{}")}, 1, "there is no BMC")
	pluginSays(t, c, accept("--yes"), 0, "no other certificate")

	refuses(old, fresh)
	pluginSays(t, c, accept(), 1, old, fresh, "add --yes")
	pluginSays(t, c, accept("--yes", "--fingerprint", third), 1, "another certificate")
	pluginSays(t, c, accept("--yes", "--fingerprint="), 1, "--fingerprint: ")
	wantPins(old, fresh)

	p := startPlugin(t, c, true, accept()...)
	p.shows("[y/N]")
	refuses(old, third)
	p.types("y\n")
	p.ends(1, "changed before you answered")
	wantPins(old, third)

	p = startPlugin(t, c, true, accept()...)
	p.shows("[y/N]")
	c.Kubectl(t, "annotate", "machine", name, "unrelated=change")
	p.types("y\n")
	p.ends(0, "Pinned "+third)
	wantPins(third, "")

	pluginSays(t, c, accept("--yes", "--fingerprint", strings.Repeat("B", 64)), 0, "Pinned "+fresh)
	wantPins(fresh, "")

	refuses(fresh, third)
	editMachine(t, c, name, `{"spec": {"pxe": {"redfish": {"certFingerprint": "`+old+`"}}}}`)
	said := pluginSays(t, c, accept("--yes"), 1, "spec.pxe.redfish.certFingerprint is set").Stderr
	wantPins(fresh, third)
	c.Kubectl(t, "patch", "machine", name, "--type", "json", "-p", regexp.MustCompile(`\[.*\]`).FindString(said))
	pluginSays(t, c, accept("--yes"), 0, "pinned:  "+third, "refused: none", "no other certificate")
}
