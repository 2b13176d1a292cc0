package rig

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/tpm"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCluster(t *testing.T) *Cluster {
	t.Helper()
	run, err := NewRun()
	check(t, err)
	t.Cleanup(func() { check(t, run.Close()) })
	cluster, err := run.NewCluster(t.Context(), parts.KubernetesVersion)
	check(t, err)
	return cluster
}

func shell(t *testing.T, h *Host, script string) string {
	t.Helper()
	result := h.Run("sh", "-ec", script)
	check(t, result.Err())
	return strings.TrimSpace(result.Stdout)
}

const readBootID = "cat /proc/sys/kernel/random/boot_id"

func TestContainerHost(t *testing.T) {
	c := newCluster(t)
	h, err := c.NewHost(t.Context(), HostOptions{Hostname: "Rack-7.Example.COM", StateDisk: 1 << 20})
	check(t, err)

	t.Run("reaches the cluster and nothing else", func(t *testing.T) {
		ca, err := os.ReadFile(c.path("ca.crt"))
		check(t, err)
		check(t, h.WriteFile("/etc/lab/ca.crt", string(ca), 0o644))
		for script, want := range map[string]string{
			"uname -n":                    "Rack-7.Example.COM",
			"systemctl is-system-running": "running",
			"curl -sS --cacert /etc/lab/ca.crt " + c.APIServer + "/readyz": "ok",
			"curl -sS http://" + SiteName + ":5000/v2/_catalog":            `{"repositories":["busybox","cni","kube-proxy","node","sandbox"]}`,
			"ls /sys/class/net": "eth0\nlo",
		} {
			if got := shell(t, h, script); got != want {
				t.Errorf("%s: got %q, want %q", script, got, want)
			}
		}
		if routes := c.run.Do(c.net.command("ip", "route", "show", "default")); routes != (Result{}) {
			t.Errorf("the cluster has an uplink: %s", routes)
		}
	})

	t.Run("cannot change the kernel's settings", func(t *testing.T) {
		// The value written is the one already there, so a guard that is missing does no harm.
		const rewrite = `unshare --mount sh -c 'mount -t proc proc /mnt; v=$(cat /mnt/sys/$0); /bin/echo $v >/mnt/sys/$0' `
		shell(t, h, rewrite+"net/ipv4/ip_forward")
		if got := h.Run("sh", "-c", rewrite+"kernel/panic"); !strings.Contains(got.Stderr, "not permitted") {
			t.Errorf("writing kernel.panic: %s", got)
		}
	})

	t.Run("has a state disk that fills and grows", func(t *testing.T) {
		const fill = "head -c 2M /dev/zero >/var/lib/berth/big"
		if got := h.Run("sh", "-c", fill); !strings.Contains(got.Stderr, "No space left") {
			t.Errorf("2 MiB on a disk of 1 MiB: %s", got)
		}
		check(t, h.ResizeStateDisk(4<<20))
		shell(t, h, fill+"; cd /var/lib/berth; mkdir l l/d u w m; mount -t overlay o -o lowerdir=l,upperdir=u,workdir=w m; rmdir m/d; mkdir m/d")
	})

	t.Run("kills a command with its children", func(t *testing.T) {
		cmd, err := h.Command("sh", "-c", "sleep 4321; true")
		check(t, err)
		p, err := c.run.Start(cmd)
		check(t, err)
		sleeping := func() Result { return h.Run("pgrep", "--full", "^sleep 4321") }
		check(t, Poll(time.Minute, func() error { return sleeping().Err() }))
		p.Kill()
		check(t, Poll(time.Minute, func() error {
			if sleeping().Code != 1 {
				return errors.New("the child lives on")
			}
			return nil
		}))
	})

	// A shutdown does this to every process, and the host cannot end until each has been reaped.
	t.Run("reaps a command that was stopped and continued", func(t *testing.T) {
		cmd, err := h.Command("sh", "-c", "kill -STOP $$; exit 7", "stops-itself")
		check(t, err)
		p, err := c.run.Start(cmd)
		check(t, err)
		defer p.Kill()
		check(t, Poll(time.Minute, func() error { return h.Run("pkill", "-CONT", "--runstates=T", "--full", "stops-itself$").Err() }))
		if !p.endsWithin(20 * time.Second) {
			t.Fatalf("it has not ended; the host runs:\n%s", h.Run("ps", "-eo", "stat,ppid,args").Stdout)
		}
		if got := p.Wait(); got.Code != 7 {
			t.Errorf("it ended with %s", got)
		}
	})

	for name, restart := range map[string]func() error{
		"power cycle": h.PowerCycle,
		"reboot":      func() error { h.Run("systemctl", "reboot"); return nil },
	} {
		t.Run("keeps only its disk and TPM over a "+name, func(t *testing.T) {
			key := endorsementKey(t, h)
			before := shell(t, h, "touch /etc/kept /var/lib/kept /var/lib/berth/kept; nft add table inet lost; "+readBootID)
			check(t, restart())
			check(t, Poll(time.Minute, func() error { return h.Run("sh", "-ec", "now=$("+readBootID+"); test $now != "+before).Err() }))
			if rules := shell(t, h, "rm /etc/kept /var/lib/kept /var/lib/berth/kept; nft list tables"); rules != "" {
				t.Errorf("rules outlive the boot: %s", rules)
			}
			if endorsementKey(t, h) != key {
				t.Error("the TPM changed")
			}
		})
	}

	t.Run("gets another TPM", func(t *testing.T) {
		key := endorsementKey(t, h)
		check(t, h.ReplaceTPM())
		if endorsementKey(t, h) == key {
			t.Error("the TPM is the same")
		}
	})

	group, err := c.run.cgroup()
	check(t, err)
	check(t, c.run.Close())
	check(t, gone(append(group, c.run.dir)))
}

// endorsementKey asks the TPM through the host's own view of the socket.
func endorsementKey(t *testing.T, h *Host) string {
	t.Helper()
	shell(t, h, "true")
	chip, err := tpm.Open(filepath.Join("/proc", strconv.Itoa(h.hardware.(*container).pid1), "root", TPMSocket))
	check(t, err)
	defer chip.Close()
	keys, err := chip.Keys()
	check(t, err)
	return string(keys.EK)
}
