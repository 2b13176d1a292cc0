package seed

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/golden"
	"github.com/berth-project/berth/internal/imaging"
	"github.com/berth-project/berth/internal/userdata"
)

func example(format v1alpha3.ProvisioningFormat, userData string) Input {
	c := config.New()
	c.Controller = config.Controller{URL: "https://berth.test:8443", CAHash: "sha256:" + strings.Repeat("ab", 32)}
	c.Join.Token = "berth_abcdefgh_" + strings.Repeat("k", 26)
	ip := netip.MustParseAddr
	return Input{
		Format: format, InstanceID: "0123", Hostname: "1e3", Install: userdata.Install{Config: c}, UserData: []byte(userData),
		Links: []imaging.Link{
			{MAC: "52:54:00:12:34:56", Address: netip.MustParsePrefix("192.0.2.7/24"), Gateway: ip("192.0.2.1"), DNS: []netip.Addr{ip("192.0.2.2"), ip("192.0.2.3")}},
			{MAC: "52:54:00:12:34:57", Address: netip.MustParsePrefix("198.51.100.7/24"), Gateway: ip("198.51.100.1")},
			{MAC: "52:54:00:12:34:59"},
		},
		Reporter: imaging.Reporter{Server: "https://192.0.2.9:8843", Pin: enroll.HashKey(nil), Secret: "the-secret"},
	}
}

func render(t *testing.T, in Input) imaging.Seed {
	t.Helper()
	s, err := Render(in)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func content(s imaging.Seed, name string) string {
	for _, f := range s.NoCloud {
		if f.Name == name {
			return string(f.Content)
		}
	}
	return ""
}

func TestNoCloud(t *testing.T) {
	s := render(t, example("", ""))
	var all strings.Builder
	for _, f := range s.NoCloud {
		// What follows is package userdata's.
		own, _, _ := strings.Cut(string(f.Content), "# Joins this host")
		fmt.Fprintf(&all, "==> %s\n%s", f.Name, own)
	}
	golden.Check(t, "nocloud.txt", all.String())

	vendor := content(s, "vendor-data")
	if !strings.Contains(vendor, "token: berth_abcdefgh_") || !strings.Contains(vendor, "provisioningFormat: CloudInit") {
		t.Errorf("the vendor data does not join the host:\n%s", vendor)
	}
	r, _ := newReporter(example("", "").Reporter, true)
	for _, script := range []string{vendor, r.Files[1].Text} {
		cmd := exec.CommandContext(t.Context(), "shellcheck", "-")
		cmd.Stdin = strings.NewReader(script)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	}
}

func TestIgnition(t *testing.T) {
	var c userdata.IgnitionConfig
	if err := json.Unmarshal(render(t, example(v1alpha3.ProvisioningFormatIgnition, "\ufeff"+`{"ignition": {"version": "3.4.0"}}`+"\r\n")).Ignition, &c); err != nil {
		t.Fatal(err)
	}
	decode := func(source string) []byte {
		text, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(source, "data:;base64,"))
		return text
	}
	var all strings.Builder
	for _, f := range c.Storage.Files {
		if fmt.Fprintf(&all, "==> %s %o\n", f.Path, f.Mode); f.Contents.Compression == "" {
			all.Write(decode(f.Contents.Source))
		}
	}
	for _, u := range c.Systemd.Units {
		fmt.Fprintf(&all, "==> unit %s %t\n", u.Name, u.Enabled)
	}
	for _, other := range c.Ignition.Config.Merge {
		fmt.Fprintf(&all, "==> merge\n%s", decode(other.Source))
	}
	golden.Check(t, "ignition.txt", all.String())
}

func TestWhatIsLeftOutOrLarge(t *testing.T) {
	in := example("", "")
	in.Links, in.Hostname = nil, strings.Repeat("a", 62)+"-b.example.com"
	in.Install.Config.Node.ExtraCA = strings.Repeat("a CA\n", userdata.MaxSize)
	s := render(t, in)
	if meta := content(s, "meta-data"); len(s.NoCloud) != 3 || !strings.HasSuffix(meta, ": "+strings.Repeat("a", 62)+"\n") {
		t.Errorf("got %d files, with the meta-data\n%s", len(s.NoCloud), meta)
	}
	if in.UserData = []byte("#!/bin/sh\n" + strings.Repeat("#", 500_000)); Size(render(t, in))-Size(s) < 499_000 {
		t.Error("the size leaves out the user data")
	}
}

func TestBootWaitsForTheCardThatLeadsOut(t *testing.T) {
	routed, local, dhcp := example("", "").Links[0], imaging.Link{Address: netip.MustParsePrefix("198.51.100.7/24")}, imaging.Link{}
	for _, tc := range []struct {
		links   []imaging.Link
		awaited int
	}{{[]imaging.Link{local, routed}, 1}, {[]imaging.Link{dhcp, routed}, 1}, {[]imaging.Link{local, dhcp, dhcp}, 1}, {[]imaging.Link{local, local}, 0}} {
		for i, c := range cards(tc.links) {
			if c.Spare == (i == tc.awaited) {
				t.Errorf("card %d of %v: spare is %t", i, tc.links, c.Spare)
			}
		}
	}
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func TestUserDataPassesUnchanged(t *testing.T) {
	const plain = "#cloud-config\nruncmd: ['echo {{.}} $x']\n"
	cases := map[string]string{
		"\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"): plain,
		gzipped(plain):  plain,
		"---\n" + plain: plain,
		"\t \r\n":       "#cloud-config\n{}\n",
	}
	for _, same := range []string{
		"#cloud-config", "\n#Cloud-Config\n---\na: 1\na: 2\n", "#cloud-config\nvendor_data: {enabled: true}\n", "#cloud-config\nvendor_data: {prefix: [a]}\n",
		"#cloud-config\na: &a Yes\nvendor_data: {enabled: *a}\n",
		"#!/bin/sh\nexit\n\xff\r\n", "## template: jinja\n#cloud-config\n{% if a %}", "#include\nhttps://a.test\n", "#cloud-config-archive\n- a\n",
		"#cloud-config\ncloud_final_modules: [[scripts-vendor, always]]\n", "Content-Type: multipart/mixed; boundary=a\nMIME-Version: 1.0\n",
	} {
		cases[same] = same
	}
	for given, want := range cases {
		if got := content(render(t, example("", given)), "user-data"); got != want {
			t.Errorf("%q became %q", given, got)
		}
	}
}

func TestMistakesInUserDataAreRefused(t *testing.T) {
	for format, cases := range map[v1alpha3.ProvisioningFormat]map[string]string{
		v1alpha3.ProvisioningFormatCloudInit: {
			"runcmd: []":                                  "first line must be #cloud-config",
			"# cloud-config\nruncmd: []":                  "first line must be #cloud-config",
			"#cloud-config\na: 1\n\tb: 2\n":               "line 2",
			"#cloud-config\n- a\n":                        "keys and their values",
			"#cloud-config\na: 1\n---\nb: 2\n":            "several YAML documents",
			"#cloud-config\nvendor_data: {enabled: No}\n": "turns vendor_data off",
			"#cloud-config\nvendor_data: {enabled: n}\n":  "turns vendor_data off",
			"#cloud-config\nvendor_data: false\n":         "turns vendor_data off",
			"#cloud-config\nvendor_data:\n":               "turns vendor_data off",
			"#cloud-config\ncloud_final_modules: [a]\n":   "lacks scripts_vendor",
			"#!/bin/sh\rexit\r":                           "carriage return",
			"#!/bin/sh\r\n# f\xfcr\r\n":                   "carriage return",
			"\n#!/bin/sh\n":                               "blank space",
			`{"ignition": {"version": "3.3.0"}}`:          "set spec.host.provisioningFormat to Ignition",
			gzipped("#cloud-config\n")[:20]:               "damaged gzip",
			gzipped(strings.Repeat("#", 2*MaxUserData)):   "limit of 1 MiB",
		},
		v1alpha3.ProvisioningFormatIgnition: {
			"#cloud-config\n":                     "must be an Ignition config",
			"variant: fcos\nversion: 1.5.0\n":     "butane",
			`{"ignition": {"version": "2.3.0"}}`:  "only versions 3.x",
			`{"ignition": {"version": "3.3.0"},}`: "not a valid Ignition config",
		},
	} {
		for given, says := range cases {
			if _, err := Render(example(format, given)); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("%s, %.60q: got %v, want %q", format, given, err, says)
			}
		}
	}
}
