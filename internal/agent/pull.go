package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
)

func (h *realHost) Pull(ctx context.Context, o platform.Order) (image.Image, error) {
	return pullImage(ctx, h.state, o.Spec, o.Show)
}

// pullImage puts a spec's node image into the store.
func pullImage(ctx context.Context, state hostpath.State, spec node.Spec, show func(string)) (image.Image, error) {
	store, err := image.Open(state.Store())
	if err != nil {
		return image.Image{}, err
	}
	opts := image.PullOptions{Bundle: spec.Bundle, Route: spec.Route(), Mirrors: spec.Outside.Mirrors, PlainHTTP: spec.Outside.PlainHTTP}
	opts.Progress = func(p image.Progress) {
		detail := fmt.Sprintf("%s, %d of %d MB", spec.Image, p.Done/1e6, p.Total/1e6)
		if p.Pause > 0 {
			detail += fmt.Sprintf("; the registry asks for a pause of %s", p.Pause.Round(time.Second))
		}
		show(detail)
	}
	for _, login := range spec.Live.Logins {
		opts.Credentials = append(opts.Credentials, image.Credential(login))
	}
	show(spec.Image)
	return store.Pull(ctx, spec.PullRef(), opts)
}
