package plugin

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-project/berth/internal/clusterconfig"
)

func TestMetalSettingsThatDoNotGoTogether(t *testing.T) {
	const deployed = "--controller-image=r.test/c --metal "
	for args, says := range map[string]string{
		"--netboot-image=r.test/boot":                             "applies only with --metal",
		"--metal --metal-site=a":                                  "give --controller-image too",
		"--metal --metal-secret-namespace=berth-system":           "must not read",
		"--ssh-installer --ssh-key-namespace=berth-metal":         "BMC passwords",
		deployed + "--metal-site=a/b":                             "--metal-site: ",
		deployed + "--metal-site=a --metal-arg=b:--dhcp=off":      `"b" is not among the sites`,
		deployed + "--metal-arg=dhcp=off":                         "must be a whole flag",
		deployed + "--metal-arg=--site=a":                         "is for install to set",
		deployed + "--metal-site=a --metal-node-selector=a:b=c/d": "--metal-node-selector: ",
	} {
		if _, err := settle(t, minimal, strings.Fields("--endpoint=https://a.test:30443 "+args)...); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", args, err, says)
		}
	}
}

func TestColonInAFlagNamesNoSite(t *testing.T) {
	for text, want := range map[string]clusterconfig.MetalOption{
		"--http-listen=:80":   {AllSites: true, Value: "--http-listen=:80"},
		":--http-listen=:80":  {Value: "--http-listen=:80"},
		"a:--http-listen=:80": {Site: "a", Value: "--http-listen=:80"},
	} {
		if got, err := cleanMetalArg(text); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func TestEachSiteHasAValidNameOfItsOwn(t *testing.T) {
	long, seen := strings.Repeat("a", 62), map[string]bool{}
	for _, site := range []string{"", "a-b", "a_b", "a.b", "A-b", "a..b", long + "a", long + "b", long[:39] + "-b"} {
		name := clusterconfig.MetalName(site)
		if len(validation.IsDNS1123Label(name)) > 0 || seen[name] {
			t.Errorf("site %q has the name %q", site, name)
		}
		seen[name] = true
	}
}
