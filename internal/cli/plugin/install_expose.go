package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/packaging/manifests"
)

// expose applies the controller's Service before all else, so that a port which the cluster refuses changes nothing.
// It fills in an empty endpoint with the load balancer's address.
func (in installer) expose(cmd *cobra.Command, c *cluster, config *clusterconfig.Config) error {
	ctx := cmd.Context()
	objects, err := manifests.Objects(*config)
	i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Service" })
	if err != nil || i < 0 {
		return err
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: clusterconfig.Namespace}}
	if _, err := c.core.Namespaces().Create(ctx, namespace, metav1.CreateOptions{FieldManager: fieldManager}); err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create Namespace %s: %w", namespace.Name, err)
	}
	if err := c.apply(ctx, objects[i]); apierrors.IsInvalid(err) && !balanced(*config) {
		return fmt.Errorf("%w\nGive --endpoint a free node port, or --expose-port if something forwards it to one", err)
	} else if err != nil || !balanced(*config) {
		return err
	}

	if config.Endpoint != "" {
		if address, err := c.balancerAddress(ctx); err == nil && address != hostOf(config.Endpoint) {
			say(cmd, "The load balancer's address is %s.", address)
		}
		return nil
	}
	say(cmd, "Waiting for the load balancer's address.")
	var address string
	err = await(ctx, in.timeout, func() (err error) {
		address, err = c.balancerAddress(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if config.Endpoint, err = cleanEndpoint("https://" + net.JoinHostPort(address, strconv.Itoa(int(config.ExposedPort())))); err != nil {
		return fmt.Errorf("the load balancer's address cannot be used, so give --endpoint: %w", err)
	}
	config.EarlierEndpointHosts = slices.DeleteFunc(config.EarlierEndpointHosts, func(host string) bool { return host == hostOf(config.Endpoint) })
	return nil
}

// balancerAddress prefers a name, behind which the addresses may change.
func (c *cluster) balancerAddress(ctx context.Context) (string, error) {
	service, err := c.core.Services(clusterconfig.Namespace).Get(ctx, clusterconfig.ControllerAccount, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if address := cmp.Or(ingress.Hostname, ingress.IP); address != "" {
			return address, nil
		}
	}
	return "", errors.New("the load balancer has no address; see `kubectl -n berth-system describe service berth-controller`, " +
		"and if nothing in this cluster provides load balancers, use --expose node-port")
}
