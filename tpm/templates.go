package tpm

import (
	"bytes"
	"crypto/sha256"

	"github.com/google/go-tpm/tpm2"
)

// ekKind is an EK of the TCG's EK Credential Profile, with the places where a TPM may keep its parts.
type ekKind struct {
	name     string
	standard tpm2.TPMTPublic

	certificate, nonce, template tpm2.TPMHandle // NV indices; the high range has no nonce
	persistent                   tpm2.TPMHandle
}

// ekKinds is in order of preference. Hosts are pinned to the key that it selects, so any change to it, even an
// addition, can give them another identity.
var ekKinds = []ekKind{
	{"RSA-2048", tpm2.RSAEKTemplate, 0x01c00002, 0x01c00003, 0x01c00004, 0x81010001},
	{"P-256", tpm2.ECCEKTemplate, 0x01c0000a, 0x01c0000b, 0x01c0000c, 0x81010002},
	{"P-384", highRange(tpm2.TPMAlgECC, 384), 0x01c00016, 0, 0x01c00017, 0x81010016},
	{"high-range RSA-2048", highRange(tpm2.TPMAlgRSA, 2048), 0x01c00012, 0, 0x01c00013, 0x81010012},
	{"high-range P-256", highRange(tpm2.TPMAlgECC, 256), 0x01c00014, 0, 0x01c00015, 0x81010014},
	{"RSA-3072", highRange(tpm2.TPMAlgRSA, 3072), 0x01c0001c, 0, 0x01c0001d, 0x8101001c},
}

// ekPolicies are the profile's, for one hash. A asks for the endorsement hierarchy's password, C defers to a policy in
// NV, and B is either of them.
type ekPolicies struct{ a, b, c []byte }

var policies256 = ekPolicies{
	a: tpm2.RSAEKTemplate.AuthPolicy.Buffer,
	b: []byte("\xca\x3d\x0a\x99\xa2\xb9\x39\x06\xf7\xa3\x34\x24\x14\xef\xcf\xb3" +
		"\xa3\x85\xd4\x4c\xd1\xfd\x45\x90\x89\xd1\x9b\x50\x71\xc0\xb7\xa0"),
	c: []byte("\x37\x67\xe2\xed\xd4\x3f\xf4\x5a\x3a\x7e\x1e\xae\xfc\xef\x78\x64" +
		"\x3d\xca\x96\x46\x32\xe7\xaa\xd8\x2c\x67\x3a\x30\xd8\x63\x3f\xde"),
}

var policies384 = ekPolicies{
	a: []byte("\x8b\xbf\x22\x66\x53\x7c\x17\x1c\xb5\x6e\x40\x3c\x4d\xc1\xd4\xb6\x4f\x43\x26\x11\xdc\x38\x6e\x6f" +
		"\x53\x20\x50\xc3\x27\x8c\x93\x0e\x14\x3e\x8b\xb1\x13\x38\x24\xcc\xb4\x31\x05\x38\x71\xc6\xdb\x53"),
	b: []byte("\xb2\x6e\x7d\x28\xd1\x1a\x50\xbc\x53\xd8\x82\xbc\xf5\xfd\x3a\x1a\x07\x41\x48\xbb\x35\xd3\xb4\xe4" +
		"\xcb\x1c\x0a\xd9\xbd\xe4\x19\xca\xcb\x47\xba\x09\x69\x96\x46\x15\x0f\x9f\xc0\x00\xf3\xf8\x0e\x12"),
	c: []byte("\xd6\x03\x2c\xe6\x1f\x2f\xb3\xc2\x40\xeb\x3c\xf6\xa3\x32\x37\xef\x2b\x6a\x16\xf4\x29\x3c\x22\xb4" +
		"\x55\xe2\x61\xcf\xfd\x21\x7a\xd5\xb4\x94\x7c\x2d\x73\xe6\x30\x05\xee\xd2\xdc\x2b\x35\x93\xd1\x65"),
}

// highRange returns the profile's template H-1, H-2, H-3 or H-6.
func highRange(algorithm tpm2.TPMIAlgPublic, bits tpm2.TPMKeyBits) tpm2.TPMTPublic {
	hash, policies, aesBits, curve := tpm2.TPMAlgSHA256, policies256, tpm2.TPMKeyBits(128), tpm2.TPMECCNistP256
	if bits == 384 || bits == 3072 {
		hash, policies, aesBits, curve = tpm2.TPMAlgSHA384, policies384, 256, tpm2.TPMECCNistP384
	}
	cipher := tpm2.TPMTSymDefObject{
		Algorithm: tpm2.TPMAlgAES,
		KeyBits:   tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, aesBits),
		Mode:      tpm2.NewTPMUSymMode(tpm2.TPMAlgAES, tpm2.TPMAlgCFB),
	}
	template := tpm2.TPMTPublic{
		Type:    algorithm,
		NameAlg: hash,
		ObjectAttributes: tpm2.TPMAObject{
			FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true,
			UserWithAuth: true, AdminWithPolicy: true, Restricted: true, Decrypt: true,
		},
		AuthPolicy: tpm2.TPM2BDigest{Buffer: policies.b},
	}
	if algorithm == tpm2.TPMAlgRSA {
		template.Parameters = tpm2.NewTPMUPublicParms(algorithm, &tpm2.TPMSRSAParms{Symmetric: cipher, KeyBits: bits})
		template.Unique = tpm2.NewTPMUPublicID(algorithm, &tpm2.TPM2BPublicKeyRSA{})
	} else {
		template.Parameters = tpm2.NewTPMUPublicParms(algorithm, &tpm2.TPMSECCParms{Symmetric: cipher, CurveID: curve})
		template.Unique = tpm2.NewTPMUPublicID(algorithm, &tpm2.TPMSECCPoint{})
	}
	return template
}

// akMark is the AK's policy. No session can reach it; it tells this package's keys from other programs'.
var akMark = sha256.Sum256([]byte("berth attestation key"))

// akTemplates has ECC first, since chips make such a key far sooner.
var akTemplates = []tpm2.TPMTPublic{
	akTemplate(tpm2.TPMAlgECC, tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{
		Scheme: tpm2.TPMTECCScheme{
			Scheme:  tpm2.TPMAlgECDSA,
			Details: tpm2.NewTPMUAsymScheme(tpm2.TPMAlgECDSA, &tpm2.TPMSSigSchemeECDSA{HashAlg: tpm2.TPMAlgSHA256}),
		},
		CurveID: tpm2.TPMECCNistP256,
	})),
	akTemplate(tpm2.TPMAlgRSA, tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{
		Scheme: tpm2.TPMTRSAScheme{
			Scheme:  tpm2.TPMAlgRSASSA,
			Details: tpm2.NewTPMUAsymScheme(tpm2.TPMAlgRSASSA, &tpm2.TPMSSigSchemeRSASSA{HashAlg: tpm2.TPMAlgSHA256}),
		},
		KeyBits: 2048,
	})),
}

func akTemplate(algorithm tpm2.TPMIAlgPublic, parameters tpm2.TPMUPublicParms) tpm2.TPMTPublic {
	return tpm2.TPMTPublic{
		Type:    algorithm,
		NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{
			FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true,
			UserWithAuth: true, Restricted: true, SignEncrypt: true,
			// Otherwise each power cut after a use counts as a wrong password, and a few of them lock the TPM.
			NoDA: true,
		},
		AuthPolicy: tpm2.TPM2BDigest{Buffer: akMark[:]},
		Parameters: parameters,
	}
}

// fitsTemplate reports whether a key equals a template in all but the key material.
func fitsTemplate(key, template tpm2.TPMTPublic) bool {
	if key.Type != template.Type {
		return false
	}
	key.Unique = template.Unique
	return bytes.Equal(tpm2.Marshal(key), tpm2.Marshal(template))
}
