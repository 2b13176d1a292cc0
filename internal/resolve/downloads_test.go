package resolve

import (
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/programs"
)

func runcFrom(s v1alpha3.DownloadSource) *v1alpha3.AgentDownloadsSpec {
	return &v1alpha3.AgentDownloadsSpec{Runc: &s}
}

func TestHostDownloadsLieOverTheMachines(t *testing.T) {
	sum := strings.Repeat("ab", 32)
	pin := programs.Checksums{AMD64: sum}
	machine := runcFrom(v1alpha3.DownloadSource{URL: "https://fleet/%s\n", Version: "v1.3.0", SHA256: &v1alpha3.Checksums{AMD64: "SHA256:" + strings.ToUpper(sum)}})
	for _, c := range []struct {
		host v1alpha3.DownloadSource
		want programs.Source
	}{
		{v1alpha3.DownloadSource{BaseURL: "http://site"}, programs.Source{BaseURL: "http://site", Version: "1.3.0", SHA256: pin}},
		{v1alpha3.DownloadSource{Version: "1.3.0"}, programs.Source{URL: "https://fleet/%s", Version: "1.3.0", SHA256: pin}},
		{v1alpha3.DownloadSource{Version: "1.3.1"}, programs.Source{URL: "https://fleet/%s", Version: "1.3.1"}},
		{
			v1alpha3.DownloadSource{SHA256: &v1alpha3.Checksums{ARM64: sum}},
			programs.Source{URL: "https://fleet/%s", Version: "1.3.0", SHA256: programs.Checksums{ARM64: sum}},
		},
	} {
		var faults Faults
		got := layDownloads(sources(machine, "spec.agent.downloads.", &faults), sources(runcFrom(c.host), "node.downloads.", &faults))
		c.want.Fields = got[programs.Runc].Fields
		if len(faults) > 0 || len(got) != 1 || got[programs.Runc] != c.want {
			t.Errorf("%+v: got %+v, %v", c.host, got, faults)
		}
	}
}

func TestDownloadMistakesNameTheirField(t *testing.T) {
	for want, source := range map[string]v1alpha3.DownloadSource{
		"url: has a mark for value 3; its marks take these 2 values in order: version, architecture": {URL: "https://u:secret@m/%s/%s/%s"},
		"url: has a mark for value 9":  {URL: "https://m/%[9]s"},
		"url: has a % that is none":    {URL: "https://m/%d/runc?secret"},
		"url: must have the form":      {URL: "file:///secret"},
		"baseURL: takes no %s marks":   {BaseURL: "https://m/%s"},
		"baseURL: must have the form":  {BaseURL: "u:secret@m/runc"},
		`version: "1.3" is not`:        {Version: "1.3"},
		`version: "1.3.0/../x" is not`: {Version: "1.3.0/../x"},
		"sha256.arm64: must be the 64": {SHA256: &v1alpha3.Checksums{ARM64: "abc"}},
		"sha256: needs a sum":          {SHA256: &v1alpha3.Checksums{}},
	} {
		var faults Faults
		sources(runcFrom(source), "spec.agent.downloads.", &faults)
		onHost := Host{Downloads: runcFrom(source)}.Check().Error()
		if got := faults.Error(); !strings.HasPrefix(got, "spec.agent.downloads.runc."+want) || strings.Contains(got, "secret") {
			t.Errorf("got %q, want %q", got, want)
		}
		if !strings.HasPrefix(onHost, "downloads.runc."+want) {
			t.Errorf("the host's check gives %q, want %q", onHost, want)
		}
	}
}

func TestRedactedDownloads(t *testing.T) {
	given := v1alpha3.DownloadSource{BaseURL: "https://m/a@b", URL: "https://u:p@m/%s?sig=1"}
	spec := runcFrom(given)
	got := RedactedDownloads(spec).Runc
	if got.BaseURL != given.BaseURL || got.URL != "https://(hidden)@m/%s?(hidden)" || *spec.Runc != given {
		t.Errorf("got %+v, and the original became %+v", got, spec.Runc)
	}
}
