package ledger

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/isolated"
	"github.com/berth-project/berth/internal/sysctl"
)

func TestMain(m *testing.M) { isolated.Main(m) }

func undoAll(t *testing.T, l Ledger) (left string) {
	t.Helper()
	entries, err := l.Entries()
	must(t, err)
	for _, e := range slices.Backward(entries) {
		sentence, err := e.Undo(t.Context())
		must(t, err)
		left += sentence
	}
	return left
}

func TestUndoPutsFilesBack(t *testing.T) {
	host, l := isolated.Folder(t), Open(hostpath.State(t.TempDir()))
	const list = `find . -printf '%p %M %l\n' | sort; cat owners`
	before := isolated.Shell(t, "echo mine > owners; chmod 600 owners; ln -s old link; "+list)
	for _, text := range []string{"first", "second"} {
		must(t, l.WriteFile(filepath.Join(host, "owners"), []byte(text), 0o644))
		must(t, l.Symlink(text, filepath.Join(host, "link")))
		must(t, l.WriteFile(filepath.Join(host, "a/b/made"), []byte(text), 0o644))
	}
	// These two were cut short between the record and the change.
	must(t, l.recordPath(FileEntry(filepath.Join(host, "a/b/made"), []byte("third"))))
	must(t, l.recordPath(FileEntry(filepath.Join(host, "c/never"), nil)))
	for range 2 {
		if left := undoAll(t, l); left != "" {
			t.Error(left)
		}
		if diff := cmp.Diff(before, isolated.Shell(t, list)); diff != "" {
			t.Errorf("(-before +after):\n%s", diff)
		}
	}
}

func TestUndoLeavesWhatTheOwnerChanged(t *testing.T) {
	host, l := isolated.Folder(t), Open(hostpath.State(t.TempDir()))
	for _, name := range []string{"a/edited", "b/plain", "folder"} {
		must(t, l.WriteFile(filepath.Join(host, name), []byte("berth"), 0o644))
	}
	must(t, l.Symlink("berth", filepath.Join(host, "link")))
	isolated.Shell(t, "echo 1 > a/edited; echo 2 > b/added; rm link folder; echo 3 > link; mkdir folder; echo 4 > folder/file")
	left := undoAll(t, l)
	for _, name := range []string{"a/edited", "link", "folder"} {
		if !strings.Contains(left, name+" has been changed") {
			t.Errorf("%s is not named in: %s", name, left)
		}
	}
	if got := isolated.Shell(t, "! test -e b/plain; cat a/edited b/added link folder/file"); got != "1\n2\n3\n4\n" {
		t.Errorf("the owner's files hold %q", got)
	}
}

func TestUndoOfSettings(t *testing.T) {
	isolated.Network(t)
	etc := isolated.Folder(t)
	isolated.Shell(t, "mkdir sysctl.d; echo 'net.ipv4.tcp_retries1 = 5' > sysctl.d/owner.conf")
	l := Open(hostpath.State(t.TempDir()))
	const plain, changed, wished, byMachine, stale = "net/ipv4/ip_default_ttl", "net/ipv4/tcp_retries2", "net/ipv4/tcp_retries1",
		"net/ipv4/tcp_syn_retries", "net/ipv4/tcp_synack_retries"
	for _, key := range []string{plain, changed, wished, byMachine, stale} {
		must(t, sysctl.Set(key, "4"))
	}
	for _, key := range []string{plain, changed, wished} {
		must(t, l.SetSysctl(key, "5"))
	}
	must(t, l.RecordSysctls(byMachine))
	must(t, sysctl.Set(byMachine, "6"))
	must(t, sysctl.Set(changed, "7"))

	isolated.Shell(t, "mount --bind "+etc+" /etc")
	left := undoAll(t, l)
	isolated.Shell(t, "umount /etc")
	_, err := Entry{Kind: KindSysctl, Name: stale, WasValue: "9", Boot: "an earlier one"}.Undo(t.Context())
	must(t, err)
	for key, want := range map[string]string{plain: "4", changed: "7", wished: "5", byMachine: "4", stale: "4"} {
		if got, _ := sysctl.Get(key); got != want {
			t.Errorf("%s is %s, want %s", key, got, want)
		}
		if named := strings.Contains(left, key); named != (want != "4") {
			t.Errorf("%s is named: %t, in: %s", key, named, left)
		}
	}
}

func TestARebootRenewsTheRecordOfASetting(t *testing.T) {
	isolated.Network(t)
	state := hostpath.State(t.TempDir())
	const key = "net/ipv4/ip_default_ttl"
	must(t, os.WriteFile(state.Ledger(), []byte(`{"format": 1, "data": [{"kind": "sysctl", "name": "`+key+`", "wasValue": "9", "boot": "old"}]}`), 0o600))
	must(t, sysctl.Set(key, "30"))
	must(t, Open(state).SetSysctl(key, "40"))
	undoAll(t, Open(state))
	if got, _ := sysctl.Get(key); got != "30" {
		t.Errorf("it is %s, and was 30 in this boot", got)
	}
}
