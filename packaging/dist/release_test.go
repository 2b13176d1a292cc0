package main

import (
	"archive/zip"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// sample stands a line of text in for each program, which would take minutes to compile.
func sample(t *testing.T) release {
	t.Chdir("../..")
	return release{
		stamp: stamp{Version: "v1.2.3-rc.1", Time: time.Unix(1_700_000_000, 0).UTC()},
		URL:   "https://example.com/download/v1.2.3-rc.1/",
		build: func(goos, arch, path string) error {
			return tree{filepath.Base(path): fmt.Appendf(nil, "%s/%s\n", goos, arch)}.write(filepath.Dir(path))
		},
	}
}

func TestRelease(t *testing.T) {
	r, dir := sample(t), t.TempDir()
	if err := r.write(dir); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ script, want string }{
		{"sha256sum --check checksums.txt | wc -l; ls | wc -l", "13\n14"},
		{"tar -tzf berth-linux-amd64.tar.gz; tar -xzOf berth-linux-arm64.tar.gz berth", "berth\nLICENSE\nlinux/arm64"},
		{"tar -tvzf berth-linux-amd64.tar.gz berth | cut -c1-14", "-rwxr-xr-x 0/0"},
		{"dpkg-deb --show --showformat '${Version} ${Architecture}' berth_1.2.3-rc.1_arm64.deb", "1.2.3~rc.1-1 arm64"},
		{"dpkg-deb --fsys-tarfile berth_1.2.3-rc.1_arm64.deb | tar -xO ./usr/bin/berth", "linux/arm64"},
		{"rpm -qp berth-1.2.3-rc.1.x86_64.rpm berth-1.2.3-rc.1.aarch64.rpm", "berth-1.2.3~rc.1-1.x86_64\nberth-1.2.3~rc.1-1.aarch64"},
		{"for s in postinst prerm; do dpkg-deb --info berth_1.2.3-rc.1_amd64.deb $s | shellcheck -; done", ""},
	} {
		if got := shell(t, dir, c.script); got != c.want {
			t.Errorf("%s gives %q, want %q", c.script, got, c.want)
		}
	}
	checkKrewManifest(t, dir)

	// Under another umask and time zone, and over what is there.
	first := shell(t, dir, "cat checksums.txt; touch berth_0.1.0_amd64.deb")
	defer syscall.Umask(syscall.Umask(0o077))
	t.Setenv("TZ", "Asia/Tokyo")
	if err := r.write(dir); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(first, shell(t, dir, "test ! -e berth_0.1.0_amd64.deb; cat checksums.txt")); diff != "" {
		t.Errorf("a second build differs:\n%s", diff)
	}
}

func checkKrewManifest(t *testing.T, dir string) {
	var manifest struct {
		Spec struct {
			Version   string
			Platforms []struct {
				Selector         struct{ MatchLabels struct{ OS, Arch string } }
				URI, SHA256, Bin string
			}
		}
	}
	if err := yaml.Unmarshal([]byte(shell(t, dir, "cat berth.yaml")), &manifest); err != nil {
		t.Fatal(err)
	}
	if manifest.Spec.Version != "v1.2.3-rc.1" || len(manifest.Spec.Platforms) != 6 {
		t.Errorf("the manifest is %+v", manifest)
	}
	for _, p := range manifest.Spec.Platforms {
		file := strings.TrimPrefix(p.URI, "https://example.com/download/v1.2.3-rc.1/")
		shell(t, dir, fmt.Sprintf("echo '%s  %s' | sha256sum --check", p.SHA256, file))
		if on := p.Selector.MatchLabels; on.OS != "windows" {
			if got := shell(t, dir, "tar -xzOf "+file+" "+p.Bin); got != on.OS+"/"+on.Arch {
				t.Errorf("%s has the program for %s", file, got)
			}
			continue
		}
		archive, err := zip.OpenReader(filepath.Join(dir, file))
		if err != nil {
			t.Fatal(err)
		}
		if name := archive.File[0].Name; name != p.Bin || filepath.Ext(name) != ".exe" {
			t.Errorf("%s has %s, and the manifest names %s", file, name, p.Bin)
		}
		archive.Close()
	}
}

func TestFailedReleaseChangesNothing(t *testing.T) {
	good := sample(t)
	for _, c := range []struct {
		holds, says string
		change      func(*release)
	}{
		{"checksums.txt", "VERSION", func(r *release) { r.Version = "latest" }},
		{"checksums.txt", "RELEASE_URL", func(r *release) { r.URL = "example.com/berth" }},
		{"checksums.txt", "no compiler", func(r *release) { r.build = func(_, _, _ string) error { return errors.New("no compiler") } }},
		{"notes.txt", "other than a release", func(*release) {}},
	} {
		r, dir := good, t.TempDir()
		shell(t, dir, "touch "+c.holds)
		c.change(&r)
		if err := r.write(dir); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("the error is %v, and should speak of %s", err, c.says)
		}
		if left := shell(t, dir, "ls"); left != c.holds {
			t.Errorf("the folder now holds %q", left)
		}
	}
}

func TestManualKeepsHelpTextAndNoTraceOfTheBuilder(t *testing.T) {
	t.Setenv("HOME", "/home/builder")
	dir := t.TempDir()
	if err := (stamp{Version: "v1.2.3"}).share(dir); err != nil {
		t.Fatal(err)
	}
	shell(t, dir, `grep -qF '[COMMAND [ARG...]]' man/man1/berth-shell.1; grep -q 'kubectl berth' man/man1/kubectl-berth-token-create.1
		test ! -e man/man1/berth-package.1; bash -n bash-completion/completions/berth; test -z "$(grep -rl /home/builder .)"`)
}

func TestDescribe(t *testing.T) {
	dir := t.TempDir()
	for from, to := range map[string]string{"../describe.sh": "repo/packaging/describe.sh", "../../.gitattributes": "repo/.gitattributes"} {
		data, err := os.ReadFile(from)
		if err != nil {
			t.Fatal(err)
		}
		if err := (tree{to: data}).write(dir); err != nil {
			t.Fatal(err)
		}
	}
	const prelude = `export GIT_CONFIG_GLOBAL=/dev/null GIT_COMMITTER_DATE='1700000000 +0100'; cd repo
		commit() { git add .; git -c user.name=test -c user.email=test@example.org commit -q --allow-empty -m test; }
		unpack() { rm -rf unpacked; git archive --prefix=unpacked/ HEAD | tar -x; cd unpacked; }
		say() { sh packaging/describe.sh $1 | sed -E 's/-g[0-9a-f]{12}/-gHASH/'; }
	`
	for _, c := range []struct{ script, want string }{
		{"say version", "devel"},
		{"git init -q; echo unpacked >.gitignore; commit; commit; git tag nightly; say version; say time", "v0.0.0-2-gHASH\n1700000000"},
		{"unpack; say version; say time", "v0.0.0-0-gHASH\n1700000000"},
		{"git tag v1.2.3; say version; unpack; say version", "v1.2.3\nv1.2.3"},
		{"commit; say version; unpack; say version", "v1.2.3-1-gHASH\nv1.2.3-1-gHASH"},
		{"echo more >>.gitignore; say version", "v1.2.3-1-gHASH-dirty"},
		{"chown -R 65534 .; say version; find . -user root", "v1.2.3-1-gHASH-dirty"},
	} {
		if got := shell(t, dir, prelude+c.script); got != c.want {
			t.Errorf("%s gives %q, want %q", c.script, got, c.want)
		}
	}
	shell(t, "..", "shellcheck describe.sh")
}
