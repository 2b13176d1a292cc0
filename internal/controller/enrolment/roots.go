package enrolment

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"sync"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/ekcert"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

// makers are the CAs of the TPM manufacturers that the operator trusts, at one revision of their ConfigMap.
type makers struct {
	revision string
	roots    ekcert.Roots
	none     bool
}

// makersCache spares each grant the parsing of hundreds of certificates.
type makersCache struct {
	mu   sync.Mutex
	last makers
}

func (s *server) trustedMakers(ctx context.Context) (makers, error) {
	s.makers.mu.Lock()
	defer s.makers.mu.Unlock()
	cm, revision, err := fleet.TPMRoots(ctx, s.client)
	if err != nil || revision == s.makers.last.revision {
		return s.makers.last, err
	}
	var cas []*x509.Certificate
	for name, content := range clusterconfig.Files(cm.Data, cm.BinaryData) {
		found, err := ekcert.Parse(content)
		if cas = append(cas, found...); err != nil {
			s.report.log.Info("passing over a TPM maker's CA that cannot be read", "configMap", clusterconfig.TPMRoots, "entry", name, "cause", err.Error())
		}
	}
	s.makers.last = makers{revision, ekcert.NewRoots(cas), len(cas) == 0}
	return s.makers.last, nil
}

// judge says whether a trusted maker vouches for the key that the host has proved.
func (m makers) judge(ek []byte, e enroll.Evidence) *v1alpha3.EKCertificate {
	verdict := &v1alpha3.EKCertificate{}
	is := func(state v1alpha3.CertificateState, message string) *v1alpha3.EKCertificate {
		verdict.State, verdict.Message = state, shown(message, 400)
		return verdict
	}
	switch stored := e.Certificates; {
	case len(stored.EK) == 0 && e.CertificateError != "":
		return is(v1alpha3.CertificateMissing, "the host could not read its certificate: "+e.CertificateError)
	case len(stored.EK) == 0:
		return is(v1alpha3.CertificateMissing, "the TPM holds no certificate; if its maker publishes one, name it in the host's identity.tpmCertificateFile")
	case len(stored.EK)+len(stored.Issuers) > enroll.MaxCertificates:
		return is(v1alpha3.CertificateInvalid, "the certificates are larger than the limit of 64 KiB")
	}
	certs, err := ekcert.Parse(e.Certificates.EK)
	if len(certs) == 0 {
		return is(v1alpha3.CertificateInvalid, "the certificate cannot be read: "+err.Error())
	}
	leaf, chip := certs[0], ekcert.ChipOf(certs[0])
	verdict.Issuer, verdict.Manufacturer, verdict.Model = shown(leaf.Issuer.String(), 200), shown(chip.Manufacturer, 64), shown(chip.Model, 64)
	if err := ekcert.CheckKey(leaf, ek); err != nil {
		return is(v1alpha3.CertificateKeyMismatch, err.Error())
	}
	issuers, _ := ekcert.Parse(e.Certificates.Issuers) // Most TPMs hold none, and a missing one shows below.
	if _, err = m.roots.Verify(leaf, slices.Concat(certs[1:], issuers)); m.none {
		err = errors.New("the cluster trusts no maker of TPMs yet; see `kubectl berth tpm trust`")
	}
	if err != nil {
		return is(v1alpha3.CertificateUntrusted, err.Error())
	}
	return is(v1alpha3.CertificateVerified, "")
}
