package controllerlink

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hosttpm"
	"github.com/berth-project/berth/internal/textfile"
	"github.com/berth-project/berth/tpm"
)

// TPM says where a host's TPM is, and what goes with it.
type TPM = hosttpm.Settings

// ErrKey marks a failure of the host's TPM or key file.
var ErrKey = errors.New("the host's key cannot be used")

// key is the host's identity, for the length of one enrolment.
type key interface {
	identity() (v1alpha3.KeyType, enroll.Hash)
	introduce(*enroll.ChallengeRequest)
	prove(c enroll.Challenge, binding []byte, into *enroll.GrantRequest) error
	close()
}

func openKey(chip TPM, keyFile string) (k key, err error) {
	if chip.Path != "" {
		k, err = openTPMKey(chip)
	} else {
		k, err = openFileKey(keyFile)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrKey, err)
	}
	return k, nil
}

type tpmKey struct {
	chip     *tpm.TPM
	keys     tpm.Keys
	ek       []byte
	evidence enroll.Evidence
}

func openTPMKey(settings TPM) (k tpmKey, err error) {
	if k.chip, err = settings.Open(); err != nil {
		return k, err
	}
	k.evidence = settings.Evidence(k.chip)
	if k.keys, err = k.chip.Keys(); err == nil {
		k.ek, err = k.keys.EKPublicKey()
	}
	if err != nil {
		k.close()
	}
	return k, err
}

func (k tpmKey) identity() (v1alpha3.KeyType, enroll.Hash) {
	return v1alpha3.KeyTypeTPM, enroll.HashKey(k.ek)
}

func (k tpmKey) introduce(r *enroll.ChallengeRequest) { r.TPM = &k.keys }

func (k tpmKey) prove(c enroll.Challenge, binding []byte, into *enroll.GrantRequest) error {
	if c.TPM == nil {
		return errors.New("the controller sent no challenge for the TPM")
	}
	proof, err := k.chip.Prove(*c.TPM, binding)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrKey, err)
	}
	into.TPM, into.Evidence = &proof, k.evidence
	return nil
}

func (k tpmKey) close() { k.chip.Close() }

type fileKey struct {
	private ed25519.PrivateKey
	public  []byte
}

func openFileKey(path string) (fileKey, error) {
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = createKeyFile(path)
	}
	if err != nil {
		return fileKey{}, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return fileKey{}, fmt.Errorf("%s holds no key in PEM form", path)
	}
	parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
	private, ok := parsed.(ed25519.PrivateKey)
	if !ok {
		return fileKey{}, fmt.Errorf("%s holds no Ed25519 key", path)
	}
	public, err := x509.MarshalPKIXPublicKey(private.Public())
	return fileKey{private: private, public: public}, err
}

// createKeyFile returns only once the key is on disk, since the controller is about to pin it.
func createKeyFile(path string) ([]byte, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	return text, durable.WriteFile(path, text, 0o600)
}

func (k fileKey) identity() (v1alpha3.KeyType, enroll.Hash) {
	return v1alpha3.KeyTypeKeyFile, enroll.HashKey(k.public)
}

func (k fileKey) introduce(r *enroll.ChallengeRequest) { r.KeyFile = k.public }

func (k fileKey) prove(_ enroll.Challenge, binding []byte, into *enroll.GrantRequest) error {
	into.Signature = ed25519.Sign(k.private, binding)
	return nil
}

func (fileKey) close() {}
