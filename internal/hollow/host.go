package hollow

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/podnet"
	"github.com/berth-project/berth/internal/support"
	"github.com/berth-project/berth/internal/systemd"
	"github.com/berth-project/berth/nspawn"
)

const kernel = "6.1.0-hollow"

// host is one boot of a simulated host.
type host struct {
	*Fleet
	*box
	bootID string
	state  hostpath.State
	// power ends when cut is called.
	power   context.Context
	cut     func()
	running *boot
}

func pause(ctx context.Context, about time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(about*3/4 + rand.N(about/2+1)):
		return nil
	}
}

func (h *host) BootID() (string, error) { return h.bootID, nil }
func (*host) Kernel() string            { return kernel }
func (*host) NodeIP() netip.Addr        { return netip.Addr{} }

func (h *host) Hardware() enroll.Hardware                   { return enroll.Hardware{SerialNumber: h.name} }
func (*host) Log(context.Context, string, ...string) string { return "" }

func (*host) Diagnostics(context.Context) []support.File { return nil }

// KeepPodNetwork claims an address from the range that RFC 2544 keeps for benchmarks, and builds nothing.
func (h *host) KeepPodNetwork(_ context.Context, w podnet.Wish) podnet.Report {
	if w.Machine == nil || w.Machine.Status.Site == nil || !w.Machine.Status.Site.PodNetwork {
		return podnet.Report{}
	}
	n, key := h.number+1, sha256.Sum256([]byte(h.name))
	return podnet.Report{Network: &v1alpha3.NodeNetwork{
		Address: fmt.Sprintf("198.%d.%d.%d/15", 18+n>>16&1, n>>8&0xff, n&0xff), MTU: 1500, WireGuardKey: base64.StdEncoding.EncodeToString(key[:]),
	}}
}

func (h *host) Inventory(context.Context) v1alpha3.Inventory {
	i := v1alpha3.Inventory{Vendor: "Berth", Model: "hollow", Serial: v1alpha3.InventoryText(h.name), OS: "Hollow", Kernel: kernel}
	i.CPU.Threads, i.MemoryBytes = v1alpha3.InventoryNumber(h.Capacity.Cpu().Value()), v1alpha3.InventoryNumber(h.Capacity.Memory().Value())
	return i
}

func (*host) Modules(spec node.Spec, _ []image.Image, _ error) (states []v1alpha3.KernelModuleStatus) {
	for _, m := range spec.KernelModules {
		states = append(states, v1alpha3.KernelModuleStatus{Name: m.Name, State: v1alpha3.ModuleLoaded})
	}
	return states
}

func (h *host) Reboot(context.Context) error {
	h.cut()
	return nil
}

func (h *host) Undo(context.Context, bool) ([]string, error) {
	return nil, durable.Remove(h.state.Committed())
}

func (h *host) Pull(ctx context.Context, o platform.Order) (image.Image, error) {
	if err := pause(ctx, h.PullDelay); err != nil {
		return image.Image{}, err
	}
	if rand.Float64() < h.PullFailures {
		return image.Image{}, errors.New("the pull broke off, as --pull-failures asks")
	}
	_, named, _ := strings.Cut(o.Spec.Image, "@")
	return image.Image{Ref: o.Spec.Image, Digest: cmp.Or(named, o.Spec.ImageDigest, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(o.Spec.Image))))}, nil
}

var versionInTag = regexp.MustCompile(`:(v1\.\d+\.\d+)(@|$)`)

// Complete takes an image to have the kubelet that its tag names, or else the API server's.
func (*host) Complete(_ context.Context, o platform.Order, img image.Image) (platform.Contents, error) {
	c := platform.Contents{Image: img, ImageKubelet: o.APIServer}
	if tag := versionInTag.FindStringSubmatch(img.Ref); tag != nil {
		c.ImageKubelet = tag[1]
	}
	c.ImageKubelet = strings.TrimPrefix(c.ImageKubelet, "v")
	return c, nil
}

func (h *host) Stage(ctx context.Context, slot string, spec *node.Spec, c platform.Contents) (string, error) {
	h.broken[slot] = (h.running != nil && rand.Float64() < h.UpdateFailures) || (h.BadImage != nil && h.BadImage.MatchString(spec.Image))
	return h.StageKubelet(ctx, spec, c)
}

func (*host) StageKubelet(_ context.Context, spec *node.Spec, c platform.Contents) (string, error) {
	return "v" + cmp.Or(spec.AskedKubelet(), c.ImageKubelet), nil
}

func (*host) Install(context.Context) error { return nil }

func (h *host) State(context.Context) (systemd.State, error) {
	if h.running == nil {
		return systemd.State{Active: "inactive"}, nil
	}
	return systemd.State{Active: "active"}, nil
}

func (h *host) Start(_ context.Context, run platform.Run) error {
	// With the count in the boot ID, no start goes unseen by someone who misses a change of the Node.
	h.starts++
	h.running = &boot{host: h, id: fmt.Sprintf("%d-%s", h.starts, uuid.NewUUID()), began: time.Now()}
	return h.running.startKubelet(run)
}

func (h *host) Stop(context.Context) error {
	if h.running != nil {
		h.running.stopKubelet()
		h.running = nil
	}
	return nil
}

func (h *host) Find(context.Context) (platform.Boot, error) {
	if h.running == nil {
		return nil, nspawn.ErrNotRunning
	}
	return h.running, nil
}
