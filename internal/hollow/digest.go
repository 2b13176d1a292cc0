package hollow

import (
	"context"
	"io"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// digest passes on a few of the warnings, since thousands of agents mostly say the same.
type digest struct {
	slog.Handler
	limit *rate.Limiter
}

func newDigest(w io.Writer) digest {
	return digest{slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}), rate.NewLimiter(rate.Every(2*time.Second), 5)}
}

func (d digest) Handle(ctx context.Context, r slog.Record) error {
	if !d.limit.Allow() {
		return nil
	}
	return d.Handler.Handle(ctx, r)
}

func (d digest) WithAttrs(attrs []slog.Attr) slog.Handler {
	return digest{d.Handler.WithAttrs(attrs), d.limit}
}
func (d digest) WithGroup(name string) slog.Handler {
	return digest{d.Handler.WithGroup(name), d.limit}
}
