package plugin

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/internal/clusterconfig"
)

const defaultDomain = "cluster.local"

// discoverDNS fills in the DNS settings that are still empty, and says where each came from.
func (c *cluster) discoverDNS(cmd *cobra.Command, config *clusterconfig.Config) error {
	kubelet, err := c.kubeletDNS(cmd.Context())
	if err != nil {
		return err
	}
	if len(config.ClusterDNS) == 0 {
		service, err := c.dnsService(cmd.Context())
		switch {
		case err != nil:
			return err
		case service != nil:
			config.ClusterDNS = service.Spec.ClusterIPs
			say(cmd, "Found cluster DNS at %s (Service kube-system/%s).", strings.Join(config.ClusterDNS, ", "), service.Name)
		case len(kubelet.ClusterDNS) > 0:
			config.ClusterDNS = kubelet.ClusterDNS
			say(cmd, "Found cluster DNS at %s (ConfigMap kube-system/kubelet-config).", strings.Join(config.ClusterDNS, ", "))
		default:
			say(cmd, "Found no DNS Service in kube-system, so pods will not resolve Service names. "+
				"Install again once there is one, or give --cluster-dns.")
		}
	}
	if config.ClusterDomain != "" {
		return nil
	}
	if domain, err := cleanDNSName(kubelet.ClusterDomain); err == nil {
		config.ClusterDomain = domain
		say(cmd, "Found the cluster domain %s (ConfigMap kube-system/kubelet-config).", domain)
		return nil
	}
	coreDNS, err := c.configMap(cmd.Context(), metav1.NamespaceSystem, "coredns")
	if err != nil {
		return err
	}
	if config.ClusterDomain = corefileDomain(coreDNS["Corefile"]); config.ClusterDomain != "" {
		say(cmd, "Found the cluster domain %s (ConfigMap kube-system/coredns).", config.ClusterDomain)
		return nil
	}
	config.ClusterDomain = defaultDomain
	say(cmd, "Assumed the cluster domain %s. If that is wrong, install again with --cluster-domain.", defaultDomain)
	return nil
}

// dnsService prefers the usual names to the label, which the upstream Service of node-local-dns carries too.
func (c *cluster) dnsService(ctx context.Context) (*corev1.Service, error) {
	list, err := c.core.Services(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("look for the DNS Service (or give --cluster-dns): %w", err)
	}
	for _, matches := range []func(corev1.Service) bool{
		func(s corev1.Service) bool { return s.Name == "kube-dns" },
		func(s corev1.Service) bool { return s.Name == "coredns" },
		func(s corev1.Service) bool { return s.Labels["k8s-app"] == "kube-dns" },
	} {
		for _, s := range list.Items {
			servesDNS := slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == 53 })
			if matches(s) && servesDNS && s.Spec.ClusterIP != "" && s.Spec.ClusterIP != corev1.ClusterIPNone {
				return &s, nil
			}
		}
	}
	return nil, nil
}

type kubeletDNS struct {
	ClusterDNS    []string `json:"clusterDNS"`
	ClusterDomain string   `json:"clusterDomain"`
}

// kubeletDNS reads what kubeadm gives its own nodes. That is only a hint, so one that makes no sense counts as none.
func (c *cluster) kubeletDNS(ctx context.Context) (kubeletDNS, error) {
	var k kubeletDNS
	data, err := c.configMap(ctx, metav1.NamespaceSystem, "kubelet-config")
	if err != nil || yaml.Unmarshal([]byte(data["kubelet"]), &k) != nil {
		return kubeletDNS{}, err
	}
	k.ClusterDNS = slices.DeleteFunc(k.ClusterDNS, func(ip string) bool {
		_, err := cleanDNSServer(ip)
		return err != nil
	})
	return k, nil
}

var kubernetesZones = regexp.MustCompile(`(?m)^[ \t]*kubernetes[ \t]+([^{#\n]*)`)

// corefileDomain returns the first forward zone of CoreDNS's kubernetes plugin.
func corefileDomain(corefile string) string {
	for _, line := range kubernetesZones.FindAllStringSubmatch(corefile, -1) {
		for zone := range strings.FieldsSeq(line[1]) {
			domain, err := cleanDNSName(zone)
			if err == nil && !strings.HasSuffix(domain, "in-addr.arpa") && !strings.HasSuffix(domain, "ip6.arpa") {
				return domain
			}
		}
	}
	return ""
}
