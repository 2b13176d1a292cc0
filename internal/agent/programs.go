package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/platform"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/internal/programs/download"
	"github.com/berth-project/berth/nspawn"
)

// verify runs each download.
func verify(ctx context.Context, tree nspawn.Tree, c platform.Contents) error {
	for _, d := range c.Downloads {
		if err := d.Verify(ctx, tree); err != nil {
			return newProblem(reasonDownloadUnusable, needsPerson, "%v", err)
		}
	}
	return nil
}

func (h *realHost) Complete(ctx context.Context, o platform.Order, img image.Image) (platform.Contents, error) {
	c, err := addPrograms(ctx, h.state, o.Spec, img, o.APIServer, o.Show)
	if err == nil && !o.KeepModules {
		c.Modules, err = pullModules(ctx, h.state, h.link, o.Spec, o.HadModules, o.Show)
	}
	return c, err
}

// addPrograms gives a pulled image the programs that it lacks, or holds at another version than the spec's. It changes
// only the store, and downloads nothing for an image or a kubelet that could not serve anyway.
func addPrograms(ctx context.Context, state hostpath.State, spec node.Spec, img image.Image, apiServer string, detail func(string)) (platform.Contents, error) {
	store, err := image.Open(state.Store())
	if err != nil {
		return platform.Contents{}, err
	}
	wish := spec.Wish(runtime.GOARCH, apiServer)
	found, err := survey(ctx, state, img, wish)
	if err != nil {
		return platform.Contents{}, err
	}
	plan, err := programs.Decide(wish, found)
	if err != nil {
		return platform.Contents{}, err
	}
	if err := checkKubelet(plan, spec, apiServer); err != nil {
		return platform.Contents{}, err
	}

	transport := spec.Route().Transport()
	defer transport.CloseIdleConnections()
	meter := &downloadMeter{what: listDownloads(plan.Downloads), show: detail, bytes: map[programs.Name][2]int64{}}
	client := download.Client{Transport: transport, Dir: filepath.Join(state.Downloads(), "programs"), Progress: meter.count, OnPause: meter.pause}
	detail(meter.what)
	c := platform.Contents{ImageKubelet: node.NoKubelet}
	if version, has := found.Versions[programs.Kubernetes]; has {
		c.ImageKubelet = version
	}
	if c.Image, c.Downloads, err = client.Extend(ctx, store, img, plan.Downloads); err != nil {
		return platform.Contents{}, err
	}
	detail(listDownloads(c.Downloads))
	return c, nil
}

func survey(ctx context.Context, state hostpath.State, img image.Image, wish programs.Wish) (found programs.Image, err error) {
	err = lookAt(ctx, state, img, func(ctx context.Context, tree nspawn.Tree) error {
		if err := checkSystem(ctx, tree); err != nil {
			return unusable(img.Ref, err)
		}
		found = programs.Survey(ctx, tree, wish)
		return nil
	})
	return found, err
}

func checkKubelet(plan programs.Plan, spec node.Spec, apiServer string) error {
	if plan.Kubelet == "" {
		return nil // Staging runs it again, and reports what it says.
	}
	err := node.CheckSkew(plan.Kubelet, apiServer)
	if err == nil {
		return nil
	}
	if i := slices.IndexFunc(plan.Downloads, func(d programs.Download) bool { return d.Name == programs.Kubernetes }); i >= 0 {
		return newProblem(reasonVersionSkew, needsPerson, "%s: %v", plan.Downloads[i].Fields().Version, err)
	}
	return newProblem(reasonVersionSkew, needsPerson, "%s: %v, by another image or by spec.kubernetes.version", spec.Image, err)
}

func listDownloads(downloads []programs.Download) string {
	if len(downloads) == 0 {
		return "nothing"
	}
	names := make([]string, len(downloads))
	for i, d := range downloads {
		names[i] = d.String()
	}
	return strings.Join(names, ", ")
}

// downloadMeter makes one line of the progress of all downloads.
type downloadMeter struct {
	what string
	show func(string)

	mu sync.Mutex
	// bytes holds how many are done, and of how many.
	bytes map[programs.Name][2]int64
}

func (m *downloadMeter) count(name programs.Name, done, total int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.bytes[name] = [2]int64{done, max(done, total)}
	done, total = 0, 0
	for _, b := range m.bytes {
		done, total = done+b[0], total+b[1]
	}
	m.show(fmt.Sprintf("%s; %d of %d MB", m.what, done/1e6, total/1e6))
}

func (m *downloadMeter) pause(d time.Duration) {
	m.show(fmt.Sprintf("%s; a server asks for a pause of %s", m.what, d.Round(time.Second)))
}
