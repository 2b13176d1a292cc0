package cri

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// prefixSize is that of a gRPC message's prefix: a compression flag and a length.
	prefixSize = 5
	// maxResponse is the most that containerd sends and the kubelet accepts.
	maxResponse = 16 << 20
)

// Client reaches one runtime. Calls may run at the same time, and each ends with its context.
type Client struct {
	// SandboxImage is the pause image that the runtime was given, which containerd 2 does not tell. With it, TrySandbox
	// knows a pull that hangs from a runtime that does.
	SandboxImage string
	transport    *http.Transport
}

// New returns a client for a Unix socket. It connects when first used, and again after the runtime restarts.
func New(socket string) *Client {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &Client{transport: &http.Transport{
		Protocols:          &protocols,
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", socket)
		},
	}}
}

func (c *Client) call(ctx context.Context, method string, request []byte) (message, error) {
	response, err := c.exchange(ctx, "RuntimeService/"+method, request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", method, err)
	}
	return response, nil
}

func (c *Client) exchange(ctx context.Context, method string, payload []byte) (message, error) {
	framed := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(payload))), payload...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/runtime.v1."+method, bytes.NewReader(framed))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/grpc")
	request.Header.Set("TE", "trailers")
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, prefixSize+maxResponse+1))
	if err != nil {
		return nil, err
	}
	if len(body) > prefixSize+maxResponse {
		return nil, fmt.Errorf("the answer has more than %d MiB", maxResponse>>20)
	}
	// An answer without a message has its trailers among the headers.
	trailer := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	if code := trailer("Grpc-Status"); code != "0" {
		text, _ := url.PathUnescape(trailer("Grpc-Message"))
		return nil, fmt.Errorf("%s (gRPC status %s)", cmp.Or(text, "HTTP "+response.Status), cmp.Or(code, "missing"))
	}
	if len(body) < prefixSize || body[0] != 0 || int(binary.BigEndian.Uint32(body[1:])) != len(body)-prefixSize {
		return nil, errors.New("the answer is not one uncompressed gRPC message")
	}
	return parse(body[prefixSize:])
}

func textField(n protowire.Number, text string) []byte { return nested(n, []byte(text)) }

func numberField(n protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, n, protowire.VarintType), value)
}

func nested(n protowire.Number, fields ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, n, protowire.BytesType), bytes.Join(fields, nil))
}

// message is a protocol buffer whose schema the reader knows. A field that is missing or damaged reads as zero.
type message []field

type field struct {
	number protowire.Number
	varint uint64
	bytes  []byte
}

func parse(data []byte) (message, error) {
	var m message
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		_, _, tagSize := protowire.ConsumeTag(data)
		f := field{number: number}
		switch kind {
		case protowire.VarintType:
			f.varint, _ = protowire.ConsumeVarint(data[tagSize:])
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(data[tagSize:])
		}
		m, data = append(m, f), data[size:]
	}
	return m, nil
}

func (m message) last(n protowire.Number) (found field) {
	for _, f := range m {
		if f.number == n {
			found = f
		}
	}
	return found
}

func (m message) number(n protowire.Number) uint64 { return m.last(n).varint }
func (m message) text(n protowire.Number) string   { return string(m.last(n).bytes) }

func (m message) child(n protowire.Number) message {
	child, _ := parse(m.last(n).bytes)
	return child
}

func (m message) children(n protowire.Number) (all []message) {
	for _, f := range m {
		if f.number != n {
			continue
		}
		if child, err := parse(f.bytes); err == nil {
			all = append(all, child)
		}
	}
	return all
}

// entry looks up a key in a map of strings.
func (m message) entry(n protowire.Number, key string) string {
	for _, pair := range m.children(n) {
		if pair.text(1) == key {
			return pair.text(2)
		}
	}
	return ""
}
