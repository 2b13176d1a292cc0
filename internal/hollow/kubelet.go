package hollow

import (
	"context"
	"log/slog"
	"maps"
	"net/http"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-project/berth/internal/platform"
)

// kubelet registers a Node with the certificate that the agent got for it, and keeps it Ready.
type kubelet struct {
	fleet   *Fleet
	run     platform.Run
	bootID  string
	started time.Time
	up      atomic.Bool
	stop    func()

	core   *core.CoreV1Client
	leases coordination.LeaseInterface
	node   *corev1.Node
	lease  *coordinationv1.Lease
	// Like a real kubelet, it makes its Node only until it has registered once.
	registered bool
	reported   time.Time
}

func startKubelet(ctx context.Context, f *Fleet, run platform.Run, bootID, pki string) (*kubelet, error) {
	pair := filepath.Join(pki, "kubelet-client-current.pem")
	config := &rest.Config{
		Host: run.Spec.Live.APIServer, UserAgent: "berth-hollow", QPS: -1, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAData: []byte(run.Spec.Live.APIServerCA), CertFile: pair, KeyFile: pair},
		ContentConfig:   rest.ContentConfig{ContentType: k8sruntime.ContentTypeProtobuf},
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	config.CertFile, config.KeyFile = "", ""
	tls, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	// A connection that is seldom used is not worth its descriptor.
	transport := &http.Transport{TLSClientConfig: tls, ForceAttemptHTTP2: true, IdleConnTimeout: 15 * time.Second, Proxy: run.Spec.Route().Proxy.ForCluster}
	k, client := &kubelet{fleet: f, run: run, bootID: bootID, started: time.Now()}, &http.Client{Transport: transport}
	if k.core, err = core.NewForConfigAndClient(config, client); err != nil {
		return nil, err
	}
	leases, err := coordination.NewForConfigAndClient(config, client)
	if err != nil {
		return nil, err
	}
	k.leases = leases.Leases(corev1.NamespaceNodeLease)

	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	k.stop = func() {
		cancel()
		tasks.Wait()
		transport.CloseIdleConnections()
	}
	tasks.Go(func() {
		if pause(ctx, f.StartDelay) != nil {
			return
		}
		if k.up.Store(true); f.Pods {
			tasks.Go(func() { k.runPods(ctx) })
		}
		k.beat(ctx)
	})
	return k, nil
}

func (k *kubelet) beat(ctx context.Context) {
	retry := func() wait.Backoff {
		return wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Steps: 10, Cap: 10 * time.Second}
	}
	for backoff, next := retry(), time.Duration(0); pause(ctx, next) == nil; {
		if err := k.report(ctx); err == nil {
			backoff, next = retry(), k.fleet.Heartbeat
		} else if next = backoff.Step(); ctx.Err() == nil && !apierrors.IsConflict(err) {
			slog.Warn("a hollow kubelet did not reach the cluster", "node", k.run.Spec.Name, "error", err)
		}
	}
}

// takenForGone is the least silence after which a cluster may have marked a Node as Unknown.
const takenForGone = 40 * time.Second

// report posts the Node's status at its start, and again after a failure or a silence.
func (k *kubelet) report(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if k.node == nil || time.Since(k.reported) > takenForGone {
		err = k.register(ctx)
	}
	k.reported = time.Now()
	if err == nil {
		err = k.renewLease(ctx)
	}
	if err != nil {
		k.node, k.lease = nil, nil
	}
	return err
}

func (k *kubelet) register(ctx context.Context) error {
	name, nodes, now := k.run.Spec.Name, k.core.Nodes(), metav1.Now()
	status := corev1.NodeStatus{
		Capacity: k.fleet.Capacity, Allocatable: k.fleet.Capacity,
		Addresses: []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: name}},
		Conditions: []corev1.NodeCondition{{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "a hollow kubelet is posting ready status",
			LastHeartbeatTime: now, LastTransitionTime: now,
		}},
		NodeInfo: corev1.NodeSystemInfo{
			BootID: k.bootID, KubeletVersion: k.run.Kubelet, KernelVersion: kernel, OSImage: "Hollow", OperatingSystem: "linux", Architecture: runtime.GOARCH,
		},
	}
	n, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && !k.registered {
		n = k.newNode()
		n.Status = status
		k.node, err = nodes.Create(ctx, n, metav1.CreateOptions{})
	} else if err == nil {
		n.Status = status
		k.node, err = nodes.UpdateStatus(ctx, n, metav1.UpdateOptions{})
	}
	k.registered = k.registered || err == nil
	return err
}

func (k *kubelet) newNode() *corev1.Node {
	spec := k.run.Spec
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: spec.Name, Labels: map[string]string{
		Key: "true", corev1.LabelHostname: spec.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH,
	}}}
	maps.Copy(n.Labels, spec.Registration.Labels)
	n.Spec.Taints = []corev1.Taint{{Key: Key, Effect: corev1.TaintEffectNoSchedule}}
	for _, t := range spec.Registration.Taints {
		n.Spec.Taints = append(n.Spec.Taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)})
	}
	return n
}

func (k *kubelet) renewLease(ctx context.Context) (err error) {
	name := k.run.Spec.Name
	spec := coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())}
	if k.lease == nil {
		if k.lease, err = k.leases.Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			owner := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: name, UID: k.node.UID}}
			k.lease, err = k.leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: owner}, Spec: spec}, metav1.CreateOptions{})
			return err
		} else if err != nil {
			return err
		}
	}
	k.lease.Spec = spec
	k.lease, err = k.leases.Update(ctx, k.lease, metav1.UpdateOptions{})
	return err
}
