package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-project/berth/internal/clusterconfig"
)

const (
	fieldManager = "kubectl-berth"
	// requestTimeout stands in for kubectl's default of waiting for ever.
	requestTimeout = 30 * time.Second
	defaultTimeout = 2 * time.Minute
)

var errNotInstalled = errors.New("this cluster does not have Berth; run `kubectl berth install` first")

// cluster is a connection that is known to work.
type cluster struct {
	config  *rest.Config
	version string
	core    *corev1client.CoreV1Client
	dynamic *dynamic.DynamicClient
	clock   *serverClock
}

func connect(kube *genericclioptions.ConfigFlags) (*cluster, error) {
	if ns := *kube.Namespace; ns != "" && ns != clusterconfig.Namespace {
		return nil, fmt.Errorf("--namespace: Berth always lives in %s; leave the flag out", clusterconfig.Namespace)
	}
	config, err := kube.ToRESTConfig()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	// Requests go one at a time, so the client's own limit would only add pauses.
	config.QPS = -1
	clock := &serverClock{}
	config.Wrap(clock.follow)

	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	info, err := server.ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("cannot use the cluster at %s (check --kubeconfig and --context): %w", config.Host, err)
	}
	c := &cluster{config: config, version: info.GitVersion, clock: clock}
	if c.core, err = corev1client.NewForConfig(config); err != nil {
		return nil, err
	}
	c.dynamic, err = dynamic.NewForConfig(config)
	return c, err
}

// resource addresses one of Berth's manifests. Their plurals can be guessed, which spares a discovery that any broken
// API extension could hold up.
func (c *cluster) resource(o *unstructured.Unstructured) dynamic.ResourceInterface {
	plural, _ := meta.UnsafeGuessKindToResource(o.GroupVersionKind())
	if o.GetKind() == "RevokedKey" {
		plural = revokedKeysResource
	}
	return c.dynamic.Resource(plural).Namespace(o.GetNamespace())
}

// configMap returns nil for a ConfigMap that does not exist.
func (c *cluster) configMap(ctx context.Context, namespace, name string) (map[string]string, error) {
	cm, err := c.core.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read ConfigMap %s/%s: %w", namespace, name, err)
	}
	return cm.Data, nil
}

func (c *cluster) storedConfig(ctx context.Context) (clusterconfig.Config, error) {
	data, err := c.configMap(ctx, clusterconfig.Namespace, clusterconfig.ConfigMap)
	if err != nil {
		return clusterconfig.Config{}, err
	}
	if data == nil {
		return clusterconfig.Config{}, errNotInstalled
	}
	return clusterconfig.Parse(data)
}

// await polls until check returns nil, and otherwise gives the last thing that stood in the way.
func await(ctx context.Context, timeout time.Duration, check func() error) error {
	var last error
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	pauses := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 1.2, Steps: math.MaxInt, Cap: time.Second}
	err := pauses.DelayFunc().Until(ctx, true, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("gave up after %s (--timeout): %w", timeout, cmp.Or(last, err))
	}
	return nil
}

func checkPositive(d time.Duration) error {
	if d <= 0 {
		return errors.New("must be longer than zero, such as 90s or 2h")
	}
	return nil
}

func describe(o *unstructured.Unstructured) string {
	if o.GetNamespace() != "" {
		return o.GetKind() + " " + o.GetNamespace() + "/" + o.GetName()
	}
	return o.GetKind() + " " + o.GetName()
}
