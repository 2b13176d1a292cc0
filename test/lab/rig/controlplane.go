package rig

import (
	"context"
	"errors"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/parts"
)

const (
	serviceCIDR = "10.96.0.0/16"
	// PodCIDR is where kube-proxy expects pods.
	PodCIDR = "10.244.0.0/16"
	// APIServiceIP is what kubernetes.default.svc.cluster.local resolves to.
	APIServiceIP = "10.96.0.1"

	startTimeout = 2 * time.Minute
)

// Without a logger, controller-runtime's client prints a stack trace to complain.
func init() { log.SetLogger(logr.Discard()) }

// ControlPlane is etcd, kube-apiserver and kube-controller-manager.
type ControlPlane struct {
	// Config, Kubeconfig and Client act as the administrator, through this machine's loopback.
	Config     *rest.Config
	Kubeconfig string
	Client     client.Client
	// APIServer and Endpoint are the URLs at which hosts reach the API server and the controller.
	APIServer, Endpoint string
	// NodeImage is the default that Install sets.
	NodeImage string
	// KubectlPath is a kubectl of the cluster's own version.
	KubectlPath string

	run                             *Run
	dir, bin                        string
	net                             *namespace
	address                         string
	apiPort, etcdPort, endpointPort string
	installFlags                    []string
	forwarder                       io.Closer

	mu         sync.Mutex
	servers    []*Process
	apiServer  *Process
	manager    *Process
	controller *Controller
	// replicas holds every controller that has run.
	replicas []*Process
}

// NewControlPlane starts a control plane on loopback, for work that needs no host.
func (r *Run) NewControlPlane(ctx context.Context) (*ControlPlane, error) {
	c := &ControlPlane{run: r, address: loopback, NodeImage: "registry.lab.test/berth/node:v" + parts.KubernetesVersion}
	if err := c.start(ctx, parts.KubernetesVersion); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context, version string) (err error) {
	if c.bin, err = parts.Kubernetes(ctx, version); err != nil {
		return err
	}
	if c.dir, err = c.run.newDir("cluster"); err != nil {
		return err
	}
	if err := freePorts(&c.apiPort, &c.etcdPort, &c.endpointPort); err != nil {
		return err
	}
	c.KubectlPath = filepath.Join(c.bin, "kubectl")
	c.APIServer = "https://" + net.JoinHostPort(c.address, c.apiPort)
	c.Endpoint = "https://" + net.JoinHostPort(c.address, c.endpointPort)
	if c.net != nil {
		if c.forwarder, err = c.net.forward(c.apiPort); err != nil {
			return err
		}
	}
	if err := c.makeCredentials(); err != nil {
		return err
	}
	if err := c.startEtcd(ctx); err != nil {
		return err
	}
	if err := c.StartAPIServer(); err != nil {
		return err
	}
	return c.StartControllerManager(ctx)
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.dir, name) }

func (c *ControlPlane) makeCredentials() error {
	pki, err := newPKI(c.address)
	if err != nil {
		return err
	}
	if err := writeFiles(c.dir, pki); err != nil {
		return err
	}
	return c.connect(pki["ca.crt"], pki["admin.crt"], pki["admin.key"])
}

// connect makes the administrator's kubeconfig and clients.
func (c *ControlPlane) connect(ca, certificate, key []byte) (err error) {
	const name = "berth-lab"
	c.Kubeconfig = c.path("kubeconfig")
	err = clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: "https://" + net.JoinHostPort(loopback, c.apiPort), CertificateAuthorityData: ca},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: certificate, ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, c.Kubeconfig)
	if err != nil {
		return err
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return err
	}
	c.Config.QPS = -1
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme, v1alpha3.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return err
	}
	c.Client, err = client.New(c.Config, client.Options{Scheme: scheme})
	return err
}

// serve starts a server that lives as long as the control plane, and waits for any check to pass.
func (c *ControlPlane) serve(ready func() error, program string, args ...string) (*Process, error) {
	p, err := c.run.startIn(c.net, program, args...)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.servers = append(c.servers, p)
	c.mu.Unlock()
	if ready == nil {
		return p, nil
	}
	return p, p.await(startTimeout, ready)
}

func (c *ControlPlane) etcdURL() string { return "http://" + net.JoinHostPort(loopback, c.etcdPort) }

func (c *ControlPlane) startEtcd(ctx context.Context) error {
	root, err := serversTree.Dir(ctx)
	if err != nil {
		return err
	}
	_, err = c.serve(c.net.answers(c.etcdURL()+"/health"), filepath.Join(root, "usr/bin/etcd"),
		"--data-dir="+c.path("etcd"), "--unsafe-no-fsync", "--quota-backend-bytes=8000000000", "--log-level=warn",
		"--listen-client-urls="+c.etcdURL(), "--advertise-client-urls="+c.etcdURL(),
		"--listen-peer-urls=http://"+loopback+":0", "--heartbeat-interval=20", "--election-timeout=100")
	return err
}

// StartAPIServer starts the API server, unless it is running.
func (c *ControlPlane) StartAPIServer() (err error) {
	if c.apiServer.Running() {
		return nil
	}
	args := []string{
		"--etcd-servers=" + c.etcdURL(), "--secure-port=" + c.apiPort, "--advertise-address=" + c.address,
		"--tls-cert-file=" + c.path("apiserver.crt"), "--tls-private-key-file=" + c.path("apiserver.key"),
		"--client-ca-file=" + c.path("ca.crt"), "--enable-bootstrap-token-auth",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + c.path("accounts.key"), "--service-account-signing-key-file=" + c.path("accounts.key"),
		"--service-cluster-ip-range=" + serviceCIDR,
		"--kubelet-certificate-authority=" + c.path("ca.crt"), "--kubelet-preferred-address-types=InternalIP",
		"--kubelet-client-certificate=" + c.path("admin.crt"), "--kubelet-client-key=" + c.path("admin.key"),
	}
	if c.net == nil {
		// A Service cannot have an endpoint on loopback.
		args = append(args, "--bind-address="+loopback, "--endpoint-reconciler-type=none")
	}
	web, err := rest.TransportFor(c.Config)
	if err != nil {
		return err
	}
	c.apiServer, err = c.serve(answers(web, c.Config.Host+"/readyz"), filepath.Join(c.bin, "kube-apiserver"), args...)
	return err
}

// StopAPIServer kills the API server. Its data stays.
func (c *ControlPlane) StopAPIServer() { c.apiServer.Kill() }

// StartControllerManager starts kube-controller-manager, in place of any that runs. The extra flags override the lab's.
func (c *ControlPlane) StartControllerManager(ctx context.Context, extraFlags ...string) (err error) {
	if c.manager.Running() {
		c.manager.Kill()
	}
	ready := func() error {
		if err := c.Client.Get(ctx, client.ObjectKey{Namespace: "default", Name: "default"}, &corev1.ServiceAccount{}); err != nil {
			return err
		}
		return c.Client.Get(ctx, client.ObjectKey{Namespace: "default", Name: "kube-root-ca.crt"}, &corev1.ConfigMap{})
	}
	args := []string{
		"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400",
		"--root-ca-file=" + c.path("ca.crt"), "--service-account-private-key-file=" + c.path("accounts.key"),
		"--cluster-signing-cert-file=" + c.path("ca.crt"), "--cluster-signing-key-file=" + c.path("ca.key"),
		"--flex-volume-plugin-dir=" + c.path("flexvolume"),
	}
	if c.net != nil {
		args = append(args, "--allocate-node-cidrs", "--cluster-cidr="+PodCIDR, "--service-cluster-ip-range="+serviceCIDR)
	}
	c.manager, err = c.serve(ready, filepath.Join(c.bin, "kube-controller-manager"), append(args, extraFlags...)...)
	return err
}

// CAFiles returns the paths of the certificate and the key of the cluster's CA.
func (c *ControlPlane) CAFiles() (certificate, key string) { return c.path("ca.crt"), c.path("ca.key") }

// Kubectl prepares a kubectl command that acts as the administrator.
func (c *ControlPlane) Kubectl(args ...string) *exec.Cmd { return c.asAdmin(c.KubectlPath, args...) }

func (c *ControlPlane) asAdmin(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+c.path("kubectl"), "KUBERC=off")
	return cmd
}

// Close ends the control plane with all that runs beside it, and removes its data.
func (c *ControlPlane) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range slices.Backward(c.servers) {
		p.Kill()
	}
	if c.forwarder != nil {
		c.forwarder.Close()
	}
	c.net.close()
	if c.dir == "" {
		return nil
	}
	return removeTree(c.dir)
}
