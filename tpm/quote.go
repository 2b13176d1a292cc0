package tpm

import (
	"bytes"
	"crypto"
	_ "crypto/sha1" // for Bank.Hash
	"crypto/sha256"
	_ "crypto/sha512" // for Bank.Hash
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

// Bank names a set of PCRs by its hash function.
type Bank string

// The banks that can be quoted.
const (
	SHA256 Bank = "sha256"
	SHA384 Bank = "sha384"
	SHA1   Bank = "sha1"
)

// Banks returns the banks that can be quoted, the preferred one first.
func Banks() []Bank { return []Bank{SHA256, SHA384, SHA1} }

var bankAlgorithms = map[Bank]tpm2.TPMIAlgHash{SHA256: tpm2.TPMAlgSHA256, SHA384: tpm2.TPMAlgSHA384, SHA1: tpm2.TPMAlgSHA1}

// Hash returns the bank's hash function, or zero if it is not among [Banks].
func (b Bank) Hash() crypto.Hash {
	h, _ := bankAlgorithms[b].Hash()
	return h
}

// QuotedPCRs returns the indices that a proof covers. PCR 10 is left out: Linux extends it for the files that it
// opens, so it has no value to expect, and on a busy host it would not hold still for a quote.
func QuotedPCRs() []int { return []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15} }

// PCRs are the values of one bank, by index.
type PCRs struct {
	Bank   Bank
	Values map[int][]byte
}

func (p PCRs) clone() PCRs {
	values := make(map[int][]byte, len(p.Values))
	for i, value := range p.Values {
		values[i] = bytes.Clone(value)
	}
	return PCRs{p.Bank, values}
}

// bank is the one to ask for, or "" if none is active.
func (k Keys) bank() Bank {
	for _, b := range Banks() {
		if slices.Contains(k.Banks, b) {
			return b
		}
	}
	return ""
}

// selection is what a quote for the bank b asks for. SHA-256 is always among it, since a TPM answers with no PCR for a
// bank that is not active. So a host cannot pass over that bank for one that its firmware has left for it to fill.
func selection(b Bank) tpm2.TPMLPCRSelection {
	s := selectPCRs(SHA256, QuotedPCRs())
	if b != SHA256 && b != "" {
		s.PCRSelections = append(s.PCRSelections, selectPCRs(b, QuotedPCRs()).PCRSelections...)
	}
	return s
}

func selectPCRs(b Bank, indices []int) tpm2.TPMLPCRSelection {
	mask := make([]byte, 3)
	for _, i := range indices {
		mask[i/8] |= 1 << (i % 8)
	}
	return tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{{Hash: bankAlgorithms[b], PCRSelect: mask}}}
}

func selected(s tpm2.TPMSPCRSelection) (indices []int) {
	for i := range 8 * len(s.PCRSelect) {
		if s.PCRSelect[i/8]&(1<<(i%8)) != 0 {
			indices = append(indices, i)
		}
	}
	return indices
}

// activeBanks asks, since reading a bank that is not active gives no value and no error.
func (c *conn) activeBanks() (active []Bank, err error) {
	response, err := tpm2.GetCapability{Capability: tpm2.TPMCapPCRs, PropertyCount: 1}.Execute(c)
	if err != nil {
		return nil, fmt.Errorf("list the PCR banks: %w", err)
	}
	list, err := response.CapabilityData.Data.AssignedPCR()
	if err != nil {
		return nil, fmt.Errorf("list the PCR banks: %w", err)
	}
	for _, b := range Banks() {
		if slices.ContainsFunc(list.PCRSelections, func(s tpm2.TPMSPCRSelection) bool {
			return s.Hash == bankAlgorithms[b] && len(selected(s)) > 0
		}) {
			active = append(active, b)
		}
	}
	return active, nil
}

func (c *conn) readPCRs(b Bank) (map[int][]byte, error) {
	if b == "" {
		return nil, nil
	}
	const perRead = 8
	values := map[int][]byte{}
	for indices := range slices.Chunk(QuotedPCRs(), perRead) {
		response, err := tpm2.PCRRead{PCRSelectionIn: selectPCRs(b, indices)}.Execute(c)
		if err != nil {
			return nil, fmt.Errorf("read the %s PCRs: %w", b, err)
		}
		if len(response.PCRValues.Digests) != len(indices) {
			return nil, fmt.Errorf("its %s bank lacks some of PCRs %v; activate the bank in the firmware's settings", b, indices)
		}
		for i, index := range indices {
			values[index] = response.PCRValues.Digests[i].Buffer
		}
	}
	return values, nil
}

// quoteAttempts outlasts the few extensions that systemd makes while a host starts.
const quoteAttempts = 10

// quote signs the binding and the PCRs, again if one of them was extended between the reading and the signing.
func (c *conn) quote(ak *key, b Bank, binding []byte) (Proof, error) {
	if b != "" && b.Hash() == 0 {
		return Proof{}, fmt.Errorf("the challenge asks for the unknown PCR bank %.20q", b)
	}
	for range quoteAttempts {
		values, err := c.readPCRs(b)
		if err != nil {
			return Proof{}, err
		}
		response, err := tpm2.Quote{SignHandle: ak.NamedHandle, QualifyingData: tpm2.TPM2BData{Buffer: binding}, PCRSelect: selection(b)}.Execute(c)
		if err != nil {
			return Proof{}, fmt.Errorf("sign the binding: %w", err)
		}
		quote, err := response.Quoted.Contents()
		if err != nil {
			return Proof{}, fmt.Errorf("read the quote: %w", err)
		}
		if err := checkPCRs(quote, b, values); !errors.Is(err, errOtherValues) {
			return Proof{Quote: response.Quoted.Bytes(), Signature: tpm2.Marshal(response.Signature), PCRs: values}, err
		}
	}
	return Proof{}, fmt.Errorf("its PCRs changed during each of %d quotes; stop the program that keeps extending them", quoteAttempts)
}

var errOtherValues = errors.New("the PCR values are not those that the TPM quoted")

// checkPCRs makes sure that a quote covers exactly what was asked for, and that these are the values behind it.
func checkPCRs(quote *tpm2.TPMSAttest, b Bank, values map[int][]byte) error {
	info, err := quote.Attested.Quote()
	if err != nil {
		return err
	}
	if !slices.EqualFunc(info.PCRSelect.PCRSelections, selection(b).PCRSelections, func(got, asked tpm2.TPMSPCRSelection) bool {
		if asked.Hash != bankAlgorithms[b] {
			asked.PCRSelect = nil
		}
		return got.Hash == asked.Hash && slices.Equal(selected(got), selected(asked))
	}) {
		return errors.New("the quote does not cover exactly the PCRs that were asked for")
	}
	var indices []int
	if b != "" {
		indices = QuotedPCRs()
	}
	digest := sha256.New()
	for _, i := range indices {
		// The digest is over the values end to end, so bytes could otherwise be moved from one to the next.
		if len(values[i]) != b.Hash().Size() {
			return fmt.Errorf("the value of PCR %d is %d bytes long, not %d", i, len(values[i]), b.Hash().Size())
		}
		digest.Write(values[i])
	}
	if len(values) != len(indices) || !bytes.Equal(digest.Sum(nil), info.PCRDigest.Buffer) {
		return errOtherValues
	}
	return nil
}
