package node

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/egress"
	"github.com/berth-project/berth/internal/programs"
)

// editLeaves changes each value below v in turn, and calls try while it is changed.
func editLeaves(t *testing.T, v reflect.Value, path string, try func(path string)) {
	old := reflect.ValueOf(v.Interface())
	var edited any
	switch {
	case v.Type() == reflect.TypeFor[netip.Addr]():
		edited = ip("192.0.2.1")
	case v.Type() == reflect.TypeFor[netip.Prefix]():
		edited = netip.MustParsePrefix("192.0.2.0/24")
	case v.Type() == reflect.TypeFor[ContainerdOverlay]():
		edited = "oom_score = 1"
	case v.Kind() == reflect.String:
		edited = "1.2.3"
		if json.Valid([]byte(v.String())) {
			edited = "7"
		}
	case v.Kind() == reflect.Bool:
		edited = !v.Bool()
	case v.CanInt() || v.CanUint():
		edited = 7
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			editLeaves(t, value, strings.TrimPrefix(path+"."+field.Name, "."), try)
		}
		return
	case v.Kind() == reflect.Pointer && !v.IsNil():
		editLeaves(t, v.Elem(), path, try)
		return
	case v.Kind() == reflect.Slice:
		grown := reflect.Append(old.Slice3(0, v.Len(), v.Len()), reflect.Zero(v.Type().Elem()))
		if v.Len() == 0 {
			v.Set(grown)
		}
		editLeaves(t, v.Index(0), path, try)
		v.Set(old)
		return
	case v.Kind() == reflect.Map && v.Len() > 0:
		for _, key := range v.MapKeys() {
			entry := reflect.New(v.Type().Elem()).Elem()
			entry.Set(v.MapIndex(key))
			editLeaves(t, entry, path, func(path string) { v.SetMapIndex(key, entry); try(path) })
			v.SetMapIndex(key, entry)
		}
		return
	default:
		t.Fatalf("give %s a value in fullSpec", path)
	}
	v.Set(reflect.ValueOf(edited).Convert(v.Type()))
	try(path)
	v.Set(old)
}

// restarts reports whether the runtime files make the kubelet or containerd restart.
func restarts(t *testing.T, from, to Spec) bool {
	before, _ := RuntimeFiles(from, Network{NodeIP: from.Live.NodeIP})
	after, err := RuntimeFiles(to, Network{NodeIP: to.Live.NodeIP})
	if err != nil {
		t.Fatal(err)
	}
	return slices.ContainsFunc(after, func(f RuntimeFile) bool {
		return (slices.Contains(f.Restart, KubeletUnit) || slices.Contains(f.Restart, ContainerdUnit)) &&
			slices.ContainsFunc(before, func(o RuntimeFile) bool { return o.Name == f.Name && string(o.Data) != string(f.Data) })
	})
}

// A field that Diff overlooked would never reach a machine, and one that it priced too low would reach it only in part.
func TestEveryFieldHasItsPrice(t *testing.T) {
	noChange := []string{"FrozenVersion", "KubeletDir", "ImageKubelet", "Kernel.", "Reserved.", "Downloads.Fields.", "Outside.Proxy."}
	hosts, fleets := fullSpec, func() Spec {
		s := fullSpec()
		s.Live.Proxy, s.Outside.Proxy = egress.Proxy{}, egress.Proxy{HTTPS: "http://fleet"}
		return s
	}
	for _, base := range []func() Spec{hosts, fleets} {
		from, to := base(), base()
		editLeaves(t, reflect.ValueOf(&to).Elem(), "", func(path string) {
			changes := from.Diff(to, "v1.34.3")
			exempt := func(prefix string) bool { return strings.HasPrefix(path+".", prefix) }
			if len(changes) == 0 && !slices.ContainsFunc(noChange, exempt) {
				t.Errorf("a change of %s goes unnoticed", path)
			}
			with, differs := from.WithLive(to)
			left := with.Diff(to, "v1.34.3")
			if !reflect.DeepEqual(SlotFiles(from, Host{}), SlotFiles(with, Host{})) || with.KubeletDir != from.KubeletDir {
				t.Errorf("WithLive takes %s, which is in the slot", path)
			}
			switch cost := changes.Disruption(); {
			case cost == repave && (differs || !slices.Equal(left, changes)):
				t.Errorf("%s: WithLive leaves %v of %v", path, left, changes)
			case cost == repave || cost == free:
			case !differs || len(left) > 0:
				t.Errorf("%s: WithLive leaves %v", path, left)
			case !reflect.DeepEqual(SlotFiles(from, Host{}), SlotFiles(to, Host{})):
				t.Errorf("%s is in the slot, but costs only %s", path, cost)
			case restarts(t, from, to) != (cost == restart):
				t.Errorf("%s costs %s, which the runtime files contradict", path, cost)
			}
		})
		// The fleet's proxy counts once the host's no longer hides it.
		noChange = append(noChange[:6], "Live.Proxy.Cluster")
	}
}

func TestDiff(t *testing.T) {
	source := func(name programs.Name, to programs.Source) func(*Spec) {
		return func(s *Spec) { s.Downloads[name] = to }
	}
	for name, c := range map[string]struct {
		both, edit   func(*Spec)
		want         string
		needsKubelet bool
	}{
		"a tag that is not pinned":        {edit: func(s *Spec) { s.ImageDigest = "" }},
		"another tag that is not pinned":  {edit: func(s *Spec) { s.Image, s.ImageDigest = "node:v2", "" }, want: "image Repave"},
		"another name for the same image": {edit: func(s *Spec) { s.Image = "node:v2" }, want: "image Live"},
		"the same image by its digest":    {edit: func(s *Spec) { s.Image, s.ImageDigest = "node@"+digestA, "" }, want: "image Live"},
		"another digest":                  {edit: func(s *Spec) { s.ImageDigest = digestB }, want: "image Repave"},

		"naming the version that runs": {both: func(s *Spec) { s.KubernetesVersion = "" }, edit: func(s *Spec) { s.KubernetesVersion = "1.34.3" }},
		"naming its series":            {edit: func(s *Spec) { s.KubernetesVersion = "v1.34" }},
		"naming it as a download":      {edit: source("kubernetes", programs.Source{Version: "1.34.3"})},
		"another patch":                {edit: func(s *Spec) { s.KubernetesVersion = "v1.34.1" }, want: "kubernetesVersion Restart", needsKubelet: true},
		"another patch with its checksum": {
			edit: source("kubernetes", programs.Source{Version: "1.34.4", SHA256: programs.Checksums{AMD64: "ab"}}),
			want: "kubernetesVersion Restart", needsKubelet: true,
		},
		"another patch and image": {
			edit: func(s *Spec) { s.KubernetesVersion, s.ImageDigest = "v1.34.4", digestB }, want: "image Repave, kubernetesVersion Restart",
		},
		"another minor":           {edit: func(s *Spec) { s.KubernetesVersion = "v1.35.0" }, want: "kubernetesVersion Repave"},
		"back to the image's own": {edit: func(s *Spec) { s.KubernetesVersion = "" }, want: "kubernetesVersion Repave"},
		"back to the image's own, which runs": {
			both: func(s *Spec) { s.ImageKubelet = "1.34.3" }, edit: func(s *Spec) { s.KubernetesVersion = "" },
		},
		"back to the image's own patch": {
			both: func(s *Spec) { s.ImageKubelet = "1.34.1" }, edit: func(s *Spec) { s.KubernetesVersion = "" },
			want: "kubernetesVersion Restart", needsKubelet: true,
		},
		"back to the image's own minor": {
			both: func(s *Spec) { s.ImageKubelet = "1.33.3" }, edit: func(s *Spec) { s.KubernetesVersion = "" }, want: "kubernetesVersion Repave",
		},
		"back to the frozen patch": {
			both: func(s *Spec) { s.ImageKubelet = NoKubelet }, edit: func(s *Spec) { s.KubernetesVersion, s.FrozenVersion = "", "v1.34.1" },
			want: "kubernetesVersion Restart", needsKubelet: true,
		},
		"on to another image's own": {
			both: func(s *Spec) { s.ImageKubelet = "1.34.3" }, edit: func(s *Spec) { s.KubernetesVersion, s.ImageDigest = "", digestB },
			want: "image Repave, kubernetesVersion Repave",
		},
		"another build of the release": {
			both: source("kubernetes", programs.Source{Version: "1.34.3+ours.1"}), edit: source("kubernetes", programs.Source{Version: "1.34.3+ours.2"}),
			want: "kubernetesVersion Restart", needsKubelet: true,
		},
		"another runc from a mirror": {
			edit: source("runc", programs.Source{Version: "1.4.0", BaseURL: "https://mirror"}),
			want: "downloads.runc.version Repave, downloads.runc.url Live",
		},
		"a CoreDNS that does not run": {
			both: func(s *Spec) { s.LocalDNS = nil }, edit: source("coreDNS", programs.Source{Version: "1.1.1"}), want: "downloads.coreDNS.version Live",
		},

		"no overlay": {edit: func(s *Spec) { s.Kubelet = nil }, want: "kubelet.evictionHard Restart, kubelet.maxPods Restart"},
		"a CPU manager": {
			edit: func(s *Spec) { s.Kubelet["cpuManagerPolicy"], s.Kubelet["maxPods"] = `"static"`, "60" },
			want: "kubelet.cpuManagerPolicy Repave, kubelet.maxPods Restart",
		},
		"a reserve": {edit: func(s *Spec) { s.Kubelet["kubeReserved"] = `{"cpu":"1"}` }, want: "kubelet.kubeReserved Restart"},
		"a reserve under a CPU manager": {
			both: func(s *Spec) { s.Kubelet["cpuManagerPolicy"] = `"static"` },
			edit: func(s *Spec) { s.Kubelet["kubeReserved"] = `{"cpu":"1"}` }, want: "kubelet.kubeReserved Repave",
		},

		"no LocalDNS":        {edit: func(s *Spec) { s.LocalDNS = nil }, want: "localDNS Repave"},
		"its listener":       {edit: func(s *Spec) { s.LocalDNS.NodeListener = ip("169.254.1.1") }, want: "localDNS.nodeListenerIP Repave"},
		"its limit":          {edit: func(s *Spec) { s.LocalDNS.MemoryMB = 64 }, want: "localDNS.memoryLimitInMB Live"},
		"the server it asks": {edit: func(s *Spec) { s.ClusterDNS = nil }, want: "clusterDNS Live"},
		"the server that pods ask": {
			both: func(s *Spec) { s.LocalDNS = nil }, edit: func(s *Spec) { s.ClusterDNS = nil }, want: "clusterDNS Restart",
		},
		"a proxy that the host's hides": {edit: func(s *Spec) { s.Outside.Proxy.HTTP = "http://fleet" }},
		"the order of taints": {
			both: func(s *Spec) { s.Registration.Taints = append(s.Registration.Taints, Taint{Key: "a"}) },
			edit: func(s *Spec) { slices.Reverse(s.Registration.Taints) },
		},
	} {
		from, to := fullSpec(), fullSpec()
		if c.both != nil {
			c.both(&from)
			c.both(&to)
		}
		c.edit(&to)
		var got []string
		changes := from.Diff(to, "v1.34.3")
		for _, change := range changes {
			got = append(got, change.Field+" "+string(change.Disruption))
		}
		if needs := from.NeedsKubelet(to, "v1.34.3"); strings.Join(got, ", ") != c.want || needs != c.needsKubelet {
			t.Errorf("%s: got %q, and NeedsKubelet is %t; want %q", name, got, needs, c.want)
		}
		with, _ := from.WithLive(to)
		want := slices.DeleteFunc(changes, func(c Change) bool { return c.Disruption != repave && c.Field != "kubernetesVersion" })
		if left := with.Diff(to, "v1.34.3"); !slices.Equal(left, want) {
			t.Errorf("%s: WithLive leaves %v, want %v", name, left, want)
		}
	}
}

func TestAStoredSpecDiffersInNothing(t *testing.T) {
	fresh, stored := fullSpec(), Spec{}
	fresh.Files, fresh.CredentialProviders[0].Args = []ExtraFile{}, []string{}
	fresh.Downloads["cni"] = programs.Source{Fields: programs.Fields{Version: "somewhere"}}
	raw, _ := json.Marshal(fresh)
	if err := json.Unmarshal(raw, &stored); err != nil {
		t.Fatal(err)
	}
	if _, differs := stored.WithLive(fresh); differs || len(stored.Diff(fresh, "")) > 0 {
		t.Errorf("it differs: %v", stored.Diff(fresh, ""))
	}
}

func TestChangesAreShortAndHoldNoSecret(t *testing.T) {
	from, to := fullSpec(), fullSpec()
	to.KubernetesVersion, to.ImageDigest = "v1.34.4", digestB
	to.Live.Proxy.HTTPS, to.Live.Logins = "http://me:hunter2@proxy", []Login{{"docker.io", "me", "hunter2"}}
	to.Downloads["runc"] = programs.Source{Version: "1.3.0", URL: "https://me:hunter2@mirror/%s?key=hunter2"}
	to.CredentialProviders[0].Env, to.Files[0].Content = []Variable{{"KEY", "hunter2"}}, "hunter2"
	for i := range 40 {
		key := fmt.Sprint("key", i)
		from.Registration.Labels[key], to.Registration.Labels[key], to.Kubelet[key] = "x", "x", `"`+strings.Repeat("long", 99)+`"`
	}
	to.Registration.Labels["zone"] = "b"
	changes := from.Diff(to, "v1.34.3")
	for _, c := range changes {
		if strings.Contains(c.To, "hunter2") || len(c.To) > maxShown {
			t.Errorf("%+v", c)
		}
	}
	for _, want := range []Change{
		{"image", repave, "registry.example.com/node:v1@sha256:aaaaaaaaaaaa", "registry.example.com/node:v1@sha256:bbbbbbbbbbbb"},
		{"kubernetesVersion", restart, "1.34.3", "1.34.4"},
		{"labels", live, "42 unchanged", "zone=b, 42 unchanged"},
		{"downloads.runc.url", live, "", "https://(hidden)@mirror/%s?(hidden)"},
	} {
		if !slices.Contains(changes, want) {
			t.Errorf("%+v is not among %+v", want, changes)
		}
	}
	if fields := changes.Fields(); len(fields) != maxFields || fields[0] != "image" || fields[maxFields-1] != "17 more" {
		t.Errorf("the fields are %q", fields)
	}
}

func TestAFrozenVersionStandsInForTheAPIServers(t *testing.T) {
	for asked, want := range map[string]string{"": "1.33.4", "1.33": "1.33.4", "1.34": "1.34.3", "1.33.1": "1.33.1"} {
		plan, err := programs.Decide(Spec{KubernetesVersion: asked, FrozenVersion: "v1.33.4"}.Wish("amd64", "v1.34.3"), programs.Image{})
		if err != nil || plan.Kubelet != want {
			t.Errorf("asked for %q: got %q, %v", asked, plan.Kubelet, err)
		}
	}
}
