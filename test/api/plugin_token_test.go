package api_test

import (
	"crypto/tls"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
	"github.com/berth-project/berth/test/lab"
)

type tokenRow struct {
	ID, State string
	Used      int
	jointoken.Spec
}

func listedTokenRow(t *testing.T, c *lab.ControlPlane, id string) tokenRow {
	t.Helper()
	for _, row := range pluginReport[struct{ Tokens []tokenRow }](t, c, "token", "list").Tokens {
		if row.ID == id {
			return row
		}
	}
	return tokenRow{}
}

func TestTokenCreateDefaultsToOneHostAndOneDay(t *testing.T) {
	c := lab.API(t)
	before := time.Now()
	created := pluginReport[struct {
		lab.Token
		ExpiresAt time.Time
		Command   string
	}](t, c, "token", "create")
	token := created.Token

	row := listedTokenRow(t, c, token.ID)
	if want := (tokenRow{token.ID, "Valid", 0, jointoken.Spec{Uses: 1, ExpiresAt: row.ExpiresAt}}); !cmp.Equal(want, row) {
		t.Errorf("listed %+v, want %+v", row, want)
	}
	made := row.ExpiresAt.Add(-24 * time.Hour)
	if made.Before(before.Truncate(time.Second)) || made.After(time.Now()) || !created.ExpiresAt.Equal(row.ExpiresAt) {
		t.Errorf("a token made at %s is said to last until %s, and stored until %s", before, created.ExpiresAt, row.ExpiresAt)
	}
	if want := "berth join " + c.Endpoint + " --token " + token.Token + " --ca-hash " + token.CAHash; created.Command != want {
		t.Errorf("got the command %q, want %q", created.Command, want)
	}

	// The hash stands in for verification here, as it does on a host.
	conn, err := tls.Dial("tcp", strings.TrimPrefix(token.Endpoint, "https://"), &tls.Config{InsecureSkipVerify: true})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	chain := conn.ConnectionState().PeerCertificates
	if served := enroll.HashKey(chain[len(chain)-1].RawSubjectPublicKeyInfo); string(served) != token.CAHash {
		t.Errorf("the command has the hash %s, but the controller's CA is %s", token.CAHash, served)
	}

	parsed, _ := enroll.ParseToken(token.Token)
	if table := pluginSays(t, c, []string{"token", "list"}, 0, token.ID, "0/1"); strings.Contains(table.Stdout, parsed.Secret) {
		t.Error("token list shows a secret")
	}
}

func TestTokenCarriesItsFlags(t *testing.T) {
	c := lab.API(t)
	token := c.Token(t, "--uses=0", "--ttl=1ns", "--label=a=1,b=2", "--node-label=node-role.kubernetes.io/worker",
		"--taint=gpu=yes:NoSchedule", "--site=shop", "--allow-key-file")
	row := listedTokenRow(t, c, token.ID)
	want := tokenRow{token.ID, "Expired", 0, jointoken.Spec{
		ExpiresAt: row.ExpiresAt, Labels: map[string]string{"a": "1", "b": "2"}, Taints: []string{"gpu=yes:NoSchedule"},
		NodeLabels: map[string]string{"node-role.kubernetes.io/worker": ""}, Site: "shop", AllowKeyFile: true,
	}}
	if diff := cmp.Diff(want, row); diff != "" {
		t.Errorf("listed token (-want +got):\n%s", diff)
	}
}

func TestTokenForOneMachine(t *testing.T) {
	c := lab.API(t)
	create := []string{"token", "create", "--machine", "Token-For.One"}
	pluginSays(t, c, create, 1, "there is no Machine token-for.one")
	c.Apply(t, `{apiVersion: unbounded-cloud.io/v1alpha3, kind: Machine, metadata: {name: token-for.one}}`+"\n---\n")
	t.Cleanup(func() { c.Kubectl(t, "delete", "machine", "token-for.one") })

	result := pluginSays(t, c, create, 0)
	if !strings.HasSuffix(result.Stdout, " --name token-for.one\n") || strings.Contains(result.Stderr, "--no-tpm") {
		t.Errorf("want --name and no word of --no-tpm, got %s", result)
	}
	pluginSays(t, c, append(create, "--allow-key-file"), 0, "add --no-tpm")
	c.Kubectl(t, "patch", "machine", "token-for.one", "--type=merge", "-p", `{"spec": {"identity": {"allowKeyFile": true}}}`)
	pluginSays(t, c, create, 0, "add --no-tpm")
}

func TestJoinCommandSurvivesAShell(t *testing.T) {
	const endpoint = "https://[fd00::1]:8443"
	c := lab.NewControlPlane(t)
	c.Install(t)
	c.StartController(t)
	c.Install(t, "--endpoint", endpoint)
	command := pluginSays(t, c, []string{"token", "create"}, 0).Stdout
	// Without quotes, the address is a pattern that this file matches.
	shell := exec.CommandContext(t.Context(), "sh", "-c", `mkdir https: && touch https:/f:8443 && printf '%s\n' `+command)
	shell.Dir = t.TempDir()
	out, err := shell.Output()
	if words := strings.Fields(string(out)); err != nil || len(words) != 7 || !slices.Equal(words[:3], []string{"berth", "join", endpoint}) {
		t.Errorf("a shell read %q as %q, %v", command, words, err)
	}
}

func TestTokenDeleteGoesOnPastAMissingOne(t *testing.T) {
	c := lab.API(t)
	byID, inFull, kept := c.Token(t), c.Token(t), c.Token(t)
	pluginSays(t, c, []string{"token", "delete", "nosuchid", strings.ToUpper(byID.ID), inFull.Token}, 1,
		"there is no token nosuchid", "Deleted token "+byID.ID, "Deleted token "+inFull.ID)
	for id, want := range map[string]string{byID.ID: "", inFull.ID: "", kept.ID: "Valid"} {
		if got := listedTokenRow(t, c, id).State; got != want {
			t.Errorf("token %s is listed as %q, want %q", id, got, want)
		}
	}
	if report := pluginReport[struct{ Deleted []string }](t, c, "token", "delete", kept.ID); !slices.Equal(report.Deleted, []string{kept.ID}) {
		t.Errorf("deleted %v, want %s", report.Deleted, kept.ID)
	}
}
