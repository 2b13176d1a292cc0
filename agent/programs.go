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
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/internal/programs/download"
	"github.com/berth-project/berth/nspawn"
)

// contents is what a slot is made of, beside its rendered files.
type contents struct {
	// image has a layer for each of the downloads on top of its own.
	image     image.Image
	downloads []programs.Download
	// imageKubelet is for the field of that name in the slot's spec.
	imageKubelet string
	// modules are the images of the kernel modules, which are no part of the slot but change with it.
	modules []image.Image
}

// verify runs each download.
func (c contents) verify(ctx context.Context, tree nspawn.Tree) error {
	for _, d := range c.downloads {
		if err := d.Verify(ctx, tree); err != nil {
			return newProblem(reasonDownloadUnusable, needsPerson, "%v", err)
		}
	}
	return nil
}

// addPrograms gives a pulled image the programs that it lacks, or holds at another version than the spec's. It changes
// only the store, and downloads nothing for an image or a kubelet that could not serve anyway.
func addPrograms(ctx context.Context, state hostpath.State, spec node.Spec, img image.Image, apiServer string, detail func(string)) (contents, error) {
	store, err := image.Open(state.Store())
	if err != nil {
		return contents{}, err
	}
	found, err := survey(ctx, state, img)
	if err != nil {
		return contents{}, err
	}
	plan, err := programs.Decide(spec.Wish(runtime.GOARCH, apiServer), found)
	if err != nil {
		return contents{}, err
	}
	if err := checkKubelet(plan, spec, apiServer); err != nil {
		return contents{}, err
	}

	transport := spec.Route().Transport()
	defer transport.CloseIdleConnections()
	meter := &downloadMeter{what: listDownloads(plan.Downloads), show: detail, bytes: map[programs.Name][2]int64{}}
	client := download.Client{Transport: transport, Dir: filepath.Join(state.Downloads(), "programs"), Progress: meter.count, OnPause: meter.pause}
	detail(meter.what)
	c := contents{imageKubelet: node.NoKubelet}
	if version, has := found.Versions[programs.Kubernetes]; has {
		c.imageKubelet = version
	}
	if c.image, c.downloads, err = client.Extend(ctx, store, img, plan.Downloads); err != nil {
		return contents{}, err
	}
	detail(listDownloads(c.downloads))
	return c, nil
}

func survey(ctx context.Context, state hostpath.State, img image.Image) (found programs.Image, err error) {
	err = lookAt(ctx, state, img, func(ctx context.Context, tree nspawn.Tree) error {
		if err := checkSystem(ctx, tree); err != nil {
			return unusable(img.Ref, err)
		}
		found = programs.Survey(ctx, tree)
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
