// Package bootlog replays a firmware's event log against a TPM's PCRs, and reads what the two prove together.
//
// A log is only the host's word. Its digests count once they add up to a quoted PCR, an event's data once it hashes to
// its digest, and an event's type never.
package bootlog

import (
	"bytes"
	"crypto/sha512"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/google/go-eventlog/register"
	"github.com/google/go-eventlog/tcg"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/tpm"
)

// FirmwarePCRs is how many PCRs, from 0, belong to the firmware. The operating system extends later ones without
// writing to this log.
const FirmwarePCRs = 8

var algorithms = map[tpm.Bank]register.HashAlg{tpm.SHA256: register.HashSHA256, tpm.SHA384: register.HashSHA384, tpm.SHA1: register.HashSHA1}

// Log is a parsed event log.
type Log struct{ parsed *tcg.EventLog }

// Parse reads a log in either of the TCG's formats. It may be hostile.
func Parse(raw []byte) (log Log, err error) {
	switch {
	case len(raw) == 0:
		return log, errors.New("the event log is empty")
	case len(raw) > enroll.MaxEventLog:
		return log, fmt.Errorf("the event log is larger than the limit of %d bytes", enroll.MaxEventLog)
	}
	if err = checkAlgorithms(raw); err == nil {
		log.parsed, err = tcg.ParseEventLog(raw, tcg.ParseOpts{AllowPadding: true})
	}
	if err != nil {
		return log, fmt.Errorf("the event log cannot be read: %.200s", err.Error())
	}
	return log, nil
}

// checkAlgorithms bounds the list in a log's first event. For each digest, the library walks that list and allocates
// what it says, so a long one would cost minutes.
func checkAlgorithms(raw []byte) error {
	const signatureAt, countAt, entrySize, maxAlgorithms = 32, 56, 4, 16
	if len(raw) < countAt+4 || !bytes.HasPrefix(raw[signatureAt:], []byte("Spec ID Event03")) {
		return nil
	}
	count, list := binary.LittleEndian.Uint32(raw[countAt:]), raw[countAt+4:]
	if count > maxAlgorithms {
		return fmt.Errorf("it names %d hash algorithms, and the limit is %d", count, maxAlgorithms)
	}
	for ; count > 0 && len(list) >= entrySize; count, list = count-1, list[entrySize:] {
		if size := binary.LittleEndian.Uint16(list[2:]); size > sha512.Size {
			return fmt.Errorf("it names a hash of %d bytes", size)
		}
	}
	return nil
}

// Banks returns those for which the log has digests, the preferred one first.
func (l Log) Banks() []tpm.Bank {
	return slices.DeleteFunc(tpm.Banks(), func(b tpm.Bank) bool { return !slices.Contains(l.parsed.Algs, algorithms[b]) })
}

// Replay works out what each PCR that the log mentions would hold.
func (l Log) Replay(bank tpm.Bank) (tpm.PCRs, error) {
	pcrs, size := tpm.PCRs{Bank: bank, Values: map[int][]byte{}}, bank.Hash().Size()
	var locality byte
	for _, e := range l.parsed.Events(algorithms[bank]) {
		if e.Type == tcg.NoAction {
			if rest, ok := bytes.CutPrefix(e.Data, []byte("StartupLocality\x00")); ok && e.Index == 0 && len(rest) == 1 {
				locality = rest[0]
			}
			continue
		}
		if len(e.Digest) != size {
			return pcrs, fmt.Errorf("an event for PCR %d has no %s digest", e.Index, bank)
		}
		before := pcrs.Values[e.Index]
		if before == nil {
			if before = make([]byte, size); e.Index == 0 {
				before[size-1] = locality
			}
		}
		pcrs.Values[e.Index] = sum(bank, before, e.Digest)
	}
	return pcrs, nil
}

func sum(bank tpm.Bank, parts ...[]byte) []byte {
	h := bank.Hash().New()
	for _, part := range parts {
		h.Write(part)
	}
	return h.Sum(nil)
}

// explain returns the events that add up to a PCR's value, or false if the log's do not.
func (l Log) explain(pcrs tpm.PCRs, index int) ([]tcg.Event, bool) {
	value := pcrs.Values[index]
	// The library knows of firmware that leaves out its last events. It also passes any value for a PCR with no events.
	events, err := l.parsed.Verify([]register.MR{register.PCR{Index: index, Digest: value, DigestAlg: pcrs.Bank.Hash()}})
	return events, err == nil && (len(events) > 0 || bytes.Equal(value, make([]byte, len(value))))
}
