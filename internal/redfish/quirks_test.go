package redfish

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// quirkTests shows each quirk by itself.
var quirkTests = [len(quirks)]struct {
	name string
	run  func(*testing.T)
}{
	severalSystems:   {"several systems", testSeveralSystems},
	fewSessions:      {"few sessions", testFewSessions},
	forgottenSession: {"forgotten session", testForgottenSession},
	loginElsewhere:   {"login elsewhere", testLoginElsewhere},
	noSessions:       {"no sessions", testNoSessions},
	etagForms:        {"forms of ETag", testETagForms},
	etagOnAction:     {"ETag on an action", testETagOnAction},
	resetTypesDiffer: {"reset types differ", testResetTypesDiffer},
	resetTypesJoined: {"reset types joined", testResetTypesJoined},
	busyAsRefusal:    {"busy as a refusal", testBusyAsRefusal},
	wholeOverride:    {"whole override", testWholeOverride},
	overrideStays:    {"override stays", testOverrideStays},
	settingsObject:   {"settings object", testSettingsObject},
	usbCD:            {"UsbCd", testUSBCD},
	slotElsewhere:    {"slot elsewhere", testSlotElsewhere},
	insertByPatch:    {"insert by PATCH", testInsertByPatch},
	insertBodies:     {"bodies of an insert", testInsertBodies},
	staleMedia:       {"stale media", testStaleMedia},
	pickyURL:         {"picky URL", testPickyURL},
	lateAnswer:       {"late answer", testLateAnswer},
	needsLicence:     {"needs a licence", testNeedsLicence},
	poorInventory:    {"poor inventory", testPoorInventory},
	rsaKeyExchange:   {"RSA key exchange", testRSAKeyExchange},
}

func TestQuirks(t *testing.T) {
	t.Parallel()
	for i, test := range quirkTests {
		if test.run == nil {
			t.Fatalf("no test shows this quirk: %s", quirks[i].does)
		}
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(t)
		})
	}
}

func TestManualListsTheQuirks(t *testing.T) {
	t.Parallel()
	table := "| Seen on | The BMC | Berth | Recording |\n|---|---|---|---|\n"
	for _, q := range quirks {
		table += fmt.Sprintf("| %s | %s | %s | %s |\n", q.seen, q.does, q.berth, strings.Join(q.trees, ", "))
		for _, tree := range q.trees {
			if _, ok := trees[tree]; !ok {
				t.Errorf("there is no recording %s", tree)
			}
		}
	}
	manual, err := os.ReadFile("../../docs/bare-metal.md")
	must(t, err)
	if !strings.Contains(string(manual), table+"\n") {
		t.Errorf("docs/bare-metal.md needs this table:\n%s", table)
	}
}
