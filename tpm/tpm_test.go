package tpm

import (
	"bytes"
	"errors"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"github.com/berth-project/berth/internal/swtpm"
)

func TestPowerCutsKeepTheIdentityAndCountNoFailure(t *testing.T) {
	eachKind(t, func(t *testing.T, sim *swtpm.TPM, _ ekKind) {
		first := attest(t, sim.Socket())
		tpm, err := Open(sim.Socket())
		check(t, err)
		for range 8 { // swtpm locks after three
			check(t, sim.Kill())
			check(t, sim.Start())
			proof, err := tpm.Prove(first.challenge, testBinding)
			check(t, err)
			_, err = Verify(first.keys, first.secret, testBinding, proof)
			check(t, err)
		}
		direct(t, sim.Socket(), func(c *conn) {
			if failures, err := c.property(tpm2.TPMPTLockoutCounter); err != nil || failures != 0 {
				t.Errorf("the TPM counts %d failures (%v)", failures, err)
			}
		})
		check(t, sim.Stop())
		check(t, sim.Start())
		if !reflect.DeepEqual(attest(t, sim.Socket()).keys, first.keys) {
			t.Error("the keys changed")
		}
	})
}

// An index without noDA also shows that the power cuts of these tests are ones that a TPM counts.
func TestLockoutIsExplained(t *testing.T) {
	sim := swtpm.New(t)
	check(t, sim.Start())
	writeNV(t, sim.Socket(), tpm2.TPMRHPlatform, ekKinds[0].nonce, []byte("nonce"), false)
	for range 3 {
		check(t, keysError(sim.Socket()))
		check(t, sim.Kill())
		check(t, sim.Start())
	}
	wantError(t, keysError(sim.Socket()), "in lockout", "wait 16m40s", "tpm2_dictionarylockout")
}

func TestOnlyTheEndorsementPasswordIsNeeded(t *testing.T) {
	path := swtpm.Start(t)
	setPassword := func(hierarchy tpm2.TPMHandle) {
		direct(t, path, func(c *conn) {
			_, err := tpm2.HierarchyChangeAuth{AuthHandle: hierarchy, NewAuth: tpm2.TPM2BAuth{Buffer: []byte("password")}}.Execute(c)
			check(t, err)
		})
	}
	writeNV(t, path, tpm2.TPMRHPlatform, ekKinds[0].nonce, []byte("nonce"), true)
	setPassword(tpm2.TPMRHOwner)
	setPassword(tpm2.TPMRHLockout)
	attest(t, path)
	setPassword(tpm2.TPMRHEndorsement)
	wantError(t, keysError(path), "endorsement hierarchy has a password", "tpm2_changeauth")
}

func TestFailedAttemptsLeaveNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, sim *swtpm.TPM, kind ekKind) {
		other := swtpm.Start(t)
		certify(t, other, kind)
		good, foreign := attest(t, sim.Socket()).challenge, attest(t, other).challenge
		tpm, err := Open(sim.Socket())
		check(t, err)
		for range 10 {
			for _, bad := range []Challenge{{}, foreign, {Credential: foreign.Credential, Seed: good.Seed}} {
				_, err := tpm.Prove(bad, testBinding)
				wantError(t, err, "damaged or is for another TPM")
				wantHandles(t, sim.Socket())
			}
		}
		_, err = tpm.Prove(Challenge{Seed: make([]byte, 1<<16)}, testBinding)
		wantError(t, err, "over the limit")
		_, err = tpm.Prove(good, nil)
		wantError(t, err, "binding is 0 bytes")
		attest(t, sim.Socket())
	})
}

// eachStep runs Prove with a fault at its first command, then at its second, and so on to its end.
func eachStep(t *testing.T, path string, fault func(command []byte, forward func() []byte) []byte, after func()) {
	challenge := attest(t, path).challenge
	var remaining atomic.Int32
	tpm, err := Open(relay(t, path, func(command []byte, forward func() []byte) []byte {
		if remaining.Add(-1) == 0 {
			return fault(command, forward)
		}
		return forward()
	}))
	check(t, err)
	_, err = tpm.Keys()
	check(t, err)
	for step := int32(1); ; step++ {
		remaining.Store(step)
		_, err := tpm.Prove(challenge, testBinding)
		if remaining.Load() > 0 {
			check(t, err)
			return
		}
		after()
	}
}

func TestRefusalAtAnyStepLeavesNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, sim *swtpm.TPM, _ ekKind) {
		eachStep(t, sim.Socket(), func(command []byte, forward func() []byte) []byte {
			if isCommand(command, tpm2.TPMCCFlushContext) {
				return forward()
			}
			return refusal(tpm2.TPMRCCanceled)
		}, func() { wantHandles(t, sim.Socket()) })
	})
}

// To the TPM, a killed process is a connection that ends after some command.
func TestDeathAtAnyStepIsCleanedUp(t *testing.T) {
	eachKind(t, func(t *testing.T, sim *swtpm.TPM, _ ekKind) {
		path := sim.Socket()
		var foreign []tpm2.TPMHandle
		direct(t, path, func(c *conn) {
			created, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(tpm2.ECCSRKTemplate)}.Execute(c)
			check(t, err)
			session, _, err := tpm2.HMACSession(c, tpm2.TPMAlgSHA256, 16)
			check(t, err)
			foreign = []tpm2.TPMHandle{created.ObjectHandle, session.Handle()}
		})
		next, err := Open(path)
		check(t, err)
		most := 0
		eachStep(t, path, func(_ []byte, forward func() []byte) []byte { forward(); return nil }, func() {
			most = max(most, len(loadedHandles(t, path))-len(foreign))
			_, err := next.Keys()
			check(t, err)
			wantHandles(t, path, foreign...)
		})
		if most != 3 {
			t.Errorf("the dead runs left at most %d handles, want two keys and a session", most)
		}
	})
}

func TestOtherProgramsKeysAreKept(t *testing.T) {
	path := swtpm.Start(t)
	direct(t, path, func(c *conn) {
		for range 2 {
			_, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(tpm2.RSAEKTemplate)}.Execute(c)
			check(t, err)
		}
	})
	before := loadedHandles(t, path)
	wantError(t, keysError(path), "other programs' keys", DefaultPath)
	wantHandles(t, path, before...)
}

func TestRetryAnswersAreRetried(t *testing.T) {
	answers := []tpm2.TPMRC{tpm2.TPMRCRetry, tpm2.TPMRCYielded, tpm2.TPMRCTesting, tpm2.TPMRCSuccess}
	n := -1
	attest(t, relay(t, swtpm.Start(t), func(_ []byte, forward func() []byte) []byte {
		if n = (n + 1) % len(answers); answers[n] != tpm2.TPMRCSuccess {
			return refusal(answers[n])
		}
		return forward()
	}))
}

func TestOpenExplainsWhatIsNoTPM(t *testing.T) {
	path := swtpm.Start(t)
	answering := func(response []byte) string {
		return relay(t, path, func([]byte, func() []byte) []byte { return response })
	}
	for want, path := range map[string]string{
		"not a character device": t.TempDir(),
		"read the answer":        answering(nil),
		"not a TPM 2.0":          answering(bytes.Repeat([]byte{0xff}, headerSize)),
		"TPM 1.2":                answering([]byte{0, 0xc4, 0, 0, 0, 10, 0, 0, 0, 10}),
		"never started":          answering(refusal(tpm2.TPMRCInitialize)),
	} {
		_, err := Open(path)
		wantError(t, err, path, want)
	}
	if _, err := Open(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v for a missing path", err)
	}
	if _, err := open(answering(refusal(tpm2.TPMRCRetry)), 300*time.Millisecond); err == nil {
		t.Error("opened a TPM that only ever asks for a retry")
	}
}

func TestHungSocketTimesOut(t *testing.T) {
	path := swtpm.Start(t)
	holder, err := net.Dial("unix", path)
	check(t, err)
	defer holder.Close()
	_, err = open(path, 50*time.Millisecond)
	wantError(t, err, "no answer in 50ms")
}

func TestClosedTPMIsRefused(t *testing.T) {
	tpm, err := Open(swtpm.Start(t))
	check(t, err)
	check(t, tpm.Close())
	if _, err := tpm.Keys(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestDeathDuringACommandIsCleanedUp(t *testing.T) {
	path := swtpm.Start(t)
	for range 5 {
		direct(t, path, func(c *conn) {
			_, err := tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHEndorsement, InPublic: tpm2.New2B(akTemplates[1])}.Execute(hangUp{c})
			wantError(t, err, "hung up")
		})
		attest(t, path)
		wantHandles(t, path)
	}
}

// hangUp sends a command and does not wait for the answer.
type hangUp struct{ c *conn }

func (h hangUp) Send(command []byte) ([]byte, error) {
	_, err := h.c.stream.Write(command)
	return nil, errors.Join(err, errors.New("hung up"))
}
