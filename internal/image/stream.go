package image

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/image/layer"
)

// maxZstdWindow bounds a decoder's memory. It is also the most that the zstd command accepts unless told otherwise.
const maxZstdWindow = 128 << 20

// unpack streams a layer into dir, and checks its diff ID. hangUp ends a read of the download that is under way.
func unpack(ctx context.Context, hangUp func(), download io.Reader, dir, diffID string, spare decoders) (err error) {
	// Decompressing and writing files cost about the same, so each gets a goroutine.
	plain := newPipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		plain.finish(decompress(plain, download, spare))
	}()
	diff := sha256.New()
	archive := io.TeeReader(plain, diff)
	if err = layer.Unpack(ctx, dir, archive); err == nil {
		_, err = io.Copy(io.Discard, archive)
	}
	plain.abandon()
	if fetch.DiskFull(err) {
		hangUp()
	}
	<-done

	var errno syscall.Errno
	switch {
	case err == nil:
		if got := hex.EncodeToString(diff.Sum(nil)); got != diffID {
			return badlyBuilt(fmt.Errorf("its unpacked content has digest sha256:%s instead of sha256:%s", got, diffID))
		}
		return nil
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fmt.Errorf("its zstd window is over the limit of %d MiB; compress it with a smaller one", maxZstdWindow>>20)
	case errors.As(err, &errno), ctx.Err() != nil:
		return err
	case errors.Is(err, layer.ErrInvalid):
		return badlyBuilt(err)
	default:
		return badlyBuilt(fmt.Errorf("not a usable plain, gzip or zstd tar archive: %w", err))
	}
}

func badlyBuilt(cause error) error {
	return fmt.Errorf("%w: %w; build the image again", ErrCorrupt, cause)
}

// decompress goes by the first bytes, since tools often get the media type wrong.
func decompress(w io.ReaderFrom, r io.Reader, spare decoders) error {
	buffered := bufio.NewReaderSize(r, 64<<10)
	magic, err := buffered.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	r = buffered
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b, 0x08}):
		if r, err = gzip.NewReader(buffered); err != nil {
			return err
		}
	case isZstd(magic):
		decoder, err := spare.take()
		if err != nil {
			return err
		}
		defer spare.give(decoder)
		if err := decoder.Reset(buffered); err != nil {
			return err
		}
		r = decoder
	}
	_, err = w.ReadFrom(r)
	return err
}

// decoders holds those that one layer has done with for the next, since each has twice its window allocated.
type decoders chan *zstd.Decoder

func (d decoders) take() (*zstd.Decoder, error) {
	select {
	case decoder := <-d:
		return decoder, nil
	default:
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false),
			zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecoderMaxMemory(maxZstdWindow))
	}
}

func (d decoders) give(decoder *zstd.Decoder) {
	select {
	case d <- decoder:
	default:
	}
}

// isZstd knows a data frame and the skippable frames that may come before it.
func isZstd(magic []byte) bool {
	return string(magic) == "\x28\xb5\x2f\xfd" ||
		len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
}
