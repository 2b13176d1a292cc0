package swtpm

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"testing"
	"unicode/utf16"
)

// Event is one measurement of a simulated firmware.
type Event struct {
	PCR  uint32
	Data []byte
}

// SecureBoot is the firmware's measurement of whether Secure Boot is on.
func SecureBoot(on bool) Event {
	data := []byte("\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c")
	data = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(data, 10), 1)
	for _, unit := range utf16.Encode([]rune("SecureBoot")) {
		data = binary.LittleEndian.AppendUint16(data, unit)
	}
	if on {
		return Event{7, append(data, 1)}
	}
	return Event{7, append(data, 0)}
}

// Log is the event log of a boot that measured these events with SHA-256.
func Log(events ...Event) []byte {
	const (
		noAction, action = 3, 0x80000007
		sha256ID         = "\x0b\x00"
		specID           = "Spec ID Event03\x00" + "\x00\x00\x00\x00\x00\x02\x00\x02" + "\x01\x00\x00\x00" + sha256ID + "\x20\x00" + "\x00"
	)
	word := func(n uint32) []byte { return binary.LittleEndian.AppendUint32(nil, n) }
	log := slices.Concat(word(0), word(noAction), make([]byte, 20), word(uint32(len(specID))), []byte(specID))
	for _, e := range events {
		digest := sha256.Sum256(e.Data)
		log = slices.Concat(log, word(e.PCR), word(action), word(1), []byte(sha256ID), digest[:], word(uint32(len(e.Data))), e.Data)
	}
	return log
}

// Boot restarts the TPM, measures the events as firmware would, and returns their log.
func (t *TPM) Boot(test testing.TB, events ...Event) []byte {
	test.Helper()
	must(test, t.Stop())
	must(test, t.Start())
	// TPM2_PCR_Extend, around its handle: one session with an empty password, and one SHA-256 digest.
	const head, tail = "\x80\x02\x00\x00\x00\x41\x00\x00\x01\x82", "\x00\x00\x00\x09\x40\x00\x00\x09\x00\x00\x00\x00\x00" + "\x00\x00\x00\x01\x00\x0b"
	for _, e := range events {
		digest := sha256.Sum256(e.Data)
		must(test, t.send(string(binary.BigEndian.AppendUint32([]byte(head), e.PCR))+tail+string(digest[:])))
	}
	return Log(events...)
}
