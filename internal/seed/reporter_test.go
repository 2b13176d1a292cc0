package seed

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/imaging"
)

// firstBoot runs the vendor data, and then the reporter that it leaves, with an /etc and a /run of their own. In the
// place of the reporter's pauses, cloud-init moves on, and at last the hours are up. It returns what is left of the reporter.
const firstBoot = `
mount -t tmpfs tmpfs /run; mkdir -p /run/systemd/system /run/cloud-init /run/bin /run/etc /run/work
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work /etc
mkdir -p /etc/systemd/system; cd /run/bin; PATH=/run/bin:$PATH
echo 'echo "berth: trying again"' >journalctl
: >systemctl
cat >sleep <<'END'
echo >>/run/pauses
case $(wc -l </run/pauses) in
2) printf %s "$RESULT" >/run/cloud-init/result.json ;;
4) echo 999999999.0 >/run/uptime; mount --bind /run/uptime /proc/uptime ;;
esac
END
chmod +x *
sh -s >/dev/null
sh /etc/berth-report/report.sh
find /etc -name 'berth-report*'
`

func TestReporterTellsEachChangeOnce(t *testing.T) {
	const (
		good    = "{\n \"v1\": {\n  \"datasource\": \"DataSourceNoCloud [seed=/dev/vda3]\",\n  \"errors\": []\n }\n}\n"
		bad     = "{\n \"v1\": {\n  \"errors\": [\n   \"('a', Error([1]))\",\n   \"('b', Error())\"\n  ],\n  \"other\": \"x\"\n }\n}\n"
		journal = "berth: trying again\n"
	)
	for name, tc := range map[string]struct {
		result   string
		answers  []int
		wrongPin bool
		want     []string
	}{
		"done":         {result: good, answers: []int{204, 204}, want: []string{"running\n" + journal, "done\n" + journal}},
		"error":        {result: bad, answers: []int{204, 410}, want: []string{"running\n" + journal, "error\ncloud-init: ('a', Error([1]))\ncloud-init: ('b', Error())\n" + journal}},
		"busy, enough": {result: good, answers: []int{503, 410}, want: []string{"running\n" + journal, "running\n" + journal}},
		"another key":  {result: good, wrongPin: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var got []string
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path != imaging.PathFirstBoot || r.Header.Get("Authorization") != "Bearer the-secret" {
					t.Errorf("got %s with %v", r.URL, r.Header)
				}
				body, _ := io.ReadAll(r.Body)
				if got = append(got, string(body)); len(got) <= len(tc.answers) {
					w.WriteHeader(tc.answers[len(got)-1])
				}
			}))
			server.Config.ErrorLog = log.New(io.Discard, "", 0)
			server.StartTLS()
			in := example("", "")
			if in.Reporter.Server = server.URL; !tc.wrongPin {
				in.Reporter.Pin = enroll.HashKey(server.Certificate().RawSubjectPublicKeyInfo)
			}
			cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "sh", "-ec", firstBoot)
			cmd.Stdin = strings.NewReader(content(render(t, in), "vendor-data"))
			cmd.Env = append(os.Environ(), "RESULT="+tc.result, "https_proxy=http://127.0.0.1:1")
			out, err := cmd.CombinedOutput()
			server.Close()
			if err != nil || len(out) > 0 || strings.Join(got, "|") != strings.Join(tc.want, "|") {
				t.Errorf("got the reports %q, want %q; %v\n%s", got, tc.want, err, out)
			}
		})
	}
}
