package trust

import (
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
)

func TestCheck(t *testing.T) {
	type policy = v1alpha3.TrustPolicySpec
	set := func(name, bank, loader, keys string) v1alpha3.PCRSet {
		return v1alpha3.PCRSet{Name: name, Bank: bank, PCRs: []v1alpha3.PCRValue{{Index: 4, Value: loader}, {Index: 7, Value: keys}}}
	}
	sets := func(s ...v1alpha3.PCRSet) policy { return policy{AllowedPCRs: s} }
	good, secure := set("good", "sha256", "AA", "bb"), policy{RequireSecureBoot: true}
	noLog := func(b *v1alpha3.BootStatus) {
		b.EventLog, b.SecureBoot, b.Message = v1alpha3.EventLogMissing, v1alpha3.SecureBootUnknown, "no log"
	}
	sha1 := func(b *v1alpha3.BootStatus) { b.Bank = "sha1" }
	for what, tc := range map[string]struct {
		policy policy
		change func(*v1alpha3.BootStatus)
		says   string
	}{
		"the second set":       {sets(set("old", "sha256", "00", "bb"), good), nil, ""},
		"a mix of two sets":    {sets(set("a", "sha256", "aa", "00"), set("b", "sha256", "00", "bb")), nil, "PCR 7 (Secure Boot state and keys) is bb…, not 00…"},
		"the closest is named": {sets(set("far", "sha256", "00", "00"), set("near", "sha256", "00", "bb")), nil, "near: PCR 4"},
		"another bank":         {sets(set("wide", "sha384", "aa", "bb")), nil, "host's bank"},
		"an unverified TPM":    {policy{RequireVerifiedTPM: true}, nil, "not verified: no certificate"},
		"Secure Boot on":       {secure, nil, ""},
		"Secure Boot off":      {secure, func(b *v1alpha3.BootStatus) { b.SecureBoot = v1alpha3.SecureBootDisabled }, "is off"},
		"SHA-1":                {secure, sha1, "allowSHA1"},
		"SHA-1 by choice":      {policy{RequireSecureBoot: true, AllowSHA1: true}, sha1, ""},
		"no bank":              {secure, func(b *v1alpha3.BootStatus) { b.Bank, b.Message = "", "no bank" }, "no bank"},
		"no log":               {sets(good), noLog, "no log"},
		"the quote alone":      {policy{AllowedPCRs: []v1alpha3.PCRSet{good}, AllowUnverifiedLog: true}, noLog, ""},
		"is not Secure Boot":   {policy{RequireSecureBoot: true, AllowUnverifiedLog: true}, noLog, "does not show"},
	} {
		evidence := &v1alpha3.TPMStatus{
			Certificate: &v1alpha3.EKCertificate{State: v1alpha3.CertificateMissing, Message: "no certificate"},
			Boot: &v1alpha3.BootStatus{
				Bank: "sha256", PCRs: set("", "", "aa", "bb").PCRs, EventLog: v1alpha3.EventLogVerified, SecureBoot: v1alpha3.SecureBootEnabled,
			},
		}
		if tc.change != nil {
			tc.change(evidence.Boot)
		}
		if got := Check(tc.policy, evidence); (got == nil) != (tc.says == "") || got != nil && !strings.Contains(got.Message, tc.says) {
			t.Errorf("%s: got %v, want %q", what, got, tc.says)
		}
		if Check(tc.policy, nil) == nil {
			t.Errorf("%s: a key file passes", what)
		}
	}
}
