package egress

import (
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestProxyURLs(t *testing.T) {
	for given, want := range map[string]string{
		"Proxy.Example.com:3128":         "http://proxy.example.com:3128",
		"https://proxy.example.com/":     "https://proxy.example.com",
		"http://me:a%20b%22%5C@[::1]:80": "http://me:a%20b%22%5C@[::1]:80",
		"http://me:it's@proxy":           "http://me:it%27s@proxy",
		"socks5://me:hunter2@proxy":      "",
		"http://me:hunter2#@proxy":       "",
		"http://me:hunter2@proxy:99999":  "",
		"http://me:hunter2@proxy/path":   "",
		"http://proxy\nLD_PRELOAD=x":     "",
	} {
		got, err := CleanProxyURL(given)
		if got != want || (err == nil) != (want != "") || (err != nil && strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%q: got %q, %v; want %q", given, got, err, want)
		}
	}
}

func TestWhichRequestsTakeTheProxy(t *testing.T) {
	p := Proxy{HTTPS: "http://proxy:3128", NoProxy: []string{".example.org", "10.96.0.0/12"}}.
		Except(Server("https://k8s.example.com:6443/"), Server("https://[2001:db8::1]"))
	for address, want := range map[string]bool{
		"https://k8s.example.com:6443/version": false,
		"https://k8s.example.com:5000/v2/":     true,
		"https://[2001:db8::1]/":               false,
		"https://a.example.org/":               false,
		"https://10.96.0.1/":                   false,
		"https://registry.example.com/":        true,
		"http://registry.example.com/":         false,
	} {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
		if via, err := p.For(request); err != nil || (via != nil) != want {
			t.Errorf("%s goes through %v (%v)", address, via, err)
		}
		if via, _ := p.ForCluster(request); via != nil {
			t.Errorf("as a part of the cluster, %s goes through %v", address, via)
		}
	}
}

func TestMirrors(t *testing.T) {
	for given, want := range map[string]string{
		"Index.Docker.io=Mirror.example.com/":      "docker.io=https://mirror.example.com",
		"*=http://10.0.0.5:5000/v2":                "*=http://10.0.0.5:5000",
		"a.example=https://mirror.example/v2/a/b/": "a.example=https://mirror.example/a/b",
		"a.example=https://mirror.example/v2x":     "a.example=https://mirror.example/v2x",
		"https://mirror.example":                   "",
		"../x=https://mirror.example":              "",
		"a.example=https://me:pw@mirror.example":   "",
		"a.example=https://mirror.example/../a":    "",
	} {
		if got, err := ParseMirror(given); (err == nil) != (want != "") || (err == nil && got.String() != want) {
			t.Errorf("%q: got %q, %v; want %q", given, got, err, want)
		}
	}
	all := []Mirror{{AnyRegistry, "https://any"}, {"docker.io", "https://first"}, {"docker.io", "https://second"}}
	if own, common := MirrorsOf(all, "index.docker.io"), MirrorsOf(all, "a.example"); !slices.Equal(own, all[1:]) || !slices.Equal(common, all[:1]) {
		t.Errorf("got %v for a registry with mirrors of its own, and %v for another", own, common)
	}
}
