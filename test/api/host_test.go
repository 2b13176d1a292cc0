package api_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/swtpm"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/tpm"
)

// wireHost speaks the enrolment protocol step by step, so that a test can also get it wrong.
type wireHost struct {
	name, url string
	caHash    enroll.Hash
	http      *http.Client

	opening  enroll.ChallengeRequest
	key      enroll.Hash
	tpm      *tpm.TPM
	private  ed25519.PrivateKey
	evidence enroll.Evidence
	hardware enroll.Hardware
}

func publishedCA(t *testing.T, c *lab.ControlPlane) *x509.Certificate {
	t.Helper()
	var cm corev1.ConfigMap
	succeed(t, c.Client.Get(t.Context(), fleet.SystemObject(clusterconfig.CAName), &cm))
	block, _ := pem.Decode([]byte(cm.Data[clusterconfig.CAKey]))
	cert, err := x509.ParseCertificate(block.Bytes)
	succeed(t, err)
	return cert
}

func newWireHost(t *testing.T, c *lab.ControlPlane, name string) wireHost {
	t.Helper()
	authority, roots := publishedCA(t, c), x509.NewCertPool()
	roots.AddCert(authority)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	t.Cleanup(transport.CloseIdleConnections)
	return wireHost{
		name: name, url: c.Endpoint, caHash: enroll.HashKey(authority.RawSubjectPublicKeyInfo), http: &http.Client{Transport: transport},
	}
}

func tpmHost(t *testing.T, c *lab.ControlPlane, name string) wireHost {
	t.Helper()
	sim := swtpm.New(t)
	succeed(t, sim.Start())
	return hostOn(t, c, name, sim)
}

func hostOn(t *testing.T, c *lab.ControlPlane, name string, sim *swtpm.TPM) wireHost {
	t.Helper()
	h := newWireHost(t, c, name)
	var err error
	h.tpm, err = tpm.Open(sim.Socket())
	succeed(t, err)
	h.evidence.Certificates, err = h.tpm.Certificates()
	succeed(t, err)
	t.Cleanup(func() { h.tpm.Close() })
	keys, err := h.tpm.Keys()
	succeed(t, err)
	ek, err := keys.EKPublicKey()
	succeed(t, err)
	h.opening.TPM, h.key = &keys, enroll.HashKey(ek)
	return h
}

func keyFileHost(t *testing.T, c *lab.ControlPlane, name string) wireHost {
	t.Helper()
	h := newWireHost(t, c, name)
	public, private, err := ed25519.GenerateKey(nil)
	succeed(t, err)
	h.opening.KeyFile, err = x509.MarshalPKIXPublicKey(public)
	succeed(t, err)
	h.private, h.key = private, enroll.HashKey(h.opening.KeyFile)
	return h
}

func (h wireHost) named(name string) wireHost { h.name = name; return h }
func (h wireHost) via(url string) wireHost    { h.url = url; return h }

func postJSON[Answer, Request any](h wireHost, path string, request Request) (answer Answer, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	resp, err := h.http.Post(h.url+path, "application/json", bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return answer, json.NewDecoder(resp.Body).Decode(&answer)
	}
	var no enroll.Refusal
	if err := json.NewDecoder(resp.Body).Decode(&no); err != nil {
		return answer, fmt.Errorf("%s without a refusal: %w", resp.Status, err)
	}
	return answer, &no
}

func (h wireHost) challenge() (enroll.Challenge, error) {
	h.opening.Name = h.name
	return postJSON[enroll.Challenge](h, enroll.ChallengePath, h.opening)
}

func (h wireHost) answer(c enroll.Challenge) (enroll.GrantRequest, error) {
	req := enroll.GrantRequest{Sealed: c.Sealed, CAHash: h.caHash, Evidence: h.evidence, Hardware: h.hardware}
	binding := enroll.Binding(c.Nonce, h.name, h.caHash)
	if h.tpm == nil {
		req.Signature = ed25519.Sign(h.private, binding)
		return req, nil
	}
	proof, err := h.tpm.Prove(*c.TPM, binding)
	req.TPM = &proof
	return req, err
}

func (h wireHost) prepare(token string, bootstrap bool) (enroll.GrantRequest, error) {
	c, err := h.challenge()
	if err != nil {
		return enroll.GrantRequest{}, err
	}
	req, err := h.answer(c)
	req.JoinToken, req.Bootstrap = token, bootstrap
	return req, err
}

func (h wireHost) send(req enroll.GrantRequest) (enroll.Grant, error) {
	return postJSON[enroll.Grant](h, enroll.GrantPath, req)
}

func (h wireHost) exchange(token string, bootstrap bool) (enroll.Grant, error) {
	req, err := h.prepare(token, bootstrap)
	if err != nil {
		return enroll.Grant{}, err
	}
	return h.send(req)
}

func (h wireHost) joins(t *testing.T, token string) enroll.Grant {
	t.Helper()
	g, err := h.exchange(token, true)
	succeed(t, err)
	return g
}

func (h wireHost) isRefused(t *testing.T, token string, reason enroll.Reason, phrase string) {
	t.Helper()
	_, err := h.exchange(token, true)
	succeed(t, refusedWith(err, reason, phrase))
}

func refusedWith(err error, reason enroll.Reason, phrase string) error {
	no, ok := errors.AsType[*enroll.Refusal](err)
	if !ok {
		return fmt.Errorf("want a refusal %s, got the error %w", reason, err)
	}
	if no.Reason != reason || !strings.Contains(no.Message, phrase) {
		return fmt.Errorf("got %s with %q, want %s with %q", no.Reason, no.Message, reason, phrase)
	}
	return nil
}

// agentClient reaches the API server with nothing but a grant.
func agentClient(t *testing.T, c *lab.ControlPlane, g enroll.Grant) client.Client {
	t.Helper()
	return clientFor(t, c, &rest.Config{
		Host: g.APIServer.URL, BearerToken: g.Token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(g.APIServer.CA)},
	})
}

func kubeletClient(t *testing.T, c *lab.ControlPlane, nodeName string) client.Client {
	t.Helper()
	config := rest.CopyConfig(c.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + nodeName, Groups: []string{"system:nodes", "system:authenticated"}}
	return clientFor(t, c, config)
}

func clientFor(t *testing.T, c *lab.ControlPlane, config *rest.Config) client.Client {
	t.Helper()
	config.QPS = -1
	made, err := client.New(config, client.Options{Scheme: c.Client.Scheme(), Mapper: c.Client.RESTMapper()})
	succeed(t, err)
	return made
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
