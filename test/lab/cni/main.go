// Cni is the lab's pod network. On a node it writes the CNI configuration for that Node's podCIDR, and wherever it runs
// it keeps a route to each other Node's pods.
package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/berth-project/berth/internal/durable"
)

const (
	configPath = "/etc/cni/net.d/10-lab.conflist"
	config     = `{
  "cniVersion": "1.0.0",
  "name": "lab",
  "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "dataDir": "/run/cni-ipam", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}]}},
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
`
)

func main() {
	// In a pod KUBECONFIG is not set, and the ServiceAccount is used.
	server, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	core, err := coreclient.NewForConfig(server)
	if err != nil {
		log.Fatal(err)
	}
	// Nodes are updated often, so a failure is tried again soon. A deleted Node's route is replaced when its range is reused.
	changed := func(object any) {
		node := object.(*corev1.Node)
		if err := connect(node); err != nil {
			log.Printf("node %s: %v", node.Name, err)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(core.RESTClient(), "nodes", "", fields.Everything()),
		ObjectType:    &corev1.Node{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: changed, UpdateFunc: func(_, object any) { changed(object) }},
	})
	informer.Run(wait.NeverStop)
}

func connect(node *corev1.Node) error {
	if node.Spec.PodCIDR == "" {
		return nil
	}
	if node.Name == os.Getenv("NODE_NAME") {
		return durable.WriteFile(configPath, fmt.Appendf(nil, config, node.Spec.PodCIDR), 0o644)
	}
	_, pods, err := net.ParseCIDR(node.Spec.PodCIDR)
	if err != nil {
		return err
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			return netlink.RouteReplace(&netlink.Route{Dst: pods, Gw: net.ParseIP(address.Address)})
		}
	}
	return errors.New("it has no InternalIP")
}
