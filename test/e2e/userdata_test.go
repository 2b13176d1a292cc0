package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/rig"
)

// Each of these takes systemd-nspawn off a host, and offers it in a local repository.
const (
	moveNspawnToApt = `
mkdir -p /srv/apt /srv/deb/DEBIAN /srv/deb/usr/bin; cd /srv/apt
cp /usr/bin/systemd-nspawn /srv/deb/usr/bin
dpkg-query --status systemd-container | grep -E '^(Package|Version|Architecture|Maintainer|Depends|Description):' >/srv/deb/DEBIAN/control
dpkg --purge systemd-container
dpkg-deb --build /srv/deb nspawn.deb
{ dpkg-deb --field nspawn.deb; echo "Filename: ./nspawn.deb"; echo "Size: $(wc -c <nspawn.deb)"; echo "SHA256: $(sha256sum <nspawn.deb | head -c 64)"; } >Packages
rm -rf /etc/apt/sources.list.d /etc/apt/apt.conf.d/*
echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list`

	moveNspawnToDnf = `
mkdir -p /srv/root/usr/bin /etc/yum.repos.d /etc/dnf/vars; cd /srv
mv /usr/bin/systemd-nspawn root/usr/bin; rm /usr/bin/apt-get
printf '%s\n' 'Name: systemd-container' 'Version: 1' 'Release: 1' 'Summary: nspawn' 'License: LGPL' 'AutoReqProv: no' \
	%description %files /usr/bin/systemd-nspawn >spec
rpmbuild -bb --buildroot /srv/root --define '_rpmdir /srv/dnf' --define '_build_id_links none' spec
createrepo_c dnf
echo 12 >/etc/dnf/vars/releasever
printf '%s\n' '[local]' name=local baseurl=file:///srv/dnf gpgcheck=0 >/etc/yum.repos.d/local.repo`

	// holdDpkgLock takes the kind of lock that dpkg does, which flock(1) cannot.
	holdDpkgLock = `import fcntl, signal, subprocess
lock = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
subprocess.run(["systemd-notify", "--ready"])
signal.pause()`
)

func awaitFirstBootLog(t *testing.T, h *lab.TestHost, text string) {
	t.Helper()
	lab.Await(t, "the first-boot unit to say "+text, func() error {
		if log := h.MustRun("journalctl", "--boot", "--identifier=berth-first-boot"); !strings.Contains(log, text) {
			return fmt.Errorf("it says:\n%s", log)
		}
		return nil
	})
}

func wantNoFirstBoot(t *testing.T, h *lab.TestHost) {
	t.Helper()
	if left := h.MustRun("find", "/etc", "/var/lib", "/opt", "-maxdepth", "4", "-name", "*first-boot*", "-o", "-name", "berth-install"); left != "" {
		t.Errorf("the user data left:\n%s", left)
	}
}

func TestUserDataOutlastsABadFirstBoot(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Packages(rig.PackageManagers...), lab.Hostname("First-Boot"))
	h.MustRun("sh", "-ec", moveNspawnToApt)
	script := wantSuccess(t, h.Cluster.Plugin(t, "user-data", "--format", "script", "--tpm", lab.TPMSocket)).Stdout
	h.WriteFile("/root/user-data", script, 0o600)

	// In each boot, the controller is out of reach at first.
	h.WriteFile(hostpath.UnitDir+"/no-route.service", "[Unit]\nBefore=network-online.target\nDefaultDependencies=no\n"+
		"[Service]\nType=oneshot\nExecStart=ip route add unreachable "+lab.Gateway+"\n[Install]\nWantedBy=network-online.target\n", 0o644)
	h.MustRun("systemctl", "enable", "--now", "no-route")
	h.MustRun("sh", "/root/user-data")
	awaitFirstBootLog(t, h, "trying again")

	// A reset takes away a unit that is still trying.
	wantSuccess(t, h.Berth("reset"))
	wantNoFirstBoot(t, h)
	if state := h.Run("systemctl", "is-active", hostpath.FirstBootUnit); state.Code == 0 {
		t.Fatal("the first-boot unit outlived a reset")
	}

	h.MustRun("sh", "-c", "cat /root/user-data | bash")
	h.PowerCycle()
	awaitFirstBootLog(t, h, "cannot fetch "+h.Cluster.Endpoint)
	if after := h.MustRun("systemctl", "show", "--property=After", "multi-user.target"); strings.Contains(after, hostpath.FirstBootUnit) {
		t.Errorf("the boot waits for the first-boot unit: %s", after)
	}
	h.MustRun("systemd-run", "--unit=upgrades", "--service-type=notify", "--property=NotifyAccess=all", "python3", "-c", holdDpkgLock)
	h.MustRun("hostname", "localhost")
	h.MustRun("ip", "route", "delete", "unreachable", lab.Gateway)
	lab.Await(t, "apt to wait for the lock", func() error { return h.Run("pgrep", "-f", "^apt-get .* install").Err() })
	if h.Run("test", "-e", "/usr/bin/systemd-nspawn").Code == 0 {
		t.Fatal("the package was installed under the lock")
	}
	h.MustRun("systemctl", "stop", "upgrades")

	// The host's name comes late.
	awaitFirstBootLog(t, h, `"localhost" does not tell this host from others`)
	h.MustRun("hostname", "First-Boot")
	awaitWell(t, h)
	awaitFirstBootLog(t, h, "Node first-boot is Ready")
	wantNoFirstBoot(t, h)
	wantNoToken(t, h, lab.Token{Token: regexp.MustCompile(`berth_\w{35}`).FindString(script)})

	// Some platforms run their script at each boot.
	wantText(t, "a second run", h.MustRun("sh", "/root/user-data"), "already joined")
	wantText(t, "a unit that is still trying", h.MustRun(hostpath.DefaultState.Binary(), "join", "--first-boot"), "has joined before")
	wantSuccess(t, h.Berth("reset"))
	wantText(t, "a run after the reset", h.MustRun("sh", "/root/user-data"), "was reset")
	wantNoFirstBoot(t, h)
}

func TestPastedCommandJoinsAHardenedHost(t *testing.T) {
	t.Parallel()
	h := lab.Host(t, lab.Pulled(), lab.Packages(rig.PackageManagers...))
	h.MustRun("sh", "-ec", moveNspawnToDnf)
	command := strings.TrimSpace(wantSuccess(t, h.Cluster.Plugin(t, "token", "create", "--install")).Stdout)

	wantFailure(t, h.Run("sh", "-c", command), "installing systemd-container", "no TPM 2.0")
	h.MustRun("rpm", "--query", "systemd-container")

	h.MustRun("sh", "-ec", "mount -o bind,ro /usr /usr; mount -t tmpfs -o noexec tmpfs /tmp")
	wantSuccess(t, h.Run("sh", "-c", command+" --tpm "+lab.TPMSocket))
	wantSuccess(t, h.Run("/opt/bin/berth", "status"))
	wantNoFirstBoot(t, h)

	wantSuccess(t, h.Berth("join", "--name-from", "ek", "--no-wait"))
	wantText(t, "the configuration", h.ReadFile(hostpath.ConfigFile), "name: "+h.Name()+"\n")
}
