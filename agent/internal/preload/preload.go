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
	"github.com/berth-project/berth/internal/image"
	"github.com/berth-project/berth/internal/image/oci"
	"github.com/berth-project/berth/nspawn"
)

// pinLabel keeps the kubelet from collecting an image.
const pinLabel = "io.cri-containerd.pinned"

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
	// Loaded is the stamp of the bundle that was last loaded in full.
	Loaded string   `json:"loaded,omitempty"`
	Pinned []string `json:"pinned,omitempty"`
	// Loading holds the names of an image that may not be on disk yet, and Boot the boot in which it was written.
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
	stamp := j.stamp()
	return stamp != "" && stamp != j.load().Loaded
}

// Run loads each image that it can, and unpins those of an earlier bundle that this one lacks. It is safe to
// interrupt, and to repeat.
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
	var loaded []string
	var faults []error
	for _, w := range j.wanted(bundle) {
		names, err := l.add(ctx, bundle.Origin(w.digest), w.ref)
		switch {
		case errors.Is(err, oci.ErrPlatform):
			slog.Warn("an image of the bundle is not loaded", "image", w.ref.String(), "error", err)
		case errors.Is(err, oci.ErrCorrupt):
			faults = append(faults, err)
		case err != nil:
			return fmt.Errorf("%s: %w", w.ref, err)
		}
		loaded = append(loaded, names...)
	}
	if len(faults) > 0 {
		return errors.Join(faults...)
	}
	for _, name := range l.record.Pinned {
		if !slices.Contains(loaded, name) {
			_, _ = l.ctr(ctx, nil, "images", "label", name, pinLabel+"=") // It fails if someone has removed the image.
		}
	}
	slog.Info("loaded the bundle's images", "bundle", j.Bundle)
	return j.file().Save(&record{Loaded: stamp, Pinned: loaded})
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
	_, err = l.ctr(ctx, nil, append([]string{"images", "delete", "--sync"}, l.record.Loading...)...)
	return err
}

// add loads an image under its name and its digest, and returns both.
func (l *loader) add(ctx context.Context, origin *oci.Origin, ref oci.Reference) ([]string, error) {
	content, err := origin.Gather(ctx, []v1.Platform{{OS: "linux", Architecture: runtime.GOARCH}})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	var images []oci.Named
	var names []string
	for _, ref := range slices.Compact([]oci.Reference{ref, ref.At(content.Root().Descriptor().Digest.String())}) {
		images, names = append(images, oci.Named{Content: content, Ref: ref}), append(names, ref.String())
	}
	files, err := oci.Layout(images...)
	if err != nil {
		return nil, err
	}
	r := &l.record
	r.Loaded, r.Loading, r.Boot = "", slices.Concat(names, content.IDs()), l.machine.BootID
	r.Pinned = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Pinned, names))))
	if err := l.file().Save(r); err != nil {
		return nil, err
	}

	archive, w := io.Pipe()
	unread := make(chan error, 1)
	go func() {
		err := oci.WriteTar(ctx, w, files)
		w.CloseWithError(err)
		unread <- err
	}()
	_, err = l.ctr(ctx, archive, "images", "import", "--platform", content.Platforms[0], "-")
	archive.Close()
	if cause := <-unread; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return nil, cause
	}
	for _, name := range names {
		if err == nil {
			_, err = l.ctr(ctx, nil, "images", "label", name, pinLabel+"=pinned")
		}
	}
	if err != nil {
		return nil, err
	}
	return names, durable.SyncTree(filepath.Dir(l.Record))
}

func (l *loader) ctr(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := l.machine.Command(ctx, append([]string{"ctr", "--namespace", "k8s.io"}, args...)...)
	// Killing nsenter leaves ctr running, with the pipes open.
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
