package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/berth-project/berth/internal/textfile"
)

// ErrAgent is wrapped by the error of an ssh-agent that has no key to offer.
var ErrAgent = errors.New("cannot use the ssh-agent")

// Key is what a user logs in with: one private key, or all those of an ssh-agent.
type Key struct {
	// name is for messages, and tells keys apart.
	name   string
	signer ssh.Signer
}

// AgentKey stands for the keys of the caller's ssh-agent. The agent is never forwarded.
func AgentKey() Key { return Key{name: "the ssh-agent's keys"} }

// ParseKey reads a private key in OpenSSH's format or PEM. Its errors quote nothing of the text.
func ParseKey(raw []byte) (Key, error) {
	text, err := textfile.Clean(raw)
	if err != nil {
		return Key{}, errors.New("it is not text")
	}
	if text = bytes.TrimSpace(text); len(text) == 0 {
		return Key{}, errors.New("it is empty")
	}
	text = append(text, '\n')
	signer, err := ssh.ParsePrivateKey(text)
	if err == nil {
		return Key{name: "the key " + ssh.FingerprintSHA256(signer.PublicKey()), signer: signer}, nil
	}
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked || bytes.Contains(text, []byte("BEGIN ENCRYPTED PRIVATE KEY")) {
		return Key{}, errors.New("it has a passphrase; store a copy without one (`ssh-keygen -p`), or `ssh-add` it and give --ssh-agent")
	}
	if _, _, _, _, err := ssh.ParseAuthorizedKey(text); err == nil {
		return Key{}, errors.New("it is a public key; store the private one, whose file has no .pub")
	}
	if bytes.HasPrefix(text, []byte("PuTTY-User-Key-File")) {
		return Key{}, errors.New("it is in PuTTY's format; convert it with `puttygen -O private-openssh`")
	}
	return Key{}, errors.New("it is not an Ed25519, ECDSA or RSA private key in OpenSSH's format or PEM")
}

// signers can sign until ctx ends.
func (k Key) signers(ctx context.Context) ([]ssh.Signer, error) {
	if k.signer != nil {
		return []ssh.Signer{k.signer}, nil
	}
	conn, err := dialAgent(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrAgent, err)
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	// Given a Close method, the client would read while it writes, which a Windows pipe opened like this cannot do.
	signers, err := agent.NewClient(struct{ io.ReadWriter }{conn}).Signers()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrAgent, plain(ctx, err))
	}
	if len(signers) == 0 {
		return nil, fmt.Errorf("%w: it holds no key; run `ssh-add`", ErrAgent)
	}
	return signers, nil
}

func dialAgent(ctx context.Context) (io.ReadWriteCloser, error) {
	path := os.Getenv("SSH_AUTH_SOCK")
	switch {
	case runtime.GOOS == "windows":
		return os.OpenFile(cmp.Or(path, `\\.\pipe\openssh-ssh-agent`), os.O_RDWR, 0)
	case path == "":
		return nil, errors.New("SSH_AUTH_SOCK is not set")
	}
	return new(net.Dialer).DialContext(ctx, "unix", path)
}
