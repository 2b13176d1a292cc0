package installer

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/berth-project/berth/internal/imaging"
)

// download reads the gzip stream from the server, and goes on where it was when a connection breaks.
type download struct {
	ctx    context.Context
	server *client
	size   int64
	offset int64
	sum    hash.Hash
	body   io.ReadCloser
	// err is kept so that it is not mistaken for a flaw in the image once it has passed through gzip.
	err error
}

func (d *download) Read(p []byte) (n int, err error) {
	if d.err != nil {
		return 0, d.err
	}
	if d.offset == d.size {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), d.size-d.offset)]
	d.err = d.server.persist(d.ctx, func() error {
		if d.body == nil {
			if err := d.connect(); err != nil {
				return err
			}
		}
		if n, err = d.body.Read(p); err != nil {
			d.close()
		}
		if n > 0 {
			return nil
		}
		return err
	})
	d.offset += int64(n)
	d.sum.Write(p[:n])
	return n, d.err
}

func (d *download) connect() error {
	request, err := d.server.request(d.ctx, http.MethodGet, imaging.PathDisk, nil)
	if err != nil {
		return err
	}
	if d.offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", d.offset))
	}
	response, err := d.server.http.Do(request)
	if err != nil {
		return err
	}
	if err := d.check(response); err != nil {
		response.Body.Close()
		return err
	}
	d.body = response.Body
	return nil
}

func (d *download) check(response *http.Response) error {
	if response.StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return fail(imaging.ReasonImageUnusable, "the image is cut short: the server has at most %d of its %d bytes", d.offset, d.size)
	}
	if err := statusError(response); err != nil {
		return err
	}
	if d.offset > 0 && !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", d.offset)) {
		return fail(imaging.ReasonInstallFailed, "the server did not resume the image at byte %d", d.offset)
	}
	if size := d.offset + response.ContentLength; response.ContentLength >= 0 && size != d.size {
		return fail(imaging.ReasonImageUnusable, "the server's copy of the image has %d bytes, not %d", size, d.size)
	}
	return nil
}

func (d *download) close() {
	if d.body != nil {
		d.body.Close()
		d.body = nil
	}
}

// image inflates and verifies a download.
type image struct {
	stream   *download
	want     imaging.Image
	inflated *gzip.Reader
	position int64
	table    *table
}

// openImage reads as far as the partition table.
func openImage(ctx context.Context, server *client, want imaging.Image) (_ *image, err error) {
	if want.DiskSize <= headSize {
		return nil, fail(imaging.ReasonImageUnusable, "the image inflates to %d bytes, too few for a disk", want.DiskSize)
	}
	im := &image{stream: &download{ctx: ctx, server: server, size: want.Size, sum: sha256.New()}, want: want}
	defer func() {
		if err != nil {
			im.close()
		}
	}()
	if im.inflated, err = gzip.NewReader(bufio.NewReaderSize(im.stream, 256<<10)); err != nil {
		return nil, im.blame(err)
	}
	head := make([]byte, headSize)
	if _, err := im.next(head); err != nil {
		return nil, err
	}
	if im.table, err = parseTable(head, want.DiskSize); err != nil {
		return nil, &failure{imaging.ReasonImageUnusable, err}
	}
	return im, nil
}

// next fills p. It gives less only at the image's end, and only once the whole has been verified.
func (im *image) next(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = im.inflated.Read(p[n:])
		n += more
	}
	im.position += int64(n)
	switch {
	case im.position > im.want.DiskSize:
		return 0, fail(imaging.ReasonImageUnusable, "the image inflates to more than its %d bytes", im.want.DiskSize)
	case err == nil:
		return n, nil
	case !errors.Is(err, io.EOF) || im.stream.err != nil:
		return 0, im.blame(err)
	case im.position < im.want.DiskSize:
		return 0, fail(imaging.ReasonImageUnusable, "the image is cut short: it inflates to %d bytes, not %d", im.position, im.want.DiskSize)
	}
	if sum := hex.EncodeToString(im.stream.sum.Sum(nil)); !strings.EqualFold(sum, im.want.SHA256) {
		return 0, fail(imaging.ReasonImageUnusable, "the image is corrupt: its SHA-256 is %s, not %s", sum, im.want.SHA256)
	}
	return n, nil
}

func (im *image) close() { im.stream.close() }

// blame tells a failed download from a flaw in the stream.
func (im *image) blame(err error) error {
	if im.stream.err != nil {
		return im.stream.err
	}
	return fail(imaging.ReasonImageUnusable, "the image is corrupt or cut short: %w", err)
}
