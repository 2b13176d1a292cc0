package bench

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/berth-project/berth/packaging/nodeimage"
	"github.com/berth-project/berth/test/lab"
)

// puller runs programs on this machine, against a registry on loopback.
type puller struct {
	t        *testing.T
	registry string
	// peak is the most memory that any of Berth's pulls had resident.
	peak int64
}

func newPuller(t *testing.T) *puller { return &puller{t: t, registry: lab.StartRegistryAlone(t)} }

func (p *puller) run(args ...string) {
	p.t.Helper()
	if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		p.t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

// inFreshFolder times work from a disk with nothing left to write until all of it is on that disk.
func (p *puller) inFreshFolder(prepare func(dir string) (work func())) time.Duration {
	dir := value(os.MkdirTemp(p.t.TempDir(), ""))(p.t)
	defer os.RemoveAll(dir)
	work := prepare(dir)
	syscall.Sync()
	return timed(func() {
		work()
		p.run("sync", "--file-system", dir)
	})
}

func (p *puller) berth(ref string) func() time.Duration {
	program := lab.Program(p.t, "berth")
	return func() time.Duration {
		return p.inFreshFolder(func(dir string) func() {
			return func() {
				// A child of this large process would start with its peak.
				p.run("time", "--format=%M", "--output="+dir+"/peak", program, "image", "pull", ref, "--state-dir", dir+"/state")
				p.peak = max(p.peak, value(strconv.ParseInt(strings.TrimSpace(string(value(os.ReadFile(dir+"/peak"))(p.t))), 10, 64))(p.t)<<10)
			}
		})
	}
}

const containerdConfig = `version = 2
root = "%[1]s/root"
state = "%[1]s/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
grpc.address = "%[1]s/socket"
`

// containerd is the node image's own.
func (p *puller) containerd(ref string) side {
	bin := filepath.Join(value(nodeimage.DebianTree(p.t.Context()))(p.t), "usr/bin")
	return side{"ctr", func() time.Duration {
		var daemon *lab.Process
		defer func() { daemon.Stop() }()
		return p.inFreshFolder(func(dir string) func() {
			must(p.t, os.WriteFile(dir+"/config.toml", fmt.Appendf(nil, containerdConfig, dir), 0o644))
			daemon = lab.Start(p.t, "unshare", "--mount", bin+"/containerd", "--config", dir+"/config.toml")
			ctr := []string{bin + "/ctr", "--address", dir + "/socket"}
			lab.Await(p.t, "containerd", func() error { return exec.Command(ctr[0], append(ctr[1:], "version")...).Run() })
			return func() { p.run(append(ctr, "images", "pull", "--plain-http", ref)...) }
		})
	}}
}

func (p *puller) skopeo(ref string) side {
	return side{"skopeo and umoci", func() time.Duration {
		return p.inFreshFolder(func(dir string) func() {
			return func() {
				p.run("skopeo", "--insecure-policy", "copy", "--src-tls-verify=false", "docker://"+ref, "oci:"+dir+"/layout:node")
				p.run("umoci", "raw", "unpack", "--image", dir+"/layout:node", dir+"/root")
			}
		})
	}}
}

const pullMemory = 80

func pullGzip(t *testing.T, r report) {
	p := newPuller(t)
	ref := push(t, p.registry+"/node:gzip", inGzip(t, nodeImage(t)))
	r.race(t, "pull, gzip", 0.45, p.berth(ref), p.containerd(ref), p.skopeo(ref))
	r.atMost("pull, gzip: peak memory", "", "", megabytes(p.peak), pullMemory, " MB")
}

func pullZstd(t *testing.T, r report) {
	p := newPuller(t)
	ref := push(t, p.registry+"/node:zstd", nodeImage(t))
	r.race(t, "pull, zstd", 0.45, p.berth(ref), p.containerd(ref))
	r.atMost("pull, zstd: peak memory", "", "", megabytes(p.peak), pullMemory, " MB")
}

func pullGrowth(t *testing.T, r report) {
	p, image := newPuller(t), nodeImage(t)
	manyFiles, entries := tenTimesTheFiles(t, image)
	measure := func(tag string, image v1.Image, times int) (took samples, peak int64) {
		pull := p.berth(push(t, p.registry+"/node:"+tag, image))
		p.peak = 0
		for range times {
			took = append(took, pull())
		}
		return took, p.peak
	}
	base, basePeak := measure("plain", image, *rounds)
	for _, larger := range []struct {
		what  string
		image v1.Image
	}{{"size", tenTimesTheSize(t, image)}, {"files", manyFiles}} {
		took, peak := measure(larger.what, larger.image, min(*rounds, 2))
		what := "pull, ten times the " + larger.what
		r.atMost(what, took.String(), fmt.Sprintf("%d entries, %s", entries, base), float64(took.median())/float64(base.median()), 10, "")
		r.atMost(what+": memory", fmt.Sprintf("%.0f MB", megabytes(peak)), fmt.Sprintf("%.0f MB", megabytes(basePeak)), float64(peak)/float64(basePeak), 1.5, "")
	}
}

// link relays connections to the registry. It counts the bytes that come back, and holds them all to one rate.
type link struct {
	limit *rate.Limiter
	bytes atomic.Int64
}

func (p *puller) through(l *link) (address string) {
	listener := value(net.Listen("tcp", "127.0.0.1:0"))(p.t)
	p.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(p, near)
		}
	}()
	return listener.Addr().String()
}

func (l *link) relay(p *puller, near net.Conn) {
	defer near.Close()
	far, err := net.Dial("tcp", p.registry)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(far, near) // The other direction ends with the close.
		far.Close()
	}()
	for buffer := make([]byte, 32<<10); err == nil; {
		var n int
		if n, err = far.Read(buffer); n > 0 && l.limit.WaitN(p.t.Context(), n) == nil {
			l.bytes.Add(int64(n))
			_, err = near.Write(buffer[:n])
		}
	}
}

func pullOnSlowLink(t *testing.T, r report) {
	p, image := newPuller(t), nodeImage(t)
	push(t, p.registry+"/node:zstd", image)
	slow := p.through(&link{limit: rate.NewLimiter(100e6/8, 128<<10)})
	r.race(t, "pull at 100 Mbit/s", 1.1, p.berth(slow+"/node:zstd"), side{"a bare download", func() time.Duration {
		return timed(func() {
			var all errgroup.Group
			for _, layer := range value(image.Manifest())(t).Layers {
				all.Go(func() error {
					response, err := http.Get("http://" + slow + "/v2/node/blobs/" + layer.Digest.String())
					if err != nil {
						return err
					}
					defer response.Body.Close()
					_, err = io.CopyN(io.Discard, response.Body, layer.Size)
					return err
				})
			}
			must(t, all.Wait())
		})
	}})
}

func newVersion(t *testing.T, r report) {
	p, image, counter := newPuller(t), nodeImage(t), &link{limit: rate.NewLimiter(rate.Inf, 0)}
	push(t, p.registry+"/node:old", value(nodeimage.Build(t.Context(), lab.OlderKubernetes))(t))
	push(t, p.registry+"/node:new", image)
	state, address := t.TempDir(), p.through(counter)
	for _, tag := range []string{"old", "new"} {
		counter.bytes.Store(0)
		p.run(lab.Program(t, "berth"), "image", "pull", address+"/node:"+tag, "--state-dir", state)
	}
	layers := value(image.Manifest())(t).Layers
	fetched, changed := megabytes(counter.bytes.Load()), megabytes(layers[len(layers)-1].Size)
	r.atMost("bytes for a new Kubernetes version", fmt.Sprintf("%.2f MB", fetched), fmt.Sprintf("the changed layer, %.2f MB", changed), fetched/changed, 1.01, "")
}
