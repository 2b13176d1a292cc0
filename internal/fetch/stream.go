package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"
)

// Download is content that can be asked for again from any offset.
type Download struct {
	// Get sends one request with these headers, through a Wire. It makes an error of all that Answers rejects.
	Get func(context.Context, http.Header) (*http.Response, error)
	// SHA256, in lower-case hex, and Size are checked where they are set.
	SHA256 string
	Size   int64
	// Name tells downloads without a SHA256 apart.
	Name    string
	MaxSize int64
	// Part, if set, is a path at which to keep what has arrived, so that a later Download can go on from there. It
	// is deleted once it is of no more use, and when the disk is full. Only one Download at a time may use it.
	Part string
	// Progress, if set, is called after each read. It goes backwards when the download starts again.
	Progress func(done, total int64)
}

// Answers reports whether a response is one for Download.Get to return.
func Answers(r *http.Response) bool {
	return r.StatusCode == http.StatusOK || r.StatusCode == http.StatusPartialContent ||
		r.StatusCode == http.StatusRequestedRangeNotSatisfiable
}

// Stream gives consume the content as it arrives, from its first byte, ending in io.EOF only if all of it was right.
// If the download has to start again, the reader fails and consume is called anew. When both fail, the download's
// error is returned, since it explains the other.
func (d Download) Stream(ctx context.Context, consume func(io.Reader) error) error {
	_, err := d.run(ctx, consume, "")
	return err
}

// run is Stream, and moves the finished part to `to` if that is set.
func (d Download) run(ctx context.Context, consume func(io.Reader) error, to string) (sum string, err error) {
	p, err := openPart(d.Part, cmp.Or(d.SHA256, d.Name))
	if err != nil {
		return "", err
	}
	s := &stream{Download: d, ctx: ctx, part: p, furthest: p.Size, spliced: p.Size > 0}
	defer s.hangUp()
	for err = errAgain; errors.Is(err, errAgain); {
		err = s.pass(consume)
	}
	switch {
	case err == nil && to != "":
		return p.sum(), p.publish(to)
	case err == nil:
		return p.sum(), p.discard()
	case errors.Is(err, ErrChecksum), errors.Is(err, errTooLarge), DiskFull(err), s.complete && ctx.Err() == nil:
		return "", errors.Join(err, p.discard())
	}
	return "", errors.Join(err, p.keep())
}

// DiskFull reports whether err comes of a full disk or quota.
func DiskFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

var (
	errAgain    = errors.New("the download starts again")
	errTooLarge = unfit("too large")
)

type stream struct {
	Download
	ctx  context.Context
	part *part
	// body is the present connection, and bodyErr what it ended in.
	body    io.ReadCloser
	bodyErr error
	// read is how much the consumer has had, and err what ended its reading.
	read int64
	err  error
	// spliced says that the content came in pieces, and doubted that it was thrown away once for a wrong hash.
	spliced, doubted bool
	complete         bool
	// furthest is the most that had arrived when a connection broke.
	furthest int64
	setbacks int
}

// pass runs the consumer once.
func (s *stream) pass(consume func(io.Reader) error) error {
	s.read, s.err = 0, nil
	// Asking first saves replaying a part that the server cannot continue.
	if s.body == nil && !s.hasAll() {
		if err := s.connect(); err != nil {
			return err
		}
	}
	err := consume(s)
	if DiskFull(err) {
		return err
	}
	_, _ = io.Copy(io.Discard, s) // The verdict on the download comes at its end, and is left in s.err.
	if s.complete {
		return err
	}
	return s.err
}

func (s *stream) hasAll() bool { return s.Size > 0 && s.part.Size >= s.Size }

func (s *stream) Read(b []byte) (n int, err error) {
	if s.err != nil || len(b) == 0 {
		return 0, s.err
	}
	if s.read < s.part.Size {
		n, s.err = s.part.data.ReadAt(b[:min(int64(len(b)), s.part.Size-s.read)], s.read)
		if errors.Is(s.err, io.EOF) {
			s.err = fmt.Errorf("%s shrank while it was in use", s.Part)
		}
	} else {
		n, s.err = s.receive(b)
	}
	s.read += int64(n)
	if s.Progress != nil && n > 0 {
		s.Progress(s.read, max(s.Size, s.part.Total, 0))
	}
	return n, s.err
}

// receive returns new bytes or an error, and never both.
func (s *stream) receive(b []byte) (int, error) {
	for s.body != nil {
		n, err := 0, s.bodyErr
		if err == nil {
			n, err = s.body.Read(b)
		}
		if s.bodyErr = err; n > 0 {
			if err := s.accept(b[:n]); err != nil {
				return 0, err
			}
			return n, nil
		}
		if err == nil {
			continue
		}
		s.hangUp()
		// Where the server gives no length, a cut connection can look like the end.
		short := s.part.Size < s.part.Total || (s.part.Total < 0 && s.part.Size < s.Size)
		if s.hasAll() || (errors.Is(err, io.EOF) && !short) {
			break
		}
		if err := s.reconnect(err); err != nil {
			return 0, err
		}
	}
	return 0, s.verify()
}

func (s *stream) accept(b []byte) error {
	size := s.part.Size + int64(len(b))
	if s.Size > 0 && size > s.Size {
		return s.mismatch("it has more than the expected %d bytes", s.Size)
	}
	if err := s.checkLimit(size); err != nil {
		return err
	}
	return s.part.append(b)
}

func (s *stream) checkLimit(size int64) error {
	if s.MaxSize > 0 && size > s.MaxSize {
		return fmt.Errorf("%w: it is over the limit of %.4g MiB", errTooLarge, float64(s.MaxSize)/(1<<20))
	}
	return nil
}

func (s *stream) verify() error {
	switch sum := s.part.sum(); {
	case s.part.Size < s.Size:
		return s.mismatch("it has only %d of %d bytes", s.part.Size, s.Size)
	case s.SHA256 != "" && sum != s.SHA256:
		return s.mismatch("its sha256 is %s, not %s", sum, s.SHA256)
	}
	s.complete = true
	return io.EOF
}

// mismatch blames the server only for what came in one piece, or was wrong twice.
func (s *stream) mismatch(format string, args ...any) error {
	if s.doubted || !s.spliced {
		return fmt.Errorf("%w: "+format, append([]any{ErrChecksum}, args...)...)
	}
	s.doubted, s.furthest = true, 0
	s.hangUp()
	return s.restart()
}

func (s *stream) restart() error {
	s.spliced = false
	return cmp.Or(s.part.reset(), errAgain)
}

func (s *stream) hangUp() {
	if s.body != nil {
		s.body.Close()
		s.body, s.bodyErr = nil, nil
	}
}
