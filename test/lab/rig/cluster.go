package rig

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"text/template"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"github.com/berth-project/berth/internal/parts"
)

// Every cluster has the same addresses, in a network of its own with no uplink.
const (
	// Gateway is the address of the control plane, the registry and the hosts' resolver.
	Gateway = "10.77.0.1"
	// Network holds that and every host's.
	Network = "10.77.0.0" + prefix
	// SiteName is the one name that the hosts' resolver knows. It resolves to Gateway.
	SiteName = "gateway.lab.test"
	// DNSServiceIP is the address of the kube-dns Service.
	DNSServiceIP = "10.96.0.10"
	// Registry serves plain HTTP.
	Registry = Gateway + ":5000"

	clusterDNS = "10.77.0.2"
	prefix     = "/16"
	bridge     = "lab0"
)

var (
	//go:embed files
	files     embed.FS
	templates = template.Must(template.ParseFS(files, "files/*"))
)

// Cluster is a control plane that hosts can join, with a scheduler, DNS, a registry, kube-proxy and a pod network.
type Cluster struct {
	*ControlPlane
	registry *Process
	// pushing admits one push at a time. The registry rewrites a blob's link file in place, so a second upload of a
	// blob hides it for a moment, and another image's manifest that names it is then refused.
	pushing sync.Mutex
	hosts   atomic.Int32
}

// NewCluster starts a cluster of a Kubernetes version, without Berth. Its node image is always of the default version.
func (r *Run) NewCluster(ctx context.Context, version string) (*Cluster, error) {
	network, err := newNamespace()
	if err != nil {
		return nil, err
	}
	c := &Cluster{ControlPlane: &ControlPlane{
		run: r, net: network, address: Gateway, NodeImage: NodeImageRef("v" + parts.KubernetesVersion),
		installFlags: []string{"--plain-http-registry", Registry, "--sandbox-image", sandboxImage, "--cluster-cidr", serviceCIDR + "," + PodCIDR},
	}}
	if err := c.start(ctx, version); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, version string) error {
	if err := c.net.enter(makeBridge); err != nil {
		return fmt.Errorf("make the cluster's network: %w", err)
	}
	if err := c.ControlPlane.start(ctx, version); err != nil {
		return err
	}
	facts := struct {
		Gateway, SiteName, ClusterDNS, DNSServiceIP, PodCIDR, Registry, RegistryDir, APIPort, Kubeconfig string
	}{Gateway, SiteName, clusterDNS, DNSServiceIP, PodCIDR, Registry, c.path("registry"), c.apiPort, c.Kubeconfig}
	for _, name := range []string{"Corefile", "registry.yaml", "addons.yaml"} {
		if err := render(c.dir, name, facts); err != nil {
			return err
		}
	}
	var all errgroup.Group
	all.Go(func() error { return c.fillRegistry(ctx, version) })
	all.Go(func() error { return c.startDNS(ctx) })
	all.Go(func() error { return c.routeToPods(ctx) })
	all.Go(c.startScheduler)
	all.Go(func() error { return c.run.Do(c.Kubectl("create", "-f", c.path("addons.yaml"))).Err() })
	return all.Wait()
}

func makeBridge() error {
	link := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	// Left to itself, a bridge takes a port's address, and changes it as hosts come and go.
	link.Name, link.HardwareAddr = bridge, hardwareAddress(0)
	if err := netlink.LinkAdd(link); err != nil {
		return err
	}
	if err := bringUp(bridge, Gateway, clusterDNS); err != nil {
		return err
	}
	// As a router, it tells hosts at once that the world outside cannot be reached.
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
}

// bringUp brings up loopback and a link with its addresses, in the calling thread's namespace.
func bringUp(name string, addresses ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text + prefix)
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(link, address); err != nil {
			return err
		}
	}
	return errors.Join(netlink.LinkSetUp(link), netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}))
}

// render writes a template's output to a file of the same name in dir.
func render[T any](dir, name string, facts T) error {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, name, facts); err != nil {
		return err
	}
	return writeFiles(dir, map[string][]byte{name: text.Bytes()})
}

// DropPodNetwork leaves the cluster with no CNI, and with nobody to give Nodes their ranges.
func (c *Cluster) DropPodNetwork(ctx context.Context) error {
	if err := c.run.Do(c.Kubectl("delete", "daemonset", "cni", "--namespace=kube-system")).Err(); err != nil {
		return err
	}
	return c.StartControllerManager(ctx, "--allocate-node-cidrs=false")
}

// Command prepares a command that runs in the cluster's own network, which is the hosts' router.
func (c *Cluster) Command(program string, args ...string) *exec.Cmd {
	return c.net.command(program, args...)
}

func (c *Cluster) startScheduler() error {
	_, err := c.serve(nil, filepath.Join(c.bin, "kube-scheduler"), "--kubeconfig="+c.Kubeconfig, "--secure-port=0", "--leader-elect=false")
	return err
}

func (c *Cluster) startDNS(ctx context.Context) error {
	program, err := parts.CoreDNS(ctx)
	if err != nil {
		return err
	}
	_, err = c.serve(c.net.answers("http://127.0.0.1:8181/ready"), program, "-conf", c.path("Corefile"))
	return err
}

// routeToPods lets the cluster's DNS answer pods, and the API server reach them.
func (c *Cluster) routeToPods(ctx context.Context) error {
	program, err := labProgram(ctx, "cni")
	if err != nil {
		return err
	}
	_, err = c.serve(nil, "env", "--ignore-environment", "KUBECONFIG="+c.Kubeconfig, program)
	return err
}
