package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/packaging/hostimage"
	"github.com/berth-project/berth/packaging/netbootimage"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/bmcsim"
)

const (
	hosts = 50
	// diskSize does not compress, so it is the size of the gzip stream too.
	diskSize = 512 << 20
)

// metalMemory reinstalls many hosts at once, and reports what the metal controller has resident along the way.
func metalMemory(t *testing.T, r report) {
	c := lab.NewControlPlane(t)
	c.InstallMetal(t)
	c.StartController(t)
	registry := c.StartLoopbackRegistry(t)
	netboot, err := netbootimage.Build(t.Context(), netbootimage.Options{Architecture: runtime.GOARCH, Installer: lab.Program(t, "berth-installer")})
	must(t, err)
	spec := v1alpha3.PXESpec{
		Image: push(t, registry+"/host:bench", hostImage(t)), NetbootImage: push(t, registry+"/netboot:bench", netboot),
		Architecture: runtime.GOARCH, BootProtocol: v1alpha3.PXEBootProtocolVirtualMedia,
	}
	password := v1alpha3.RedfishPasswordSelector{Namespace: clusterconfig.MetalNamespace, Name: "bmc"}
	must(t, c.Client.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: password.Namespace, Name: password.Name}, StringData: map[string]string{"password": bmcsim.Password},
	}))
	servers := make([]*server, hosts)
	for i := range servers {
		s := &server{name: fmt.Sprint("bench-", i), booted: make(chan bmcsim.Boot, 1)}
		bmc := c.StartBMC(t, bmcsim.Options{Host: bmcsim.Host{PowerOn: s.powerOn}})
		spec.Redfish = &v1alpha3.RedfishSpec{URL: bmc.URL, Username: bmc.Username, PasswordRef: password}
		must(t, c.Client.Create(t.Context(), &v1alpha3.Machine{
			ObjectMeta: metav1.ObjectMeta{Name: s.name}, Spec: v1alpha3.MachineSpec{Host: &v1alpha3.HostSpec{Netboot: spec.DeepCopy()}},
		}))
		servers[i] = s
	}

	metal := c.StartMetal(t, "").Process()
	since := time.Now()
	note := func(stage string) int64 {
		m, err := metal.Memory()
		must(t, err)
		t.Logf("%s: %.0f s, %.0f MB resident, %.0f MB at most so far", stage, time.Since(since).Seconds(), megabytes(m.Now), megabytes(m.Peak))
		since = time.Now()
		return m.Peak
	}
	// No host starts a step before all have ended the one before.
	together := func(step func(*server) error) {
		var all errgroup.Group
		for _, s := range servers {
			all.Go(func() error { return step(s) })
		}
		if err := all.Wait(); err != nil {
			t.Fatalf("%v\n%s", err, c.Kubectl(t, "get", "machineoperations", "-o", "wide"))
		}
	}

	note(fmt.Sprintf("idle, with %d Machines", hosts))
	together(func(s *server) error { return s.replace(t.Context(), c.Client) })
	note("images fetched, hosts powered on")
	var streams sync.WaitGroup
	streams.Add(hosts)
	together(func(s *server) error { return s.readISO(t.Context(), &streams) })
	note(fmt.Sprintf("%d ISOs of %d MB at once", hosts, servers[0].disc.Size/1e6))
	together(func(s *server) error { return s.claim(t.Context()) })
	streams.Add(hosts)
	together(func(s *server) error { return s.readDisk(t.Context(), &streams) })
	note(fmt.Sprintf("%d disks of %d MB at once", hosts, servers[0].plan.Image.Size/1e6))
	together(func(s *server) error { return s.end(t.Context()) })
	peak := note("media ejected, hosts released")
	r.atMost("metal controller: peak memory", "", "", megabytes(peak), 150, " MB")
}

// hostImage is a disk of noise with one partition.
func hostImage(t *testing.T) v1.Image {
	dir := t.TempDir()
	mbr := make([]byte, 1<<20)
	mbr[450], mbr[510], mbr[511] = 0x83, 0x55, 0xaa
	binary.LittleEndian.PutUint32(mbr[454:], uint32(len(mbr)/512))
	binary.LittleEndian.PutUint32(mbr[458:], diskSize/512)
	raw, err := os.Create(filepath.Join(dir, "disk.img"))
	must(t, err)
	defer raw.Close()
	_, err = io.Copy(raw, io.MultiReader(bytes.NewReader(mbr), io.LimitReader(rand.NewChaCha8([32]byte{}), diskSize)))
	must(t, err)
	image, err := hostimage.Wrap(raw.Name(), runtime.GOARCH, dir)
	must(t, err)
	return image
}
