// Package ekcert reads the certificates of TPMs' endorsement keys as makers really store them, and verifies them.
package ekcert

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-project/berth/internal/textfile"
)

// Parse returns the certificates in a file or in NV, in order: PEM, or DER end to end with any header or padding. It
// goes on past one that it cannot read, and returns the others along with the error.
func Parse(data []byte) (certs []*x509.Certificate, err error) {
	if text, _ := textfile.Clean(data); bytes.Contains(text, []byte("-----BEGIN ")) {
		certs, err = parsePEM(text)
	} else {
		certs, err = parseDER(data)
	}
	if len(certs) == 0 && err == nil {
		err = errors.New("there is no certificate in PEM or DER form")
	}
	return certs, err
}

func parsePEM(text []byte) (certs []*x509.Certificate, first error) {
	// Splitting first shows a damaged block, which pem.Decode would pass over in silence.
	const begin = "-----BEGIN CERTIFICATE-----"
	for i, part := range bytes.Split(text, []byte(begin))[1:] {
		block, _ := pem.Decode(append([]byte(begin), part...))
		var found []*x509.Certificate
		var err error
		if block != nil {
			found, err = parseDER(block.Bytes)
		}
		if len(found) == 0 && first == nil {
			first = fmt.Errorf("certificate %d: %w", i+1, cmp.Or(err, errors.New("it is cut short or damaged")))
		}
		certs = append(certs, found...)
	}
	return certs, first
}

// parseDER cuts each certificate at the length that it states, and keeps its bytes, which need not be strict DER.
func parseDER(data []byte) (certs []*x509.Certificate, first error) {
	for len(data) > 4 {
		// A certificate is a sequence of over 255 bytes that starts with another.
		if !bytes.HasPrefix(data, []byte{0x30, 0x82}) || data[4] != 0x30 {
			data = data[1:]
			continue
		}
		size := min(4+int(binary.BigEndian.Uint16(data[2:])), len(data))
		if cert, err := x509.ParseCertificate(data[:size]); err == nil {
			certs = append(certs, cert)
		} else if first == nil {
			first = err
		}
		data = data[size:]
	}
	return certs, first
}

// Chip is a TPM as its certificate names it.
type Chip struct{ Manufacturer, Model, Version string }

var subjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}

// ChipOf reads the directory name in which the TCG's profile has a certificate name its TPM.
func ChipOf(cert *x509.Certificate) (chip Chip) {
	var names []asn1.RawValue
	if i := slices.IndexFunc(cert.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(subjectAltName) }); i >= 0 {
		_, _ = asn1.Unmarshal(cert.Extensions[i].Value, &names) // Without them, the chip has no name.
	}
	fields := map[string]*string{"2.23.133.2.1": &chip.Manufacturer, "2.23.133.2.2": &chip.Model, "2.23.133.2.3": &chip.Version}
	for _, name := range names {
		var directory pkix.RDNSequence
		if _, err := asn1.Unmarshal(name.Bytes, &directory); err != nil {
			continue
		}
		for _, attribute := range slices.Concat(directory...) {
			if text, ok := attribute.Value.(string); ok && fields[attribute.Type.String()] != nil {
				*fields[attribute.Type.String()] = text
			}
		}
	}
	// The maker is given as "id:" and its four letters in hex.
	var letters []byte
	if _, err := fmt.Sscanf(chip.Manufacturer, "id:%x", &letters); err == nil {
		if name := strings.Trim(string(letters), "\x00 "); name != "" && !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }) {
			chip.Manufacturer = name
		}
	}
	return chip
}
