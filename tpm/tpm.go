package tpm

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/google/go-tpm/tpm2"
)

// DefaultPath is Linux's TPM device with the kernel's resource manager.
const DefaultPath = "/dev/tpmrm0"

// TPM is a host's TPM. It is safe for concurrent use. Between calls it holds no connection and nothing in the TPM, so
// other programs get their turn and a TPM that restarts needs no new Open.
type TPM struct {
	path     string
	timeout  time.Duration
	password []byte

	mu     sync.Mutex
	closed bool
	// saved holds the keys made so far, by template, as only the TPM can read them. Loading one is far quicker.
	saved map[string]tpm2.TPMSContext
}

// Option changes how [Open] uses a TPM.
type Option func(*TPM)

// WithPassword gives the password of the endorsement hierarchy, the only one that this package uses. It is ignored
// where none is set, so one configuration serves a mixed fleet. A wrong one does not count towards a lockout.
func WithPassword(password []byte) Option { return func(t *TPM) { t.password = password } }

// Open checks that a usable TPM 2.0 answers at path, a character device or a Unix socket. If nothing is there, the
// error matches [os.ErrNotExist]. A socket must serve one connection at a time, as swtpm does, or keep its clients'
// handles apart. It has 30 seconds to answer each command, and five minutes to make a key.
func Open(path string, options ...Option) (*TPM, error) {
	return open(path, commandTimeout, options...)
}

func open(path string, timeout time.Duration, options ...Option) (*TPM, error) {
	t := &TPM{path: path, timeout: timeout, saved: map[string]tpm2.TPMSContext{}}
	for _, option := range options {
		option(t)
	}
	if err := t.use(func(*conn) error { return nil }); err != nil {
		return nil, err
	}
	return t, nil
}

// Close waits for a call in progress and ends the TPM's use.
func (t *TPM) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed, t.saved = true, nil
	return nil
}

// Keys returns the public keys, which are the same on every run. On a real chip the first call can take many seconds.
func (t *TPM) Keys() (Keys, error) {
	var keys Keys
	err := t.withKeys(func(c *conn, ek, ak *key) (err error) {
		keys = Keys{EK: tpm2.Marshal(ek.public), AK: tpm2.Marshal(ak.public)}
		keys.Banks, err = c.activeBanks()
		return err
	})
	return keys, err
}

// Prove answers a challenge for this TPM's keys and vouches for the binding, which is [BindingSize] bytes long.
func (t *TPM) Prove(c Challenge, binding []byte) (Proof, error) {
	if err := checkBinding(binding); err != nil {
		return Proof{}, err
	}
	if size := len(c.Credential) + len(c.Seed); size > maxChallenge {
		return Proof{}, fmt.Errorf("the challenge is %d bytes long, over the limit of %d", size, maxChallenge)
	}
	var proof Proof
	err := t.withKeys(func(conn *conn, ek, ak *key) error {
		secret, err := conn.activate(ek, ak, c)
		if err != nil {
			return err
		}
		if proof, err = conn.quote(ak, c.Bank, binding); err != nil {
			return err
		}
		proof.MAC = mac(secret, proof.Quote)
		return nil
	})
	return proof, err
}

// maxChallenge fits a challenge for an RSA-4096 key, and keeps the command within every TPM's buffer.
const maxChallenge = 768

func (c *conn) activate(ek, ak *key, challenge Challenge) (secret []byte, err error) {
	session, _, err := tpm2.PolicySession(c, ek.public.NameAlg, 16)
	if err != nil {
		return nil, fmt.Errorf("start a session: %w", err)
	}
	defer c.release(session.Handle(), &err)
	if err := c.satisfyEKPolicy(ek, session.Handle()); err != nil {
		return nil, fmt.Errorf("authorise the endorsement key: %w", err)
	}
	response, err := tpm2.ActivateCredential{
		ActivateHandle: ak.NamedHandle,
		KeyHandle:      tpm2.AuthHandle{Handle: ek.Handle, Name: ek.Name, Auth: session},
		CredentialBlob: tpm2.TPM2BIDObject{Buffer: challenge.Credential},
		Secret:         tpm2.TPM2BEncryptedSecret{Buffer: challenge.Seed},
	}.Execute(c)
	if err == nil {
		return response.CertInfo.Buffer, nil
	}
	var fault tpm2.TPMFmt1Error
	inParameter := false
	if errors.As(err, &fault) {
		inParameter, _ = fault.Parameter()
	}
	// libtpms reports a seed that RSA cannot decrypt as a failure of the TPM, which goes on working.
	if inParameter || errors.Is(err, tpm2.TPMRCFailure) {
		return nil, fmt.Errorf("the challenge is damaged or is for another TPM (%s)", err.Error())
	}
	return nil, fmt.Errorf("open the challenge: %w", err)
}

// use runs f on a connection of its own.
func (t *TPM) use(f func(*conn) error) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer func() {
		if err != nil {
			err = fmt.Errorf("TPM %s: %w", t.path, err)
		}
	}()
	if t.closed {
		return os.ErrClosed
	}
	c, err := dial(t.path, t.timeout)
	if err != nil {
		return err
	}
	defer c.stream.Close()
	if err := c.checkEndorsement(t.password); err != nil {
		return c.explain(err)
	}
	return c.explain(f(c))
}

// withKeys runs f with both keys loaded. reclaim depends on the AK being the first in and the last out.
func (t *TPM) withKeys(f func(c *conn, ek, ak *key) error) error {
	return t.use(func(c *conn) (err error) {
		kind, err := c.chooseEK()
		if err != nil {
			return fmt.Errorf("choose the endorsement key: %w", err)
		}
		template, err := c.ekTemplate(kind)
		if err != nil {
			return err
		}
		if err := c.reclaim(template); err != nil {
			return fmt.Errorf("clean up after an interrupted run: %w", err)
		}
		ak, err := t.loadAK(c)
		if err != nil {
			return fmt.Errorf("make the attestation key: %w", err)
		}
		defer c.release(ak.Handle, &err)
		ek := c.persistentEK(kind, template)
		if ek == nil {
			if ek, err = t.loadPrimary(c, template); err != nil {
				return fmt.Errorf("make the %s endorsement key: %w", kind.name, err)
			}
		}
		defer c.release(ek.Handle, &err)
		return f(c, ek, ak)
	})
}

func (t *TPM) loadAK(c *conn) (*key, error) {
	for _, template := range akTemplates {
		supported, err := c.supports(template)
		if err != nil {
			return nil, err
		}
		if supported {
			return t.loadPrimary(c, template)
		}
	}
	return nil, errors.New("it can sign with neither P-256 nor RSA-2048")
}

// loadPrimary loads the key that the template and the endorsement seed determine.
func (t *TPM) loadPrimary(c *conn, template tpm2.TPMTPublic) (*key, error) {
	handle, err := t.restoreOrCreate(c, template)
	if err != nil {
		return nil, err
	}
	k, err := c.readKey(handle)
	if err != nil {
		c.release(handle, &err)
	}
	return k, err
}

func (t *TPM) restoreOrCreate(c *conn, template tpm2.TPMTPublic) (tpm2.TPMHandle, error) {
	id := string(tpm2.Marshal(template))
	if context, ok := t.saved[id]; ok {
		// This fails once the TPM has been reset.
		if restored, err := (tpm2.ContextLoad{Context: context}).Execute(c); err == nil {
			return restored.LoadedHandle, nil
		}
	}
	created, err := tpm2.CreatePrimary{PrimaryHandle: c.endorsement(), InPublic: tpm2.New2B(template)}.Execute(c)
	if err != nil {
		return 0, err
	}
	if saved, err := (tpm2.ContextSave{SaveHandle: created.ObjectHandle}).Execute(c); err == nil {
		t.saved[id] = saved.Context
	}
	return created.ObjectHandle, nil
}
