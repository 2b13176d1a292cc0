package image

import (
	"cmp"
	"errors"
	"io"
)

const (
	pipeChunks    = 8
	pipeChunkSize = 128 << 10
)

// pipe lets a writer run up to a mebibyte ahead of its reader. With io.Pipe the two would take turns.
type pipe struct {
	full, free chan []byte
	abandoned  chan struct{}
	err        error // set before full is closed
	chunk      []byte
	offset     int
}

func newPipe() *pipe {
	p := &pipe{full: make(chan []byte, pipeChunks), free: make(chan []byte, pipeChunks), abandoned: make(chan struct{})}
	for range pipeChunks {
		p.free <- nil // allocated on first use, as most layers are small
	}
	return p
}

// ReadFrom is the writer's side.
func (p *pipe) ReadFrom(r io.Reader) (total int64, err error) {
	for err == nil {
		var chunk []byte
		select {
		case chunk = <-p.free:
		case <-p.abandoned:
			return total, io.ErrClosedPipe
		}
		if chunk == nil {
			chunk = make([]byte, pipeChunkSize)
		}
		var n int
		n, err = r.Read(chunk[:pipeChunkSize])
		total += int64(n)
		p.full <- chunk[:n]
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return total, err
}

// finish gives the reader err, or io.EOF, after the last byte.
func (p *pipe) finish(err error) {
	p.err = cmp.Or(err, io.EOF)
	close(p.full)
}

// abandon tells the writer that nobody reads any more.
func (p *pipe) abandon() { close(p.abandoned) }

func (p *pipe) Read(b []byte) (int, error) {
	for p.offset == len(p.chunk) {
		if p.chunk != nil {
			p.free <- p.chunk
		}
		var open bool
		p.offset = 0
		if p.chunk, open = <-p.full; !open {
			return 0, p.err
		}
	}
	n := copy(b, p.chunk[p.offset:])
	p.offset += n
	return n, nil
}
