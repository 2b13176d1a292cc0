package e2e_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/test/lab"
)

var fingerprintForm = regexp.MustCompile(`(?:[0-9a-f]{4}-){4}[0-9a-f]{4}`)

// approveWaiting approves the fingerprint that the host shows.
func approveWaiting(t *testing.T, h *lab.TestHost) (fingerprint string) {
	t.Helper()
	fingerprint = fingerprintForm.FindString(awaitProblem(t, h, "AwaitingApproval"))
	wantSuccess(t, h.Cluster.Plugin(t, "approve", fingerprint))
	return fingerprint
}

func TestAHostsLifeWithNoSharedSecret(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled())
	c := h.Cluster
	token := c.Token(t)
	token.Token = ""
	args := h.JoinArgs(token)
	join := h.StartBerth(args...)
	fingerprint := approveWaiting(t, h)
	wantText(t, "join's progress", wantSuccess(t, join.Wait()).Stderr, "approve "+fingerprint)
	wantText(t, "tpm info", wantSuccess(t, h.Berth("tpm", "info")).Stdout, fingerprint, h.Machine().Status.Identity.KeyHash, "holds none")
	if by := h.Machine().Status.Identity.AdmittedBy; by != v1alpha3.AdmittedByApproval {
		t.Errorf("it was admitted by %s", by)
	}
	registered := h.Node()

	h.ReplaceTPM()
	awaitProblem(t, h, "KeyMismatch")
	wantSuccess(t, c.Plugin(t, "forget-key", h.Name(), "--yes"))
	if approveWaiting(t, h) == fingerprint {
		t.Error("the new TPM has the old one's fingerprint")
	}
	awaitWell(t, h)
	if h.Node().UID != registered.UID {
		t.Error("the Node was replaced")
	}

	pod := c.RunPod(t, h.Name())
	wantText(t, "remove", wantSuccess(t, c.Plugin(t, "remove", h.Name(), "--revoke", "--yes")).Stdout, "Revoked", pod.Name)
	wantSuccess(t, h.Berth("shell", "systemctl", "restart", "kubelet"))
	awaitProblem(t, h, "KeyRevoked")
	lab.Await(t, "the kubelet to be turned away", func() error {
		if !strings.Contains(h.Berth("logs", "kubelet").Stdout, "key is revoked") {
			return errors.New("its log does not say so")
		}
		return nil
	})
	wantFailure(t, c.TryKubectl("", "get", "node", h.Name()), "NotFound")
}

func kubeletCertificate(t *testing.T, h *lab.TestHost) *x509.Certificate {
	t.Helper()
	certs, err := cert.ParseCertsPEM([]byte(h.ReadFile(hostpath.DefaultState.Root() + node.KubeletPKI + "/kubelet-client-current.pem")))
	if err != nil {
		t.Fatal(err)
	}
	return certs[0]
}

func awaitFollowed(t *testing.T, c *lab.Cluster) {
	t.Helper()
	lab.Await(t, "the host to follow", func() error {
		if r := c.Plugin(t, "ca", "status"); !strings.Contains(r.Stdout, "1 of 1") {
			return errors.New(r.String())
		}
		return nil
	})
}

func TestNothingExpiresForGood(t *testing.T) {
	t.Parallel()
	lab.Long(t)
	c := lab.NewCluster(t, lab.Kubernetes)
	h := lab.Host(t, lab.Pulled(), lab.In(c))
	const life = 30 * time.Second
	c.RestartControllerManager(t, "--cluster-signing-duration="+life.String())
	h.Join()

	// No API server issues a token for less than ten minutes, so the account's end stands in for the token's.
	h.PowerOff()
	expiry := time.Now().Add(life)
	c.RestartControllerManager(t)
	c.Kubectl(t, "-n", clusterconfig.MachineNamespace, "delete", "serviceaccount", h.Name())
	wantSuccess(t, c.Plugin(t, "ca", "rotate"))
	wantFailure(t, c.Plugin(t, "ca", "retire"), h.Name())
	<-time.After(time.Until(expiry))
	h.PowerCycle()
	awaitWell(t, h)
	awaitFollowed(t, c)
	wantSuccess(t, c.Plugin(t, "ca", "retire"))

	pod := c.RunPod(t, h.Name())
	before := kubeletCertificate(t, h)
	if time.Until(before.NotAfter) < time.Hour {
		t.Fatalf("the kubelet's certificate ends at %s", before.NotAfter)
	}
	boot, finish := machineBootID(t, h), c.BeginCARotation(t)
	lab.Await(t, "a certificate of the cluster's new CA", func() error {
		if now := kubeletCertificate(t, h); string(now.AuthorityKeyId) == string(before.AuthorityKeyId) {
			return fmt.Errorf("it is still from %x", now.AuthorityKeyId)
		}
		return nil
	})
	awaitFollowed(t, c)
	finish()
	lab.Await(t, "exec, which needs both of the kubelet's certificates", func() error { return c.Exec(pod, "true").Err() })
	awaitWell(t, h)
	if machineBootID(t, h) != boot {
		t.Error("the machine was restarted")
	}
}
