package tpm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/google/go-tpm/tpm2"
)

const (
	headerSize  = 10 // tag, size, and command or response code
	maxResponse = 4096
	tagTPM12    = 0x00c4

	commandTimeout = 30 * time.Second
	// keyTimeoutFactor stretches the timeout for making a key: a chip can search for RSA primes for minutes.
	keyTimeoutFactor = 10
)

// conn carries commands to a TPM, as a go-tpm transport.
type conn struct {
	stream  io.ReadWriteCloser
	timeout time.Duration
	// password is the endorsement hierarchy's. It is empty if that has none.
	password []byte
	// broken ends the connection's use, since a late answer would be taken for the next command's.
	broken error
}

func dial(path string, timeout time.Duration) (*conn, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	switch {
	case info.Mode()&os.ModeSocket != 0:
		socket, err := net.DialTimeout("unix", path, timeout)
		if err != nil {
			return nil, err
		}
		return &conn{stream: socket, timeout: timeout}, nil
	case info.Mode()&os.ModeCharDevice != 0:
		device, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		// Fd selects blocking mode, without which an early read of a TPM looks like the end of the file.
		// The kernel's driver has its own timeouts.
		device.Fd()
		return &conn{stream: device, timeout: timeout}, nil
	}
	return nil, fmt.Errorf("not a character device or a Unix socket; a host's TPM is usually %s", DefaultPath)
}

// Send runs one command, again and again while the TPM asks for that and time remains.
func (c *conn) Send(command []byte) ([]byte, error) {
	if c.broken != nil {
		return nil, c.broken
	}
	timeout := c.timeout
	if tpm2.TPMCC(code(command)) == tpm2.TPMCCCreatePrimary {
		timeout *= keyTimeoutFactor
	}
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, time.Second) {
		response, err := c.exchange(command, timeout)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = fmt.Errorf("no answer in %s; check that the TPM runs and that no other program holds its socket: %w", timeout, err)
		}
		if err != nil {
			c.broken = err
			return nil, err
		}
		if !asksForRetry(response) || time.Until(deadline) < pause {
			return response, nil
		}
		time.Sleep(pause)
	}
}

func (c *conn) exchange(command []byte, timeout time.Duration) ([]byte, error) {
	if socket, ok := c.stream.(net.Conn); ok {
		if err := socket.SetDeadline(time.Now().Add(timeout)); err != nil {
			return nil, err
		}
	}
	if _, err := c.stream.Write(command); err != nil {
		return nil, err
	}
	// Older kernels drop what the first read leaves, so it must have room for the whole answer.
	response := make([]byte, maxResponse)
	n, err := io.ReadAtLeast(c.stream, response, headerSize)
	if err != nil {
		return nil, fmt.Errorf("read the answer: %w", err)
	}
	tag, size := tpm2.TPMST(binary.BigEndian.Uint16(response)), int64(binary.BigEndian.Uint32(response[2:]))
	if tag == tagTPM12 {
		return nil, errors.New("this is a TPM 1.2; switch it to TPM 2.0 in the firmware's settings, if it can be")
	}
	if (tag != tpm2.TPMSTNoSessions && tag != tpm2.TPMSTSessions) || size < int64(n) || size > maxResponse {
		return nil, errors.New("the answer is not a TPM 2.0's; check the path (for swtpm, give the server socket, not the control socket)")
	}
	if _, err := io.ReadFull(c.stream, response[n:size]); err != nil {
		return nil, fmt.Errorf("read the answer: %w", err)
	}
	return response[:size], nil
}

func code(message []byte) uint32 { return binary.BigEndian.Uint32(message[6:headerSize]) }

func asksForRetry(response []byte) bool {
	rc := tpm2.TPMRC(code(response))
	return rc == tpm2.TPMRCRetry || rc == tpm2.TPMRCYielded || rc == tpm2.TPMRCTesting || rc == tpm2.TPMRCNVRate
}
