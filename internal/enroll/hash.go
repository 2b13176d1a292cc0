package enroll

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// Hash identifies a public key, of a CA or of a host: "sha256:" and the lower-case digest of its PKIX encoding.
type Hash string

const hashPrefix = "sha256:"

// HashKey hashes a public key in PKIX form, such as a certificate's RawSubjectPublicKeyInfo.
func HashKey(pkix []byte) Hash {
	sum := sha256.Sum256(pkix)
	return Hash(hashPrefix + hex.EncodeToString(sum[:]))
}

// ParseHash reads a hash as people paste it: in either case, with or without its prefix.
func ParseHash(s string) (Hash, error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(s)), hashPrefix)
	if raw, err := hex.DecodeString(digits); err != nil || len(raw) != sha256.Size {
		return "", fmt.Errorf("%q is not sha256: followed by 64 hexadecimal digits", s)
	}
	return Hash(hashPrefix + digits), nil
}

// Fingerprint is the start of the hash, in groups that two people can compare aloud. At 80 bits, nobody can make a
// second key to match it.
func (h Hash) Fingerprint() string {
	_, digits, _ := strings.Cut(string(h), ":")
	digits = fmt.Sprintf("%-20.20s", digits)
	return strings.Join([]string{digits[:4], digits[4:8], digits[8:12], digits[12:16], digits[16:]}, "-")
}
