package node

import (
	"strings"
	"testing"
)

func TestReserve(t *testing.T) {
	for name, c := range map[string]struct {
		cpus   int64
		memory Memory
		want   Reserved
	}{
		"a small box":    {1, Memory{Total: 900 * mib, Available: 800 * mib}, Reserved{Share{60, 180}, Share{100, 192}}},
		"a large server": {256, Memory{Total: 1 << 40, Available: 1<<40 - 1<<30}, Reserved{Share{500, 2048}, Share{100, 2048}}},
		"a busy host":    {4, Memory{Total: 16000 * mib, Available: 6000 * mib, Machine: 5000 * mib, HugePages: 2000 * mib}, Reserved{Share{90, 640}, Share{100, 3072}}},
		"a full host":    {4, Memory{Total: 16000 * mib}, Reserved{Share{90, 640}, Share{100, 8000}}},
	} {
		if got := Reserve(c.cpus, c.memory); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestTheTemplateReplacesWhatIsReserved(t *testing.T) {
	for key, want := range map[string]int{"maxPods": 2, "kubeReserved": 1, "reservedMemory": 0} {
		s := fullSpec()
		s.Kubelet[key] = "{}"
		if text, _ := s.reservedDropIn(); strings.Count(string(text), "Reserved") != want || strings.Contains(string(text), key) {
			t.Errorf("with %s set: %s", key, text)
		}
	}
}

func TestTheKubeletIsToldOnlyWhenItMatters(t *testing.T) {
	for name, c := range map[string]struct {
		available, machine, allowedFor int64
		want                           bool
	}{
		"plenty is left":              {4000, 1000, 0, false},
		"the host has taken the rest": {500, 1000, 0, true},
		"and the kubelet knows":       {500, 1000, 6450, false},
		"the cache has moved a bit":   {900, 1000, 5800, false},
		"the host has let go":         {6500, 1000, 6450, true},
		"pods have taken the rest":    {300, 7650, 0, false},
	} {
		if m := (Memory{Total: 8000 * mib, Available: c.available * mib, Machine: c.machine * mib}); m.Misleads(c.allowedFor*mib) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
	s := fullSpec()
	if f, wanted := s.EvictionFile(1000 * mib); !wanted || !strings.Contains(string(f.Data), `"1200Mi"`) {
		t.Errorf("got %s, %t", f.Data, wanted)
	}
	s.Kubelet["evictionSoft"] = `{"memory.available":"1Gi"}`
	if _, wanted := s.EvictionFile(0); wanted {
		t.Error("the template's own threshold does not win")
	}
}
