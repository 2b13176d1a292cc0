package resolve

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/node"
	"github.com/berth-project/berth/internal/programs"
	"github.com/berth-project/berth/internal/textfile"
)

const (
	inKubernetes = "spec.template.kubernetes."
	inAgent      = "spec.template.agent."
)

// maxTemplate, in bytes of JSON, leaves a version well within what the API server stores.
const maxTemplate = 512 << 10

// CheckTemplate lists all that is wrong with a template whatever the host.
func CheckTemplate(t v1alpha3.MachineConfigurationTemplate) Faults {
	_, faults := fromTemplate(t)
	return faults
}

// fromTemplate returns the part of a spec that the template gives.
func fromTemplate(t v1alpha3.MachineConfigurationTemplate) (node.Spec, Faults) {
	var faults Faults
	if raw, _ := json.Marshal(t); len(raw) > maxTemplate {
		faults.check("spec.template", fmt.Errorf("has %d KiB, and the limit is %d; put large files in the image", (len(raw)+1023)>>10, maxTemplate>>10))
		return node.Spec{}, faults
	}
	kubernetes := *cmp.Or(t.Kubernetes, &v1alpha3.MachineConfigurationKubernetes{})
	agent := *cmp.Or(t.Agent, &v1alpha3.MachineConfigurationAgent{})
	if agent.Image != "" {
		faults.check(inAgent+"image", checkImage(agent.Image))
	}
	if kubernetes.Version != "" {
		faults.check(inKubernetes+"version", checkVersion(kubernetes.Version))
	}
	spec := node.Spec{
		Image:             agent.Image,
		KubernetesVersion: kubernetes.Version,
		Registration:      templateRegistration(kubernetes, &faults),
		Kubelet:           kubeletOverlay(kubernetes.Kubelet, &faults),
		StaticPods:        staticPods(kubernetes.StaticPods, &faults),
		LocalDNS:          localDNS(agent.LocalDNS, inAgent+"localDNS.", &faults),
		Downloads:         templateDownloads(agent.Downloads, &faults),
		Outside:           templateRegistries(agent.Registries, &faults),
		Containerd:        containerdOverlay(agent.Containerd, &faults),
		HostMounts:        hostMounts(agent.HostMounts, &faults),
		MinGPUs:           int(agent.MinGPUs),
	}
	modules, moduleFaults := KernelModules(t)
	spec.KernelModules, faults = modules, append(faults, moduleFaults...)
	if s := spec.Downloads[programs.Kubernetes]; s.Version == "" && kubernetes.Version != "" {
		s.Fields.Version = inKubernetes + "version" // A failed download is to name this field, and not the Machine's.
		spec.Downloads[programs.Kubernetes] = s
	}
	spec.Files = extraFiles(agent.Files, spec.HostMounts, &faults)
	spec.Outside.Proxy = templateProxy(agent.Proxy, &faults)
	return spec, faults
}

func templateRegistration(given v1alpha3.MachineConfigurationKubernetes, faults *Faults) node.Registration {
	r := node.Registration{Labels: given.NodeLabels}
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		faults.check(inKubernetes+"nodeLabels."+key, node.CheckLabel(key, r.Labels[key]))
	}
	for i, taint := range given.RegisterWithTaints {
		t := node.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)}
		err := t.Check()
		if slices.ContainsFunc(r.Taints, t.Replaces) {
			err = errors.New("has the key and effect of an earlier taint")
		}
		faults.check(fmt.Sprintf("%sregisterWithTaints[%d]", inKubernetes, i), err)
		r.Taints = append(r.Taints, t)
	}
	return r
}

var withLogin = regexp.MustCompile(`^([^/]*//)?[^/?]*@`)

func checkNoLogin(address, instead string) error {
	if withLogin.MatchString(address) {
		return fmt.Errorf("holds a login, which every agent could read; give it as %s in each host's own configuration", instead)
	}
	return nil
}

func templateDownloads(given *v1alpha3.AgentDownloadsSpec, faults *Faults) node.Downloads {
	all := sources(given, inAgent+"downloads.", faults)
	for _, name := range programs.Names {
		if s, found := all[name]; found {
			field, instead := inAgent+"downloads."+string(name), "node.downloads."+string(name)
			// Both count, although one hides the other.
			faults.check(field+".baseURL", checkNoLogin(byProgram(given)[name].BaseURL, instead))
			faults.check(field+".url", checkNoLogin(s.URL, instead))
		}
	}
	return all
}

func templateRegistries(given *v1alpha3.RegistriesSpec, faults *Faults) node.Outside {
	if given == nil {
		return node.Outside{}
	}
	const prefix = inAgent + "registries."
	o := node.Outside{PlainHTTP: given.PlainHTTP}
	for _, m := range given.Mirrors {
		o.Mirrors = append(o.Mirrors, egress.Mirror(m))
	}
	o.Mirrors = mirrors(o.Mirrors, prefix+"mirrors", faults)
	for i, registry := range given.PlainHTTP {
		faults.check(fmt.Sprintf("%splainHTTP[%d]", prefix, i), egress.CheckRegistry(registry))
	}
	if strings.TrimSpace(given.ExtraCA) != "" {
		text, err := textfile.Clean([]byte(given.ExtraCA))
		if err == nil {
			o.ExtraCA, err = CleanPEM(text)
		}
		if strings.Contains(given.ExtraCA, "PRIVATE KEY-----") {
			err = errors.New("holds a private key, which every agent could read; give only the certificates")
		}
		faults.check(prefix+"extraCA", err)
	}
	return o
}

func templateProxy(given *v1alpha3.ProxySpec, faults *Faults) egress.Proxy {
	if given == nil {
		return egress.Proxy{}
	}
	p, unclean := CleanProxy(egress.Proxy{HTTP: given.HTTP, HTTPS: given.HTTPS, NoProxy: given.NoProxy})
	for _, f := range unclean {
		faults.check(inAgent+f.Field, f.Err)
	}
	faults.check(inAgent+"proxy.http", checkNoLogin(p.HTTP, "node.proxy"))
	faults.check(inAgent+"proxy.https", checkNoLogin(p.HTTPS, "node.proxy"))
	if !p.Set() && len(p.NoProxy) > 0 {
		faults.check(inAgent+"proxy.noProxy", errors.New("has no effect without proxy.http or proxy.https"))
	}
	return p
}
