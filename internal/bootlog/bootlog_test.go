package bootlog

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/recorded"
	"github.com/berth-project/berth/internal/swtpm"
	"github.com/berth-project/berth/tpm"
)

func replay(t testing.TB, raw []byte, bank tpm.Bank) tpm.PCRs {
	t.Helper()
	log, err := Parse(raw)
	if err != nil {
		t.Fatal(err)
	}
	if bank == "" {
		bank = log.Banks()[0]
	}
	pcrs, err := log.Replay(bank)
	if err != nil {
		t.Fatal(err)
	}
	return pcrs
}

func recordedFiles(t *testing.T, pattern string, want int) (names []string) {
	paths, _ := filepath.Glob(filepath.Join(recorded.Dir(t, "tpm/eventlog"), "*", pattern))
	if len(paths) < want {
		t.Fatalf("found %d files like %s, want %d", len(paths), pattern, want)
	}
	for _, path := range paths {
		names = append(names, filepath.Join("tpm/eventlog", filepath.Base(filepath.Dir(path)), filepath.Base(path)))
	}
	return names
}

func TestRealLogsReplayToTheirRecordedValues(t *testing.T) {
	for _, name := range recordedFiles(t, "*.pcrs.json", 14) {
		var banks map[tpm.Bank]map[int]string
		if err := json.Unmarshal(recorded.File(t, name), &banks); err != nil {
			t.Fatal(err)
		}
		raw := recorded.File(t, strings.TrimSuffix(name, ".pcrs.json")+".bin")
		for bank, values := range banks {
			pcrs := replay(t, raw, bank)
			for index, want := range values {
				if got := hex.EncodeToString(pcrs.Values[index]); got != want {
					t.Errorf("%s: %s PCR %d is %s, want %s", name, bank, index, got, want)
				}
			}
			if boot := Examine(pcrs, raw); boot.EventLog != v1alpha3.EventLogVerified {
				t.Errorf("%s: %s: %s", name, bank, boot.Message)
			}
		}
	}
}

func TestLogsWithoutRecordedValuesCanBeRead(t *testing.T) {
	for _, name := range recordedFiles(t, "*_eventlog", 5) {
		raw := recorded.File(t, name)
		if boot := Examine(replay(t, raw, ""), raw); boot.EventLog != v1alpha3.EventLogVerified || boot.SecureBoot == v1alpha3.SecureBootUnknown {
			t.Errorf("%s: %+v", name, boot)
		}
	}
}

func TestAWindowsLogReplaysToItsQuotedValues(t *testing.T) {
	var dump struct {
		Log struct {
			Raw  []byte
			PCRs []struct {
				Index  int
				Digest []byte
			}
		}
	}
	if err := json.Unmarshal(recorded.File(t, "tpm/eventlog/go-attestation/windows_gcp_shielded_vm.json"), &dump); err != nil {
		t.Fatal(err)
	}
	pcrs := tpm.PCRs{Bank: tpm.SHA1, Values: map[int][]byte{}}
	for _, pcr := range dump.Log.PCRs {
		pcrs.Values[pcr.Index] = pcr.Digest
	}
	if boot := Examine(pcrs, dump.Log.Raw); boot.EventLog != v1alpha3.EventLogVerified || boot.SecureBoot != v1alpha3.SecureBootEnabled {
		t.Errorf("got %+v", boot)
	}
}

func TestSecureBootInRealLogs(t *testing.T) {
	for name, want := range map[string]v1alpha3.SecureBootState{
		"go-tpm-tools/debian-10.bin": v1alpha3.SecureBootEnabled, "go-attestation/sb_cert_eventlog": v1alpha3.SecureBootEnabled,
		"go-tpm-tools/cos-101-amd-sev.bin":            v1alpha3.SecureBootEnabled,
		"go-tpm-tools/ubuntu-2104-no-secure-boot.bin": v1alpha3.SecureBootDisabled, "go-tpm-tools/arch-linux-workstation.bin": v1alpha3.SecureBootDisabled,
	} {
		raw := recorded.File(t, "tpm/eventlog/"+name)
		if got := Examine(replay(t, raw, ""), raw).SecureBoot; got != want {
			t.Errorf("%s: Secure Boot is %s, want %s", name, got, want)
		}
	}
}

func TestNoEditOfALogTurnsSecureBootOn(t *testing.T) {
	loader, on, off := swtpm.Event{PCR: 4, Data: []byte("loader")}, swtpm.SecureBoot(true), swtpm.SecureBoot(false)
	honest, extended := swtpm.Log(loader, off), swtpm.Log(loader, off, on)
	late := swtpm.Log(swtpm.Event{PCR: 7, Data: make([]byte, 4)}, on)
	for what, tc := range map[string]struct {
		measured, sent []byte
		log            v1alpha3.EventLogState
		secureBoot     v1alpha3.SecureBootState
	}{
		"no edit":                    {honest, honest, v1alpha3.EventLogVerified, v1alpha3.SecureBootDisabled},
		"another boot's log":         {honest, swtpm.Log(loader, on), v1alpha3.EventLogMismatch, v1alpha3.SecureBootUnknown},
		"a PCR left out":             {honest, swtpm.Log(off), v1alpha3.EventLogMismatch, v1alpha3.SecureBootDisabled},
		"the data alone edited":      {honest, bytes.Replace(honest, off.Data, on.Data, 1), v1alpha3.EventLogVerified, v1alpha3.SecureBootUnknown},
		"extended after the boot":    {extended, extended, v1alpha3.EventLogVerified, v1alpha3.SecureBootDisabled},
		"and the true event blanked": {extended, bytes.Replace(extended, off.Data, make([]byte, len(off.Data)), 1), v1alpha3.EventLogVerified, v1alpha3.SecureBootUnknown},
		"only after the separator":   {late, late, v1alpha3.EventLogVerified, v1alpha3.SecureBootUnknown},
		"cut short":                  {honest, honest[:len(honest)-1], v1alpha3.EventLogInvalid, v1alpha3.SecureBootUnknown},
		"too large":                  {honest, slices.Concat(honest, make([]byte, enroll.MaxEventLog)), v1alpha3.EventLogInvalid, v1alpha3.SecureBootUnknown},
		"none":                       {honest, nil, v1alpha3.EventLogMissing, v1alpha3.SecureBootUnknown},
	} {
		if boot := Examine(replay(t, tc.measured, ""), tc.sent); boot.EventLog != tc.log || boot.SecureBoot != tc.secureBoot {
			t.Errorf("%s: got %+v", what, boot)
		}
	}
}

func TestACostlyListOfAlgorithmsIsRefused(t *testing.T) {
	const oneSHA256 = "\x01\x00\x00\x00\x0b\x00\x20\x00"
	for says, list := range map[string]string{"65536 hash algorithms": "\x00\x00\x01\x00\x0b\x00\x20\x00", "65535 bytes": "\x01\x00\x00\x00\x0b\x00\xff\xff"} {
		if _, err := Parse(bytes.Replace(swtpm.Log(), []byte(oneSHA256), []byte(list), 1)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func FuzzExamine(f *testing.F) {
	measured := swtpm.Log(swtpm.Event{PCR: 0, Data: []byte("firmware")}, swtpm.SecureBoot(false), swtpm.SecureBoot(true))
	pcrs := replay(f, measured, "")
	f.Add(measured)
	f.Add(swtpm.Log(swtpm.SecureBoot(true)))
	f.Add(make([]byte, 64))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if Examine(pcrs, raw).SecureBoot == v1alpha3.SecureBootEnabled {
			t.Error("a log turned Secure Boot on")
		}
		if log, err := Parse(raw); err == nil {
			_, _ = log.Replay(log.Banks()[0])
		}
	})
}
