// Package preload puts a bundle's pod images into the machine's containerd, and pins them there.
package preload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/fetch"
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/nspawn"
)

// pinLabel keeps the kubelet from collecting an image.
const pinLabel = "io.cri-containerd.pinned"

// staging names an image until its layers are on disk, so that no pod finds one that a power cut has torn.
const staging = "berth.invalid/loading:image"

// Job is the loading of one bundle.
type Job struct {
	Bundle string
	// Sandbox is loaded first, since no pod starts without it. Node is not loaded at all.
	Sandbox string
	Node    image.Image
	// Record is the path of a file, on containerd's file system, that says what has been done.
	Record string
}

type record struct {
	// Stamp is that of the last bundle. Loaded holds the names that it has given so far, and Complete says that those
	// are all.
	Stamp    string   `json:"stamp,omitempty"`
	Loaded   []string `json:"loaded,omitempty"`
	Complete bool     `json:"complete,omitempty"`
	Pinned   []string `json:"pinned,omitempty"`
	// Loading holds the IDs of an image that may not be on disk yet, and Boot the boot in which it was written.
	Loading []string `json:"loading,omitempty"`
	Boot    string   `json:"boot,omitempty"`
}

func (j Job) file() durable.State[record] { return durable.State[record]{Path: j.Record, Format: 1} }

// load takes a damaged record for none, which costs only a second load.
func (j Job) load() record {
	if r, _ := j.file().Load(); r != nil {
		return *r
	}
	return record{}
}

// stamp changes when the bundle is replaced. It is empty if the bundle is gone.
func (j Job) stamp() string {
	info, err := os.Stat(j.Bundle)
	if err == nil && info.IsDir() {
		info, err = os.Stat(filepath.Join(j.Bundle, oci.IndexFile))
	}
	if err != nil {
		return ""
	}
	return fmt.Sprint(j.Bundle, " ", info.Size(), " ", info.ModTime().UnixNano(), " ", j.Sandbox)
}

// Due reports whether there is a bundle that has not been loaded. It costs a stat and one small read.
func (j Job) Due() bool {
	stamp, r := j.stamp(), j.load()
	return stamp != "" && (stamp != r.Stamp || !r.Complete)
}

// Run loads each image that it can, and unpins those of an earlier bundle that this one lacks. It is safe to
// interrupt, and goes on with the images that are left.
func (j Job) Run(ctx context.Context, machine *nspawn.Machine) error {
	stamp := j.stamp()
	bundle, err := oci.OpenBundle(j.Bundle)
	if err != nil {
		return err
	}
	defer bundle.Close()
	l := &loader{Job: j, machine: machine, record: j.load()}
	if err := l.dropTorn(ctx); err != nil {
		return err
	}
	r := &l.record
	if r.Stamp != stamp {
		r.Stamp, r.Loaded, r.Complete = stamp, nil, false
	}
	var faults []error
	for _, w := range j.wanted(bundle) {
		if slices.Contains(r.Loaded, w.ref.String()) {
			continue
		}
		switch err := l.add(ctx, bundle.Origin(w.digest), w.ref); {
		case err == nil:
		case ctx.Err() != nil:
			return fmt.Errorf("%s: %w", w.ref, context.Cause(ctx))
		case fetch.DiskFull(err):
			return fmt.Errorf("%s: %w", w.ref, err)
		case errors.Is(err, oci.ErrPlatform):
			slog.Warn("an image of the bundle is not loaded", "image", w.ref.String(), "error", err)
		default:
			faults = append(faults, fmt.Errorf("%s: %w", w.ref, err))
		}
	}
	if len(faults) > 0 {
		return errors.Join(faults...)
	}
	// The sandbox image stays, since without it no pod would start again.
	sandbox, _ := oci.ParseReference(j.Sandbox)
	r.Pinned = slices.DeleteFunc(r.Pinned, func(name string) bool {
		if slices.Contains(r.Loaded, name) || name == sandbox.Canonical().String() {
			return false
		}
		_, _ = l.ctr(ctx, nil, "images", "label", name, pinLabel+"=") // It fails if someone has removed the image.
		return true
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	slog.Info("loaded the bundle's images", "bundle", j.Bundle)
	r.Complete = true
	return j.file().Save(r)
}

type wanted struct {
	ref    oci.Reference
	digest string
}

func (j Job) wanted(bundle *oci.Bundle) []wanted {
	var all []wanted
	add := func(ref oci.Reference, digest string) {
		ref = ref.Canonical()
		if digest != j.Node.Digest && !slices.ContainsFunc(all, func(w wanted) bool { return w.ref == ref }) {
			all = append(all, wanted{ref, digest})
		}
	}
	// A layout's only image may have no name, and is then the node's.
	if sandbox, err := oci.ParseReference(j.Sandbox); err == nil && len(bundle.Images) > 1 {
		if digest, err := bundle.Find(sandbox); err == nil {
			add(sandbox, digest)
		}
	}
	node, _ := oci.ParseReference(j.Node.Ref)
	for _, entry := range bundle.Images {
		if ref, whole := entry.Reference(); whole && !entry.Node && ref.Canonical() != node.Canonical() {
			add(ref, entry.Manifest.Digest.String())
		}
	}
	return all
}

type loader struct {
	Job
	machine *nspawn.Machine
	record  record
}

// dropTorn removes an image that was being unpacked when the machine went down. containerd does not sync an import,
// and would take the empty files that a power cut leaves for the layer.
func (l *loader) dropTorn(ctx context.Context) error {
	if len(l.record.Loading) == 0 || l.record.Boot == l.machine.BootID {
		return nil
	}
	// The import's own lease would hold the layers for a day.
	leases, err := l.ctr(ctx, nil, "leases", "list", "--quiet", `labels."containerd.io/gc.expire"`)
	if err != nil {
		return err
	}
	for lease := range strings.FieldsSeq(leases) {
		_, _ = l.ctr(ctx, nil, "leases", "delete", "--sync", lease) // It may have ended meanwhile.
	}
	// ctr waits for the layers to go only if the last name exists.
	if _, err := l.ctr(ctx, nil, slices.Concat([]string{"images", "delete", "--sync"}, l.record.Loading, []string{staging})...); err != nil {
		return err
	}
	l.record.Loading, l.record.Boot = nil, ""
	return l.file().Save(&l.record)
}

// add loads an image, and once it is on disk, gives it its name and that of its digest.
func (l *loader) add(ctx context.Context, origin *oci.Origin, ref oci.Reference) error {
	content, err := origin.Gather(ctx, []v1.Platform{{OS: "linux", Architecture: runtime.GOARCH}})
	if err != nil {
		return err
	}
	names := slices.Compact([]string{ref.String(), ref.At(content.Root().Descriptor().Digest.String()).String()})
	r := &l.record
	r.Loading, r.Boot = content.IDs(), l.machine.BootID
	r.Pinned = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Pinned, names))))
	if err := l.file().Save(r); err != nil {
		return err
	}
	if err := l.stage(ctx, oci.Named{Content: content, Ref: ref, As: staging}); err != nil {
		return err
	}
	commands := [][]string{append([]string{"images", "tag", "--force", staging}, names...)}
	for _, name := range names {
		commands = append(commands, []string{"images", "label", name, pinLabel + "=pinned"})
	}
	for _, args := range append(commands, []string{"images", "delete", staging}) {
		if _, err := l.ctr(ctx, nil, args...); err != nil {
			return err
		}
	}
	r.Loading, r.Boot, r.Loaded = nil, "", append(r.Loaded, names...)
	return l.file().Save(r)
}

// stage imports an image, durably.
func (l *loader) stage(ctx context.Context, img oci.Named) error {
	files, err := oci.Layout(img)
	if err != nil {
		return err
	}
	archive, w := io.Pipe()
	unread := make(chan error, 1)
	go func() {
		err := oci.WriteTar(ctx, w, files)
		w.CloseWithError(err)
		unread <- err
	}()
	_, err = l.ctr(ctx, archive, "images", "import", "--platform", img.Platforms[0], "-")
	archive.Close()
	if cause := <-unread; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	if err != nil {
		return err
	}
	return durable.SyncTree(filepath.Dir(l.Record))
}

func (l *loader) ctr(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := l.machine.Command(ctx, append([]string{"ctr", "--namespace", "k8s.io"}, args...)...)
	// Killing the command leaves ctr running, with the pipes open.
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = stdin, &stderr, time.Second
	out, err := cmd.Output()
	if err == nil {
		return string(out), nil
	}
	said := strings.TrimSpace(stderr.String())
	if strings.Contains(said, syscall.ENOSPC.Error()) {
		err = syscall.ENOSPC
	}
	return "", fmt.Errorf("ctr %s in the machine: %w: %s", strings.Join(args[:2], " "), err, said)
}
