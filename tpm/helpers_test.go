package tpm

import (
	"bytes"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-tpm/tpm2"

	"github.com/berth-project/berth/internal/swtpm"
)

var testBinding = bytes.Repeat([]byte{7}, BindingSize)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

// exchange is one whole attestation.
type exchange struct {
	keys      Keys
	challenge Challenge
	secret    []byte
	proof     Proof
}

func attest(t testing.TB, path string) exchange {
	t.Helper()
	tpm, err := Open(path)
	check(t, err)
	defer tpm.Close()
	var e exchange
	e.keys, err = tpm.Keys()
	check(t, err)
	e.challenge, e.secret, err = NewChallenge(e.keys)
	check(t, err)
	e.proof, err = tpm.Prove(e.challenge, testBinding)
	check(t, err)
	attested, err := Verify(e.keys, e.secret, testBinding, e.proof)
	check(t, err)
	if !bytes.Equal(attested.EKPublicKey(), e.ek(t)) {
		t.Fatal("the attested key is not the EK")
	}
	return e
}

func (e exchange) ek(t testing.TB) []byte {
	t.Helper()
	pkix, err := e.keys.EKPublicKey()
	check(t, err)
	return pkix
}

// direct sends commands as another program would.
func direct(t testing.TB, path string, f func(*conn)) {
	t.Helper()
	c, err := dial(path, commandTimeout)
	check(t, err)
	defer c.stream.Close()
	f(c)
}

func loadedHandles(t testing.TB, path string) (handles []tpm2.TPMHandle) {
	t.Helper()
	direct(t, path, func(c *conn) {
		for _, kind := range []tpm2.TPMHT{tpm2.TPMHTTransient, tpm2.TPMHTHMACSession, tpm2.TPMHTPolicySession} {
			list, err := c.loaded(kind)
			check(t, err)
			handles = append(handles, list...)
		}
	})
	return handles
}

func wantHandles(t testing.TB, path string, want ...tpm2.TPMHandle) {
	t.Helper()
	if got := loadedHandles(t, path); !slices.Equal(got, want) {
		t.Fatalf("the TPM holds handles %x, want %x", got, want)
	}
}

// writeNV defines and fills an index. The platform hierarchy stands for the TPM's maker.
func writeNV(t testing.TB, path string, by, handle tpm2.TPMHandle, data []byte, noDA bool) {
	t.Helper()
	index := tpm2.TPMSNVPublic{NVIndex: handle, NameAlg: tpm2.TPMAlgSHA256, DataSize: uint16(len(data)), Attributes: tpm2.TPMANV{
		PPWrite: true, OwnerWrite: true, AuthRead: true, NoDA: noDA, PlatformCreate: by == tpm2.TPMRHPlatform,
	}}
	name, err := tpm2.NVName(&index)
	check(t, err)
	direct(t, path, func(c *conn) {
		_, err := tpm2.NVDefineSpace{AuthHandle: by, PublicInfo: tpm2.New2B(index)}.Execute(c)
		check(t, err)
		for offset := 0; offset < len(data); offset += 512 {
			_, err = tpm2.NVWrite{
				AuthHandle: by, NVIndex: tpm2.NamedHandle{Handle: handle, Name: *name},
				Data: tpm2.TPM2BMaxNVBuffer{Buffer: data[offset:min(offset+512, len(data))]}, Offset: uint16(offset),
			}.Execute(c)
			check(t, err)
		}
	})
}

// certify marks a kind of EK as the maker's choice.
func certify(t testing.TB, path string, kind ekKind) {
	t.Helper()
	writeNV(t, path, tpm2.TPMRHPlatform, kind.certificate, []byte("certificate"), true)
}

// makeKey returns the endorsement hierarchy's key for a template, and persists it unless the handle is zero.
func makeKey(t testing.TB, path string, template tpm2.TPMTPublic, persistAt tpm2.TPMHandle) (public []byte) {
	t.Helper()
	direct(t, path, func(c *conn) {
		created, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(template)}.Execute(c)
		check(t, err)
		if persistAt != 0 {
			object := tpm2.NamedHandle{Handle: created.ObjectHandle, Name: created.Name}
			_, err = tpm2.EvictControl{Auth: tpm2.TPMRHOwner, ObjectHandle: object, PersistentHandle: persistAt}.Execute(c)
			check(t, err)
		}
		check(t, c.flush(created.ObjectHandle))
		public = created.OutPublic.Bytes()
	})
	return public
}

func eachKind(t *testing.T, f func(t *testing.T, sim *swtpm.TPM, kind ekKind)) {
	for _, kind := range ekKinds {
		t.Run(kind.name, func(t *testing.T) {
			sim := swtpm.New(t)
			check(t, sim.Start())
			certify(t, sim.Socket(), kind)
			f(t, sim, kind)
		})
	}
}

// relay puts a socket in front of a TPM. For each command, answer gives the response, or nil to hang up.
// Responses go out a byte at a time.
func relay(t testing.TB, path string, answer func(command []byte, forward func() []byte) []byte) string {
	t.Helper()
	listener, err := net.Listen("unix", filepath.Join(swtpm.New(t).Dir, "relay"))
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	serve := func(client net.Conn) {
		defer client.Close()
		// swtpm queues hardly any connections and refuses the rest, so only a client that gets through makes one.
		var upstream *conn
		defer func() {
			if upstream != nil {
				upstream.stream.Close()
			}
		}()
		for buffer := make([]byte, maxResponse); ; {
			n, err := client.Read(buffer)
			if err != nil {
				return
			}
			response := answer(buffer[:n], func() []byte {
				if upstream == nil {
					if upstream, err = dial(path, commandTimeout); err != nil {
						t.Errorf("the relay cannot reach swtpm: %v", err)
						return nil
					}
				}
				response, _ := upstream.exchange(buffer[:n], commandTimeout)
				return response
			})
			if response == nil {
				return
			}
			for i := range response {
				_, _ = client.Write(response[i : i+1])
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			serve(client)
		}
	}()
	return listener.Addr().String()
}

func refusal(rc tpm2.TPMRC) []byte {
	return []byte{0x80, 1, 0, 0, 0, 10, 0, 0, byte(rc >> 8), byte(rc)}
}

func isCommand(command []byte, cc tpm2.TPMCC) bool { return tpm2.TPMCC(code(command)) == cc }

// without makes a TPM deny that it has an algorithm, since swtpm cannot be run without one.
func without(t testing.TB, path string, algorithm tpm2.TPMAlgID) string {
	return relay(t, path, func(command []byte, forward func() []byte) []byte {
		if isCommand(command, tpm2.TPMCCTestParms) && command[headerSize+1] == byte(algorithm) {
			return refusal(tpm2.TPMRCType + 0x140) // in the first parameter
		}
		return forward()
	})
}
