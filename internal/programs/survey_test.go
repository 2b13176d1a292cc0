package programs

import (
	"context"
	"errors"
	"maps"
	"strings"
	"testing"
)

// printing is a tree that holds what each of its programs prints. One that prints nothing does not run.
type printing map[string]string

func (p printing) Find(program string) (string, bool) {
	_, found := p[program]
	return program, found
}

func (p printing) Output(_ context.Context, program string, _ ...string) (string, error) {
	if p[program] == "" {
		return "", errors.New("exec format error")
	}
	return p[program], nil
}

const protocols = "\nCNI protocol versions supported: 0.1.0, 0.2.0, 1.0.0\n"

func TestSurvey(t *testing.T) {
	all := Wish{Sources: map[Name]Source{}}
	for _, name := range Names {
		all.Sources[name] = Source{Version: "1.0.0"}
	}
	for _, c := range []struct {
		tree printing
		want map[Name]string
	}{
		{printing{
			"kubelet": "Kubernetes v1.34.3\n", "runc": "runc version 1.1.15+ds1\nspec: 1.2.0\n", "crictl": "crictl version v1.34.0\n",
			"containerd": "containerd github.com/containerd/containerd/v2 v2.1.4 75cb2b7\n", "containerd-shim-runc-v2": "",
			"coredns": "CoreDNS-1.8.4\nlinux/amd64, go1.13.15, \n", "/opt/cni/bin/loopback": "CNI loopback plugin v1.6.2" + protocols,
		}, map[Name]string{Kubernetes: "1.34.3", Runc: "1.1.15+ds1", Crictl: "1.34.0", Containerd: "2.1.4", CoreDNS: "1.8.4", CNI: "1.6.2"}},
		{printing{
			"containerd": "containerd without/its/shim 1.7.24\n", "runc": "", "/opt/cni/bin/loopback": "CNI loopback plugin version unknown" + protocols,
		}, map[Name]string{Runc: "", CNI: ""}},
	} {
		if got := Survey(t.Context(), c.tree, all).Versions; !maps.Equal(got, c.want) {
			t.Errorf("got %v, want %v", got, c.want)
		}
		if got := Survey(t.Context(), c.tree, Wish{}).Versions; len(got) != len(c.want) || got[Kubernetes] != c.want[Kubernetes] || got[Runc] != "" {
			t.Errorf("with no version asked for, got %v", got)
		}
	}
}

func TestVerify(t *testing.T) {
	for prints, says := range map[string]string{
		"runc version 1.3.0+ds1":  "",
		"runc version unknown":    "",
		"runc version 1.3.0-rc.1": "holds version 1.3.0-rc.1",
		"runc version 1.2.9":      "spec.agent.downloads.runc: the file for runc 1.3.0 holds version 1.2.9",
		"":                        "does not run in this image: exec format error; it must be built for arm64",
	} {
		err := Download{Name: Runc, Version: "1.3.0", Arch: "arm64"}.Verify(t.Context(), printing{"runc": prints})
		if (err == nil) != (says == "") || (err != nil && !strings.Contains(err.Error(), says)) {
			t.Errorf("%q: %v", prints, err)
		}
	}
}
