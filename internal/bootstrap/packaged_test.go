package bootstrap

import (
	"os/exec"
	"path/filepath"
	"testing"
)

func TestOnlyRootsBuildOfBerthCountsAsPackaged(t *testing.T) {
	const build = `printf 'path\tgithub.com/berth-project/berth/cmd/berth\n' >berth; chmod 755 berth; `
	for script, want := range map[string]bool{
		build:                               true,
		"":                                  false,
		"install /bin/true berth":           false,
		"mkfifo -m 755 berth":               false,
		build + "chown 65534 berth":         false,
		build + "chmod g+w berth":           false,
		build + "mv berth b; ln -s b berth": false,
	} {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir = t.TempDir()
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		program, sum, err := ReadPackaged(filepath.Join(cmd.Dir, "berth"))
		if err != nil || (sum != "") != want || (program != nil) != want {
			t.Errorf("after %q, the program is %q with the sum %q, and the error %v", script, program, sum, err)
		}
	}
}
