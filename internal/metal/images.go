package metal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/bootimage"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/internal/operation"
)

// refetch is the pause after a fetch that failed for a passing cause.
const refetch = 15 * time.Second

// images are those of one operation, which the cache keeps until they are released.
type images struct {
	disk    *bootimage.Disk
	netboot *bootimage.Netboot
}

// fetch runs beside the reconciler. Its fields are set once done is closed.
type fetch struct {
	cancel context.CancelFunc
	done   chan struct{}
	// earlier is why the fetch before this one failed.
	earlier error

	images *images
	err    error
	ended  time.Time
}

func (f *fetch) isDone() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// withImages runs a step once the images are here, which after a failover they may not be.
func (p *pass) withImages(next func(context.Context, *images) error) step {
	return func(ctx context.Context) error {
		images, err := p.fetchImages(ctx)
		if images == nil {
			return err
		}
		return next(ctx, images)
	}
}

// fetchImages returns nil while they are on their way.
func (p *pass) fetchImages(ctx context.Context) (*images, error) {
	f := p.job.fetch
	if f == nil || f.isDone() && f.err != nil && !lasting(f.err) && time.Since(f.ended) > refetch {
		var err error
		if f, err = p.startFetch(ctx, f); err != nil {
			return nil, err
		}
		select {
		case <-f.done:
		case <-time.After(poll / 4): // Images that are cached take no poll.
		}
	}
	cause := f.earlier
	if f.isDone() {
		if f.err == nil {
			if p.job.attentiveSince.Before(f.ended) {
				p.job.attentiveSince = f.ended
			}
			return f.images, nil
		}
		cause = f.err
	}
	switch {
	case lasting(cause):
		return nil, fail(reasonImageUnavailable, "%v", cause)
	case p.job.overdue(since(p.BootMedia.PhaseStartedAt), operation.FetchLimit):
		return nil, fail(reasonImageUnavailable, "%v", errors.Join(fmt.Errorf("the images have not arrived in %s", operation.FetchLimit), cause))
	case p.bmcTroubled(): // Two messages would take turns, with a write each.
	case cause != nil:
		p.say("fetching the images again: %v", cause)
	default:
		p.say("fetching and checking %s and %s", p.BootMedia.Netboot.Image, p.BootMedia.Netboot.NetbootImage)
	}
	return nil, nil
}

// lasting reports whether another fetch would fail as well.
func lasting(err error) bool {
	return slices.ContainsFunc([]error{
		bootimage.ErrInvalid, bootimage.ErrFull, oci.ErrNotFound, oci.ErrDenied, oci.ErrPlatform, oci.ErrCorrupt,
	}, func(cause error) bool { return errors.Is(err, cause) })
}

func (p *pass) startFetch(ctx context.Context, former *fetch) (*fetch, error) {
	n := *p.BootMedia.Netboot
	forDisk, err := p.registries(ctx, "pullSecretRef", n.PullSecretRef)
	if err != nil {
		return nil, err
	}
	forNetboot, err := p.registries(ctx, "netbootPullSecretRef", n.NetbootPullSecretRef)
	if err != nil {
		return nil, err
	}
	f, cache := &fetch{done: make(chan struct{})}, p.images
	if former != nil {
		f.earlier = former.err
	}
	ctx, f.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(f.done)
		defer f.cancel()
		defer func() { f.ended = time.Now() }()
		netboot, err := cache.Netboot(ctx, forNetboot, n.NetbootImage, n.TargetArchitecture())
		if err != nil {
			f.err = err
			return
		}
		disk, err := cache.Disk(ctx, forDisk, n.Image, n.TargetArchitecture())
		if err != nil {
			netboot.Release()
			f.err = err
			return
		}
		f.images = &images{disk, netboot}
	}()
	p.job.mu.Lock()
	defer p.job.mu.Unlock()
	p.job.fetch = f
	return f, nil
}

// registries takes the way that hosts take, except for the proxy, which is this controller's own.
func (s *site) registries(ctx context.Context, field string, pullSecret *v1alpha3.NamespacedSecretReference) (oci.Client, error) {
	settings, err := fleet.Settings(ctx, s.live)
	if err != nil {
		return oci.Client{}, err
	}
	plain, err := oci.ParsePlainHosts(settings.PlainHTTPRegistries)
	if err != nil {
		return oci.Client{}, err
	}
	var logins oci.Logins
	if pullSecret != nil {
		var secret corev1.Secret
		if err := getNamed(ctx, s.live, field, pullSecret.Namespace, pullSecret.Name, &secret); err != nil {
			return oci.Client{}, err
		}
		config := secret.Data[corev1.DockerConfigJsonKey]
		if legacy := secret.Data[corev1.DockerConfigKey]; config == nil && legacy != nil {
			config = fmt.Appendf(nil, `{"auths": %s}`, legacy)
		}
		credentials, err := enroll.PullCredentials(config)
		if err != nil {
			return oci.Client{}, fail(reasonInvalidSpec, "%s: Secret %s/%s cannot be used: %v", field, secret.Namespace, secret.Name, err)
		}
		for _, c := range credentials {
			logins = append(logins, oci.Login{Registry: c.Registry, Username: c.Username, Password: c.Password})
		}
	}
	transport := egress.Route{ExtraCA: settings.ExtraCA}.Transport()
	transport.DisableKeepAlives = true
	return oci.Client{Transport: transport, PlainHTTP: plain, Mirrors: settings.RegistryMirrors, Logins: logins}, nil
}

// heldImages returns nil unless the images are here.
func (j *job) heldImages() *images {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.fetch == nil || !j.fetch.isDone() {
		return nil
	}
	return j.fetch.images
}

func (j *job) dropImages() {
	j.mu.Lock()
	f := j.fetch
	j.fetch = nil
	j.mu.Unlock()
	if f == nil {
		return
	}
	f.cancel()
	go func() {
		if <-f.done; f.images != nil {
			f.images.disk.Release()
			f.images.netboot.Release()
		}
	}()
}
