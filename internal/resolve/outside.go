package resolve

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/node"
)

// outside adds the host's and the template's registries and CAs to the cluster's. The host's mirrors are asked first.
func outside(cluster clusterconfig.Config, template node.Outside, host Host, faults *Faults) node.Outside {
	const field = "registryMirrors"
	o := node.Outside{
		Mirrors: slices.Concat(
			mirrors(host.RegistryMirrors, "node."+field, faults), template.Mirrors, mirrors(cluster.RegistryMirrors, inCluster+field, faults)),
		ExtraCA: wholeLines(cluster.ExtraCA) + template.ExtraCA + wholeLines(host.ExtraCA),
		Proxy:   template.Proxy,
	}
	for _, registry := range cluster.PlainHTTPRegistries {
		faults.check(inCluster+"plainHTTPRegistries", egress.CheckRegistry(registry))
	}
	for _, registry := range slices.Concat(cluster.PlainHTTPRegistries, template.PlainHTTP, host.PlainHTTPRegistries) {
		o.PlainHTTP = append(o.PlainHTTP, strings.ToLower(registry))
	}
	o.PlainHTTP = slices.Compact(slices.Sorted(slices.Values(o.PlainHTTP)))
	for _, text := range cluster.ClusterRanges {
		addresses, err := netip.ParsePrefix(text)
		faults.check(inCluster+"clusterRanges", err)
		o.ClusterRanges = append(o.ClusterRanges, addresses)
	}
	return o
}

func wholeLines(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

func mirrors(given []egress.Mirror, field string, faults *Faults) []egress.Mirror {
	var clean []egress.Mirror
	for i, m := range given {
		m, err := m.Clean()
		faults.check(fmt.Sprintf("%s[%d]", field, i), err)
		clean = append(clean, m)
	}
	return clean
}

// CleanProxy returns the proxy in its one spelling, and names the fields that cannot be used.
func CleanProxy(p egress.Proxy) (egress.Proxy, Faults) {
	var faults Faults
	for _, f := range []struct {
		name    string
		address *string
	}{{"proxy.http", &p.HTTP}, {"proxy.https", &p.HTTPS}} {
		if *f.address == "" {
			continue
		}
		clean, err := egress.CleanProxyURL(*f.address)
		if faults.check(f.name, err); err == nil {
			*f.address = clean
		}
	}
	for i, entry := range p.NoProxy {
		faults.check(fmt.Sprintf("proxy.noProxy[%d]", i), egress.CheckNoProxy(entry))
	}
	// A client would verify an https:// proxy by the cluster's CA, the only one that it trusts on such a connection.
	if p.Cluster && !strings.HasPrefix(p.HTTPS, "http://") {
		faults.check("proxy.cluster", errors.New("needs proxy.https (--proxy) to be an http:// address; what passes through stays encrypted"))
	}
	return p, faults
}

// credentialProviders lets a provider of the host's replace the cluster's of the same name.
func credentialProviders(cluster, host []node.CredentialProvider, faults *Faults) []node.CredentialProvider {
	checkProviders(cluster, inCluster, faults)
	kept := slices.DeleteFunc(slices.Clone(cluster), func(p node.CredentialProvider) bool {
		return slices.ContainsFunc(host, func(own node.CredentialProvider) bool { return own.Name == p.Name })
	})
	return slices.Concat(kept, host)
}

var (
	providerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)
	imagePattern = regexp.MustCompile(`^[A-Za-z0-9*][A-Za-z0-9*.-]*(:[0-9]{1,5})?(/[A-Za-z0-9._/-]*)?$`)
	providerAPI  = regexp.MustCompile(`^(credentialprovider\.kubelet\.k8s\.io/v1(alpha1|beta1)?)?$`)
)

// checkProviders refuses all that would keep the kubelet from starting.
func checkProviders(providers []node.CredentialProvider, prefix string, faults *Faults) {
	for i, p := range providers {
		require := func(ok bool, field, format string, args ...any) {
			if !ok {
				faults.check(fmt.Sprintf("%scredentialProviders[%d].%s", prefix, i, field), fmt.Errorf(format, args...))
			}
		}
		require(providerName.MatchString(p.Name), "name", "%q is not a program's name of letters, digits and the signs ._-", p.Name)
		require(!slices.ContainsFunc(providers[:i], func(o node.CredentialProvider) bool { return o.Name == p.Name }),
			"name", "%q is given twice", p.Name)
		require(providerAPI.MatchString(p.APIVersion), "apiVersion", "must be credentialprovider.kubelet.k8s.io/v1, or left out")
		require(len(p.MatchImages) > 0, "matchImages", "needs at least one pattern, such as *.example.com")
		for j, pattern := range p.MatchImages {
			require(imagePattern.MatchString(pattern), fmt.Sprintf("matchImages[%d]", j), "%q is not a pattern of the form HOST[:PORT][/PATH]", pattern)
		}
		duration, err := time.ParseDuration(p.DefaultCacheDuration)
		require(p.DefaultCacheDuration == "" || (err == nil && duration >= 0), "defaultCacheDuration", "%q is not a time such as 12h", p.DefaultCacheDuration)
		require(p.Program == "" || path.IsAbs(p.Program), "program", "must be an absolute path on the host")
	}
}
