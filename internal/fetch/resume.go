package fetch

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	// maxSetbacks is how many connections in a row may end without bringing anything new. A stall counts double.
	maxSetbacks = 5
	firstPause  = 100 * time.Millisecond
)

// reconnect goes on after a broken connection, for as long as that brings progress.
func (s *stream) reconnect(cause error) error {
	for {
		needed, cost := int64(1), 1
		if errors.Is(cause, errStalled) {
			needed, cost = minProgress, 2
		}
		if s.setbacks += cost; s.part.Size >= s.furthest+needed {
			s.setbacks = 0
		}
		s.furthest = max(s.furthest, s.part.Size)
		if s.setbacks >= maxSetbacks || s.ctx.Err() != nil {
			return s.brokeOff(cause)
		}
		if s.setbacks > 0 {
			if err := sleep(s.ctx, firstPause<<s.setbacks); err != nil {
				return err
			}
		}
		cause = s.connect()
		if _, network := errors.AsType[*net.OpError](cause); !network && !wasCut(cause) && !errors.Is(cause, errStalled) {
			return cause
		}
	}
}

func (s *stream) brokeOff(cause error) error {
	if total := max(s.Size, s.part.Total); total > 0 {
		return fmt.Errorf("the download broke off after %d of %d bytes: %w", s.part.Size, total, cause)
	}
	return fmt.Errorf("the download broke off after %d bytes: %w", s.part.Size, cause)
}

// connect asks for the rest. It returns errAgain if what has arrived cannot be continued.
func (s *stream) connect() error {
	p, header := s.part, http.Header{"Accept-Encoding": {"identity"}}
	// Without a hash, only the server's word can show that the file is still the same.
	resuming := p.Size > 0 && (s.SHA256 != "" || p.Version != "")
	if resuming {
		header.Set("Range", fmt.Sprintf("bytes=%d-", p.Size))
		if s.SHA256 == "" {
			header.Set("If-Range", p.Version)
		}
	}
	resp, err := s.Get(s.ctx, header) //nolint:bodyclose // hangUp closes it.
	if err != nil {
		return err
	}
	s.body = resp.Body
	first, total := span(resp)
	switch {
	case resp.StatusCode == http.StatusOK, first == 0 && p.Size == 0:
		if p.Size > 0 {
			err = s.restart()
		}
		p.Version, p.Total = version(resp), total
		return cmp.Or(s.checkLimit(total), err)
	case !resuming:
		return fmt.Errorf("the server answered %d %s to a request for the whole file", resp.StatusCode, http.StatusText(resp.StatusCode))
	case first == p.Size && (s.SHA256 != "" || (version(resp) == p.Version && (total == p.Total || p.Total < 0))):
		s.spliced, p.Total = true, total
		return nil
	}
	s.hangUp()
	return s.restart()
}

// span returns the offset of a response's body in the file, and the file's size. Either is -1 if unknown.
func span(resp *http.Response) (first, total int64) {
	switch resp.StatusCode {
	case http.StatusOK:
		return 0, resp.ContentLength
	case http.StatusPartialContent:
		var last int64
		first, total = -1, -1
		_, _ = fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &total)
		return first, total
	}
	return -1, -1
}

// version returns what If-Range may hold: a strong ETag, or else a date.
func version(resp *http.Response) string {
	if tag := resp.Header.Get("ETag"); strings.HasPrefix(tag, `"`) {
		return tag
	}
	return resp.Header.Get("Last-Modified")
}
