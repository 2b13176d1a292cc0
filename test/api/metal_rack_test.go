package api_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

const mebibyte = 1 << 20

// rack is a control plane with a registry and a metal controller for the Machines of no site.
type rack struct {
	*lab.ControlPlane
	registry string
	// hostImage holds newDisk.
	hostImage string
	metal     *lab.Metal

	mu      sync.Mutex
	logs    []func() string
	secrets []string
	// history holds every state that each operation has had.
	history map[types.UID][]*v1alpha3.MachineOperation
}

func newRack(t *testing.T) *rack {
	t.Helper()
	r := &rack{ControlPlane: lab.NewControlPlane(t), secrets: []string{bmcsim.Password}, history: map[types.UID][]*v1alpha3.MachineOperation{}}
	r.registry = r.StartLoopbackRegistry(t)
	r.hostImage = r.pushDisk(t, "good", gzipped(t, newDisk))
	loaders := map[string][]byte{}
	for _, name := range []string{"grub-net.efi", "grub-cd.efi", "vmlinuz", "initrd.img"} {
		loaders["netboot/"+name] = []byte("a stand-in for " + name)
	}
	r.InstallMetal(t, "--plain-http-registry", r.registry, "--netboot-image", r.push(t, "netboot:v1", loaders))
	r.logs = append(r.logs, r.StartController(t).Log)
	r.metal = r.startSite(t, "")
	r.recordHistory(t)
	return r
}

func (r *rack) startSite(t *testing.T, site string, flags ...string) *lab.Metal {
	t.Helper()
	m := r.StartMetal(t, site, flags...)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logs = append(r.logs, m.Log)
	return m
}

// newDisk is a host image's disk: an MBR, and one partition of noise from the second MiB on.
var newDisk = func() []byte {
	disk := make([]byte, 2*mebibyte)
	_, _ = rand.NewChaCha8([32]byte{}).Read(disk[mebibyte : mebibyte+mebibyte/8])
	entry := disk[446:]
	entry[4] = 0x83
	binary.LittleEndian.PutUint32(entry[8:], mebibyte/512)
	binary.LittleEndian.PutUint32(entry[12:], mebibyte/512)
	copy(disk[510:], "\x55\xaa")
	return disk
}()

func gzipped(t *testing.T, data []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	z := gzip.NewWriter(&out)
	_, err := z.Write(data)
	succeed(t, err)
	succeed(t, z.Close())
	return out.Bytes()
}

func (r *rack) pushDisk(t *testing.T, tag string, stream []byte) string {
	t.Helper()
	return r.push(t, "host:"+tag, map[string][]byte{"disk/disk.img.gz": stream})
}

func (r *rack) push(t *testing.T, name string, files map[string][]byte) string {
	t.Helper()
	image, err := crane.Image(files)
	succeed(t, err)
	config, err := image.ConfigFile()
	succeed(t, err)
	config.OS, config.Architecture = "linux", runtime.GOARCH
	image, err = mutate.ConfigFile(image, config)
	succeed(t, err)
	ref := r.registry + "/" + name
	// The registry hides a blob for a moment while it is uploaded again.
	r.mu.Lock()
	defer r.mu.Unlock()
	succeed(t, crane.Push(image, ref))
	return ref
}

// recordHistory resumes its watch where it was, since the API server drops a watcher that falls behind in a burst.
func (r *rack) recordHistory(t *testing.T) {
	t.Helper()
	c, err := client.NewWithWatch(r.Config, client.Options{Scheme: r.Client.Scheme()})
	succeed(t, err)
	var ops v1alpha3.MachineOperationList
	succeed(t, c.List(t.Context(), &ops))
	events, err := watchtools.NewRetryWatcherWithContext(t.Context(), ops.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, from metav1.ListOptions) (watch.Interface, error) {
			return c.Watch(ctx, &ops, &client.ListOptions{Raw: &from})
		},
	})
	succeed(t, err)
	var recording sync.WaitGroup
	t.Cleanup(recording.Wait)
	recording.Go(func() {
		for event := range events.ResultChan() {
			op, ok := event.Object.(*v1alpha3.MachineOperation)
			if !ok {
				t.Errorf("the watch of operations gave %+v", event.Object)
				continue
			}
			r.mu.Lock()
			r.history[op.UID] = append(r.history[op.UID], op)
			r.mu.Unlock()
		}
	})
}

// wentThrough checks the steps of an operation that has ended. A step is a stage, after the media's phase if there is one.
func (r *rack) wentThrough(t *testing.T, op *v1alpha3.MachineOperation, want ...string) {
	t.Helper()
	lab.Await(t, "the history of "+op.Name, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		var steps []string
		for _, past := range r.history[op.UID] {
			if step := stepOf(past); step != "" {
				steps = append(steps, step)
			}
		}
		if steps = slices.Compact(steps); !slices.Equal(steps, want) {
			return fmt.Errorf("it went through %q, want %q", steps, want)
		}
		return nil
	})
}

func targetOf(op *v1alpha3.MachineOperation) (target v1alpha3.MachineOperationTargetStatus) {
	if len(op.Status.Targets) > 0 {
		target = op.Status.Targets[0]
	}
	return target
}

func stepOf(op *v1alpha3.MachineOperation) string {
	target := targetOf(op)
	if target.BootMedia != nil {
		return target.BootMedia.Phase + "/" + string(target.Stage)
	}
	return string(target.Stage)
}

func (r *rack) learn(secrets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.secrets = append(r.secrets, secrets...)
}

// keptItsSecrets looks for all that BMCs and hosts were told in confidence, wherever others can read.
func (r *rack) keptItsSecrets(t *testing.T) {
	t.Helper()
	places := map[string]string{"Machines or Events": r.Kubectl(t, "get", "machines,events", "-A", "-o", "json")}
	r.mu.Lock()
	defer r.mu.Unlock()
	history, err := json.Marshal(r.history)
	succeed(t, err)
	places["an operation"] = string(history)
	for _, log := range r.logs {
		places["a log"] += log()
	}
	for place, text := range places {
		for _, secret := range r.secrets {
			if at := strings.Index(text, secret); at >= 0 {
				t.Errorf("a secret shows in %s: %s", place, text[max(0, at-200):at+len(secret)])
			}
		}
	}
}

func (r *rack) hasNoTokensLeft(t *testing.T) {
	t.Helper()
	lab.Await(t, "the metal controller's join tokens to go", func() error {
		var tokens corev1.SecretList
		err := r.Client.List(t.Context(), &tokens, client.InNamespace(clusterconfig.Namespace),
			client.MatchingLabels{"app.kubernetes.io/managed-by": clusterconfig.MetalAccount})
		if err == nil && len(tokens.Items) > 0 {
			err = fmt.Errorf("%d are left, such as %s", len(tokens.Items), tokens.Items[0].Name)
		}
		return err
	})
}

// sideBySide runs subtests all at once. They mostly wait, so the limit on parallel tests would only slow them.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}
