package image

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/berth-project/berth/internal/image/layer"
)

// maxZstdWindow bounds a decoder's memory. It is also the most that the zstd command accepts unless told otherwise.
const maxZstdWindow = 128 << 20

// unpack streams a layer into dir. If it returns nil, the size, the digest and the diff ID were all right.
func (r *repository) unpack(ctx context.Context, b blob, dir string, count func(int64)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, err := r.get(ctx, "blobs", b.Digest.String())
	if err != nil {
		return err
	}
	defer body.Close()
	download := &verifier{r: body, want: b.Descriptor, hash: sha256.New(), count: count}

	// Decompressing and writing files cost about the same, so each gets a goroutine.
	plain := newPipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		plain.finish(decompress(plain, download))
	}()
	diff := sha256.New()
	archive := io.TeeReader(plain, diff)
	if err = layer.Unpack(ctx, dir, archive); err == nil {
		_, err = io.Copy(io.Discard, archive)
	}
	plain.abandon()
	if errors.Is(err, syscall.ENOSPC) {
		cancel()
		<-done
		return err
	}
	<-done

	// A broken download or a wrong digest is the cause of whatever the decoder or the tar reader met.
	if _, err := io.Copy(io.Discard, download); err != nil {
		return err
	}
	var errno syscall.Errno
	switch {
	case err == nil:
		return checkDigest("its unpacked content", diff, b.diffID)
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
func decompress(w io.ReaderFrom, r io.Reader) error {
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
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false),
			zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecoderMaxMemory(maxZstdWindow))
		if err != nil {
			return err
		}
		defer decoder.Close()
		r = decoder
	}
	_, err = w.ReadFrom(r)
	return err
}

// isZstd knows a data frame and the skippable frames that may come before it.
func isZstd(magic []byte) bool {
	return string(magic) == "\x28\xb5\x2f\xfd" ||
		len(magic) == 4 && magic[0]&0xf0 == 0x50 && string(magic[1:]) == "\x2a\x4d\x18"
}

// verifier ends in io.EOF only if what it read has the wanted size and digest. Its first error is final.
type verifier struct {
	r     io.Reader
	want  v1.Descriptor
	hash  hash.Hash
	count func(int64)
	size  int64
	err   error
}

func (v *verifier) Read(p []byte) (int, error) {
	if v.err != nil {
		return 0, v.err
	}
	n, err := v.r.Read(p)
	v.hash.Write(p[:n])
	v.size += int64(n)
	v.count(int64(n))
	switch {
	case v.size > v.want.Size:
		v.err = fmt.Errorf("%w: the registry sent more than the %d bytes in the manifest; %s", ErrCorrupt, v.want.Size, pushAgain)
	case errors.Is(err, io.EOF) && v.size < v.want.Size:
		v.err = fmt.Errorf("%w: the registry sent only %d of %d bytes; %s", ErrCorrupt, v.size, v.want.Size, pushAgain)
	case errors.Is(err, io.EOF):
		if v.err = checkDigest("what the registry sent", v.hash, v.want.Digest); v.err == nil {
			v.err = io.EOF
		}
	case err != nil:
		v.err = fmt.Errorf("the download broke off after %d of %d bytes: %w", v.size, v.want.Size, err)
	}
	return n, v.err
}

const pushAgain = "push the image again, or check the registry's storage"

func digestOf(h hash.Hash) string { return fmt.Sprintf("sha256:%x", h.Sum(nil)) }

func checkDigest(what string, got hash.Hash, want v1.Hash) error {
	if digestOf(got) != want.String() {
		return fmt.Errorf("%w: %s has digest %s instead of %s; %s", ErrCorrupt, what, digestOf(got), want, pushAgain)
	}
	return nil
}
