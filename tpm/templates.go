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
	{"P-384", p384EKTemplate, 0x01c00016, 0, 0x01c00017, 0x81010016},
}

// The profile's SHA-384 policies. A asks for the endorsement hierarchy's password, C defers to a policy in NV, and B
// is either of them.
var (
	policyA384 = []byte("\x8b\xbf\x22\x66\x53\x7c\x17\x1c\xb5\x6e\x40\x3c\x4d\xc1\xd4\xb6\x4f\x43\x26\x11\xdc\x38\x6e\x6f" +
		"\x53\x20\x50\xc3\x27\x8c\x93\x0e\x14\x3e\x8b\xb1\x13\x38\x24\xcc\xb4\x31\x05\x38\x71\xc6\xdb\x53")
	policyB384 = []byte("\xb2\x6e\x7d\x28\xd1\x1a\x50\xbc\x53\xd8\x82\xbc\xf5\xfd\x3a\x1a\x07\x41\x48\xbb\x35\xd3\xb4\xe4" +
		"\xcb\x1c\x0a\xd9\xbd\xe4\x19\xca\xcb\x47\xba\x09\x69\x96\x46\x15\x0f\x9f\xc0\x00\xf3\xf8\x0e\x12")
	policyC384 = []byte("\xd6\x03\x2c\xe6\x1f\x2f\xb3\xc2\x40\xeb\x3c\xf6\xa3\x32\x37\xef\x2b\x6a\x16\xf4\x29\x3c\x22\xb4" +
		"\x55\xe2\x61\xcf\xfd\x21\x7a\xd5\xb4\x94\x7c\x2d\x73\xe6\x30\x05\xee\xd2\xdc\x2b\x35\x93\xd1\x65")
)

// p384EKTemplate is the profile's template H-3.
var p384EKTemplate = tpm2.TPMTPublic{
	Type:    tpm2.TPMAlgECC,
	NameAlg: tpm2.TPMAlgSHA384,
	ObjectAttributes: tpm2.TPMAObject{
		FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true,
		UserWithAuth: true, AdminWithPolicy: true, Restricted: true, Decrypt: true,
	},
	AuthPolicy: tpm2.TPM2BDigest{Buffer: policyB384},
	Parameters: tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{
		Symmetric: tpm2.TPMTSymDefObject{
			Algorithm: tpm2.TPMAlgAES,
			KeyBits:   tpm2.NewTPMUSymKeyBits(tpm2.TPMAlgAES, tpm2.TPMKeyBits(256)),
			Mode:      tpm2.NewTPMUSymMode(tpm2.TPMAlgAES, tpm2.TPMAlgCFB),
		},
		CurveID: tpm2.TPMECCNistP384,
	}),
	Unique: tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{}),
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
