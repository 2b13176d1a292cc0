package version_test

import (
	"os/exec"
	"strings"
	"testing"

	semver "k8s.io/apimachinery/pkg/util/version"

	"github.com/berth-project/berth/internal/version"
)

var ascending = []string{
	"devel",
	"v0.0.0-9-gffffffffffff",
	"v0.0.0-10-g000000000000",
	"v0.0.0-10-g000000000000-dirty",
	"v0.1.0-alpha",
	"v0.1.0-alpha.1",
	"v0.1.0-beta2",
	"v0.1.0-rc.1",
	"v0.1.0-rc.1-dirty",
	"v0.1.0-rc.1-3-g0123456789ab",
	"v0.1.0-rc.9",
	"v0.1.0-rc10",
	"v0.1.0",
	"v0.1.0-dirty",
	"v0.1.0-2-gffffffffffff",
	"v0.1.0-11-g012345678901",
	"v0.1.1-alpha.1",
	"0.1.1",
	"v0.9.0",
	"v0.10.0",
	"v1.0.0",
}

func TestAllPackageManagersAgreeOnTheOrder(t *testing.T) {
	for i := 1; i < len(ascending); i++ {
		older, newer := ascending[i-1], ascending[i]
		a, errA := version.Parse(older)
		b, errB := version.Parse(newer)
		if errA != nil || errB != nil {
			t.Fatal(errA, errB)
		}
		if !version.Newer(newer, older) || version.Newer(older, newer) || version.Newer(newer, newer) {
			t.Errorf("for Berth, %s does not come before %s", older, newer)
		}
		// dpkg only warns of bad syntax.
		if out, err := exec.Command("dpkg", "--compare-versions", a.Package()+"-1", "lt", b.Package()+"-1").CombinedOutput(); err != nil || len(out) > 0 {
			t.Errorf("for dpkg, %s does not come before %s: %v %s", a.Package(), b.Package(), err, out)
		}
		out, err := exec.Command("rpm", "--eval", "%{lua:print(rpm.vercmp('"+a.Package()+"', '"+b.Package()+"'))}").CombinedOutput()
		if err != nil || string(out) != "-1\n" || strings.Contains(a.Package(), "-") {
			t.Errorf("for rpm, %s does not come before %s: %v %s", a.Package(), b.Package(), err, out)
		}
		// This is the parser that krew uses.
		if !semver.MustParseSemantic(a.Semantic()).LessThan(semver.MustParseSemantic(b.Semantic())) {
			t.Errorf("for krew, %s does not come before %s", a.Semantic(), b.Semantic())
		}
	}
}

func TestReleaseKeepsItsNumber(t *testing.T) {
	r, err := version.Parse("v1.2.3")
	if err != nil || r.Package() != "1.2.3" || r.Semantic() != "v1.2.3" {
		t.Errorf("v1.2.3 became %s and %s: %v", r.Package(), r.Semantic(), err)
	}
}

func TestOtherTextHasNoOrder(t *testing.T) {
	for _, text := range []string{"", "dd4bd54", "v1.2", "v1.2.3+build", "v1.2.3-RC.1", "v1.2.3\n", "v1.2.99999999999999999999"} {
		if _, err := version.Parse(text); err == nil || version.Newer(text, "devel") || version.Newer("v9.0.0", text) {
			t.Errorf("%q was taken for a version", text)
		}
	}
}
