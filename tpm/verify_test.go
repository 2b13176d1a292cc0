package tpm

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/berth-project/berth/internal/swtpm"
)

func TestUnfitKeysAreRefused(t *testing.T) {
	e := attest(t, swtpm.Start(t))
	type area = tpm2.TPMTPublic
	rsa := func(a *area) *tpm2.TPMSRSAParms { p, _ := a.Parameters.RSADetail(); return p }
	const ek, ak = "endorsement key", "attestation key"
	for _, c := range []struct {
		role, want string
		edit       func(*area)
	}{
		{ak, "not restricted", func(a *area) { a.ObjectAttributes.Restricted = false }},
		{ak, "exported", func(a *area) { a.ObjectAttributes.FixedTPM = false }},
		{ak, "exported", func(a *area) { a.ObjectAttributes.FixedParent = false }},
		{ak, "made outside", func(a *area) { a.ObjectAttributes.SensitiveDataOrigin = false }},
		{ak, "signing only", func(a *area) { a.ObjectAttributes.Decrypt = true }},
		{ak, "name algorithm", func(a *area) { a.NameAlg = tpm2.TPMAlgSHA1 }},
		{ak, "not a valid key", func(a *area) { p, _ := a.Unique.ECC(); p.X.Buffer[3]++ }},
		{ak, "NIST curve", func(a *area) { p, _ := a.Parameters.ECCDetail(); p.CurveID = tpm2.TPMECCNistP192 }},
		{ek, "not restricted", func(a *area) { a.ObjectAttributes.Restricted = false }},
		{ek, "exported", func(a *area) { a.ObjectAttributes.FixedTPM = false }},
		{ek, "decryption only", func(a *area) { a.ObjectAttributes.SignEncrypt = true }},
		{ek, "1024 bits", func(a *area) { n, _ := a.Unique.RSA(); n.Buffer = n.Buffer[:128] }},
		{ek, "exponent is 3", func(a *area) { rsa(a).Exponent = 3 }},
		{ek, "cipher", func(a *area) { rsa(a).Symmetric = tpm2.TPMTSymDefObject{Algorithm: tpm2.TPMAlgNull} }},
	} {
		keys := e.keys
		data := map[string]*[]byte{ek: &keys.EK, ak: &keys.AK}[c.role]
		public, err := decode[area](*data)
		check(t, err)
		c.edit(public)
		*data = tpm2.Marshal(*public)
		_, _, err = NewChallenge(keys)
		wantError(t, err, c.role, c.want)
		_, err = Verify(keys, e.secret, testBinding, e.proof)
		wantError(t, err, c.role, c.want)
	}
}

func TestWrongProofsAreRefused(t *testing.T) {
	path := swtpm.Start(t)
	good, again, other := attest(t, path), attest(t, path), attest(t, swtpm.Start(t))
	for _, c := range []struct {
		want string
		edit func(*exchange)
	}{
		{"this challenge's secret", func(e *exchange) { e.secret = again.secret }},
		{"this challenge's secret", func(e *exchange) { e.proof.MAC = nil }},
		{"not from a challenge for these keys", func(e *exchange) { e.keys.EK = other.keys.EK }},
		{"not from a challenge for these keys", func(e *exchange) { e.secret, e.proof.MAC = nil, mac(nil, e.proof.Quote) }},
		{"did not sign", func(e *exchange) { e.proof = other.proof }},
		{"signature: malformed", func(e *exchange) { e.proof.Signature = nil }},
		{"quote: malformed", func(e *exchange) { e.proof.Quote = slices.Concat(e.proof.Quote, []byte{0}) }},
		{"endorsement key: malformed", func(e *exchange) { e.keys.EK = make([]byte, 1<<20) }},
	} {
		e := good
		c.edit(&e)
		attested, err := Verify(e.keys, e.secret, testBinding, e.proof)
		wantError(t, err, c.want)
		if attested.EKPublicKey() != nil {
			t.Error("a refusal came with a key")
		}
	}
	_, err := Verify(good.keys, good.secret, make([]byte, BindingSize), good.proof)
	wantError(t, err, "another binding")
	_, err = Verify(good.keys, good.secret, nil, good.proof)
	wantError(t, err, "binding is 0 bytes")
}

func FuzzVerify(f *testing.F) {
	path := swtpm.Start(f)
	seeds := []exchange{attest(f, without(f, path, tpm2.TPMAlgRSA)), attest(f, without(f, path, tpm2.TPMAlgECC))}
	certify(f, path, ekKinds[2])
	for _, e := range append(seeds, attest(f, path)) {
		parts := [][]byte{e.keys.EK, e.keys.AK, e.proof.Quote, e.proof.Signature, e.proof.MAC}
		add := func(i int, part []byte) {
			p := slices.Clone(parts)
			p[i] = part
			f.Add(p[0], p[1], e.secret, p[2], p[3], p[4])
		}
		for i, part := range parts {
			add(i, part)
			add(i, part[:len(part)/2])
			add(i, bytes.Repeat([]byte{0xff}, len(part)))
		}
	}
	f.Fuzz(func(t *testing.T, ek, ak, secret, quote, signature, tag []byte) {
		keys := Keys{EK: ek, AK: ak, Banks: seeds[0].keys.Banks}
		proof := Proof{Quote: quote, Signature: signature, MAC: tag, PCRs: seeds[0].proof.PCRs}
		if _, fresh, err := NewChallenge(keys); err == nil {
			if _, err := Verify(keys, fresh, testBinding, proof); err == nil {
				t.Error("accepted a proof that is older than its challenge")
			}
		}
		if _, err := Verify(keys, secret, testBinding, proof); err == nil && !bytes.Contains(quote, testBinding) {
			t.Error("accepted a quote without the binding")
		}
	})
}
