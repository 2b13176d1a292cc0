package api_test

import (
	"crypto/rand"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-project/berth/packaging/installscript"
	"github.com/berth-project/berth/test/lab"
	"github.com/berth-project/berth/test/lab/rig"
)

type userDataReport struct{ Format, UserData, TokenID string }

func wantInUserData(t *testing.T, r userDataReport, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(r.UserData, part) {
			t.Errorf("the user data lacks %q:\n%s", part, r.UserData)
		}
	}
}

func TestUserDataForAFleetPassesItsReadersChecks(t *testing.T) {
	c := lab.API(t)
	for format, check := range map[string]string{
		"cloud-init": "cloud-init schema --config-file /tmp/user-data",
		"ignition":   "ignition-validate /tmp/user-data",
	} {
		r := pluginReport[userDataReport](t, c, "user-data", "--format", format, "--name-from", "serial", "--no-tpm", "--site", "shop",
			"--proxy", "http://me:it's@proxy.test:3128")
		out, err := rig.CheckUserData(t.Context(), check, r.UserData)
		if err != nil || strings.Contains(strings.ToLower(string(out)), "warning") {
			t.Errorf("%s: %v\n%s", check, err, out)
		}
		if _, err := rig.CheckUserData(t.Context(), check, strings.NewReplacer("permissions:", "mode:", `"/etc`, `"etc`).Replace(r.UserData)); err == nil {
			t.Errorf("%s passes broken user data", check)
		}
		row := listedTokenRow(t, c, r.TokenID)
		if row.Uses != 0 || !row.AllowKeyFile || row.Site != "shop" || time.Until(row.ExpiresAt).Round(time.Hour) != 7*24*time.Hour {
			t.Errorf("the token is %+v", row)
		}
	}
}

func TestUserDataFollowsAMachine(t *testing.T) {
	c := lab.API(t)
	pluginSays(t, c, []string{"user-data", "user-data-1"}, 1, "there is no Machine user-data-1")
	c.Apply(t, `{apiVersion: unbounded-cloud.io/v1alpha3, kind: Machine, metadata: {name: user-data-1},
  spec: {host: {provisioningFormat: Ignition}, agent: {version: v9.9.9, baseURL: "https://mirror.test/berth"}}}`+"\n---\n")
	t.Cleanup(func() { c.Kubectl(t, "delete", "machine", "user-data-1") })

	r := pluginReport[userDataReport](t, c, "user-data", "User-Data-1")
	if row := listedTokenRow(t, c, r.TokenID); r.Format != "ignition" || row.Machine != "user-data-1" || row.Uses != 1 {
		t.Errorf("got the format %s and the token %+v", r.Format, row)
	}
	r = pluginReport[userDataReport](t, c, "user-data", "user-data-1", "--format", "script")
	wantInUserData(t, r, "name: user-data-1", "BERTH_AGENT_VERSION=v9.9.9", "BERTH_AGENT_BASE_URL=https://mirror.test/berth",
		c.Endpoint, "BEGIN CERTIFICATE", "token: berth_"+r.TokenID)

	for cause, flags := range map[string][]string{
		"spec.host.provisioningFormat Ignition": {"--format", "cloud-init"},
		"--agent-sha256":                        {"--agent-url", "http://mirror.test/berth.tar.gz"},
		"--name-from: cannot be combined":       {"--name-from", "mac"},
		"--token: is empty":                     {"--token", ""},
		"must stay under 16000":                 {"--no-proxy", strings.Join(manyNames(), ","), "--proxy", "proxy.test"},
	} {
		pluginSays(t, c, append([]string{"user-data", "user-data-1"}, flags...), 1, cause)
	}
	c.Kubectl(t, "patch", "machine", "user-data-1", "--type=merge", "-p", `{"spec": {"agent": {"baseURL": null}}}`)
	pluginSays(t, c, []string{"user-data", "user-data-1"}, 1, "the controller serves agent", "not v9.9.9")
	rows := slices.DeleteFunc(pluginReport[struct{ Tokens []tokenRow }](t, c, "token", "list").Tokens, func(r tokenRow) bool { return r.Machine != "user-data-1" })
	if len(rows) != 2 {
		t.Errorf("a refusal left a token: %+v", rows)
	}
}

func manyNames() (names []string) {
	for range 400 {
		names = append(names, rand.Text())
	}
	return names
}

func TestUserDataWorksWithoutACluster(t *testing.T) {
	c := lab.API(t)
	token := c.Token(t)
	settings := fileHolding(t, "\ufeffapiVersion: berth.unbounded-cloud.io/v1\r\nkind: AgentConfig\r\nnode: {labels: {example.com/rack: '7'}}\r\n")
	offline := []string{"user-data", "--kubeconfig", fileHolding(t, "not a kubeconfig"), "--config", settings, "--endpoint", token.Endpoint, "--token", token.Token}
	pluginSays(t, c, offline, 1, "To work without a cluster")

	offline = append(offline, "--ca-hash", token.CAHash)
	r := pluginReport[userDataReport](t, c, offline...)
	wantInUserData(t, r, "#cloud-config\n", token.Token, token.CAHash, "provisioningFormat: CloudInit", `example.com/rack: "7"`)
	if plain := pluginSays(t, c, offline, 0); plain.Stdout != r.UserData || r.TokenID != "" {
		t.Errorf("the same flags gave other user data, or a new token: %s", plain)
	}
	pluginSays(t, c, append(offline, "--ttl", "1h", "--format", "yaml", "--name-from", "uuid"), 1, "--ttl: is for a new token", "--format:", "nameFrom:")
}

func TestInstallCommandFetchesTheScriptOverVerifiedTLS(t *testing.T) {
	c := lab.API(t)
	fetch, join, _ := strings.Cut(pluginSays(t, c, []string{"token", "create", "--install"}, 0).Stdout, " | sh -s -- ")
	out, err := exec.CommandContext(t.Context(), "sh", "-c", fetch).CombinedOutput()
	if err != nil || string(out) != string(installscript.Script) || !strings.HasPrefix(join, c.Endpoint+" --token berth_") {
		t.Errorf("%s: %v\n%s", fetch, err, out)
	}
}
