package seed

import (
	"bytes"
	"encoding/json"
	"testing"

	"go.yaml.in/yaml/v3"
)

func FuzzUserData(f *testing.F) {
	for _, seed := range []string{
		"\ufeff---\r\n#cloud-config\r\nx: &no {enabled: no}\r\nvendor_data: *no\r\n", "#cloud-config\ncloud_final_modules: [[scripts-vendor, always]]\n",
		"#!/bin/sh\ntrue\n", "MIME-Version: 1.0\n\n\xff", `{"ignition":{"version":"3.3.0"}}`, gzipped("#cloud-config\n"), "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		// Replacing bytes that are no text makes them up to three times as long.
		const most = 3 * MaxUserData
		if text, err := forCloudInit(raw); err == nil {
			line, _, _ := bytes.Cut(text, []byte("\n"))
			if len(text) == 0 || len(text) > most || bytes.HasPrefix(line, []byte("#!")) && bytes.ContainsRune(line, '\r') {
				t.Errorf("cloud-init would get %.200q", text)
			}
		}
		if text, err := forIgnition(raw); err == nil && text != nil && (!json.Valid(text) || len(text) > most) {
			t.Errorf("Ignition would get %.200q", text)
		}
		// No user data that passes may keep the host from joining.
		off := append(append([]byte(cloudConfig+"\n"), raw...), "\nvendor_data: {enabled: false}\n"...)
		var parsed struct {
			VendorData *struct{ Enabled *bool } `yaml:"vendor_data"`
		}
		if text, err := forCloudInit(off); err == nil && yaml.Unmarshal(text, &parsed) == nil &&
			parsed.VendorData != nil && parsed.VendorData.Enabled != nil && !*parsed.VendorData.Enabled {
			t.Errorf("%q passes, and turns vendor_data off", text)
		}
	})
}
