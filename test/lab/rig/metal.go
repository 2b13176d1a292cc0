package rig

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// MetalKubeconfig is where InstallMetal has the plugin put the credentials of the metal controller's ServiceAccount.
func (c *ControlPlane) MetalKubeconfig() string { return c.path("metal.kubeconfig") }

// InstallMetal is Install with bare metal switched on.
func (c *ControlPlane) InstallMetal(extraFlags ...string) error {
	return c.Install(append([]string{"--metal", "--metal-kubeconfig", c.MetalKubeconfig()}, extraFlags...)...)
}

// Metal is a metal controller, which keeps its ports and its cache from one start to the next.
type Metal struct {
	// BootURL serves loaders and ISOs, InstallerURL the installer, HealthURL /readyz and MetricsURL /metrics.
	BootURL, InstallerURL, HealthURL, MetricsURL string
	// CacheDir holds its images.
	CacheDir string

	plane *ControlPlane
	args  []string

	mu   sync.Mutex
	runs []*Process
}

// NewMetal prepares a site's metal controller, with only the rights that Berth ships. In a cluster's network it
// answers DHCP and TFTP. On this machine's it never does, and listens only on loopback.
func (c *ControlPlane) NewMetal(site string, extraFlags ...string) (*Metal, error) {
	var boot, installer, health, metrics string
	if err := freePorts(&boot, &installer, &health, &metrics); err != nil {
		return nil, err
	}
	boot, installer = net.JoinHostPort(c.address, boot), net.JoinHostPort(c.address, installer)
	health, metrics = net.JoinHostPort(loopback, health), net.JoinHostPort(loopback, metrics)
	cache, err := c.run.newDir("metal")
	if err != nil {
		return nil, err
	}
	args := append([]string{"metal", "--kubeconfig", c.MetalKubeconfig(), "--site", site, "--cache-dir", cache}, extraFlags...)
	args = append(args, "--http-listen", boot, "--installer-listen", installer, "--health-listen", health, "--metrics-listen", metrics)
	if c.net == nil {
		args = append(args, "--dhcp", "off", "--address", loopback)
	}
	return &Metal{
		BootURL: "http://" + boot, InstallerURL: "https://" + installer, HealthURL: "http://" + health, MetricsURL: "http://" + metrics,
		CacheDir: cache, plane: c, args: args,
	}, nil
}

// Start starts the controller unless it is running, and waits until it leads and listens.
func (m *Metal) Start() error {
	program, err := m.plane.run.Program("berth-controller")
	if err != nil {
		return err
	}
	m.mu.Lock()
	p := m.last()
	if !p.Running() {
		if p, err = m.plane.serve(nil, program, m.args...); err == nil {
			m.runs = append(m.runs, p)
		}
	}
	m.mu.Unlock()
	if err != nil {
		return err
	}
	return p.await(startTimeout, m.plane.net.answers(m.HealthURL+"/readyz"))
}

func (m *Metal) last() *Process {
	if len(m.runs) == 0 {
		return nil
	}
	return m.runs[len(m.runs)-1]
}

// Process is the one that was last started, or nil.
func (m *Metal) Process() *Process {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last()
}

// Log is what the controller has printed in all of its runs.
func (m *Metal) Log() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var log strings.Builder
	for _, p := range m.runs {
		log.WriteString(p.Log())
	}
	return log.String()
}

// Listen opens a TCP port at the control plane's address, in its network. No port is given twice, since a Machine may
// still name it after its BMC has ended.
func (c *ControlPlane) Listen() (listener net.Listener, err error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	err = c.net.enter(func() (err error) {
		listener, err = net.Listen("tcp", net.JoinHostPort(c.address, port))
		return err
	})
	return listener, err
}

// HTTPClient reaches IP addresses from within the control plane's network.
func (c *ControlPlane) HTTPClient() *http.Client { return &http.Client{Transport: c.net.transport()} }

// PushImage pushes any image to the cluster's registry, under a name such as "netboot:v1".
func (c *Cluster) PushImage(ctx context.Context, name string, image v1.Image) (Image, error) {
	return c.push(ctx, Registry+"/"+name, image)
}
