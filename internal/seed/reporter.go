package seed

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/hostpath"
	"github.com/berth-project/berth/internal/imaging"
)

const (
	reporterUnit = "berth-report.service"
	// reporterDir lies outside the agent's folders, which a join and a reset clear while the reporter may still run.
	reporterDir = "/etc/berth-report"
	// reporterLife is how long one boot reports to a controller that never says enough.
	reporterLife = 6 * time.Hour
)

// reporter is the service that tells the metal controller how the first boot goes.
type reporter struct {
	Files []file
	Unit  file

	// The rest is for the templates.
	Dir, UnitName, Link  string
	CloudInit            bool
	Seconds              int
	Running, Done, Error string
}

// plainText can stand in quotes in curl's configuration.
var plainText = regexp.MustCompile(`^[!#-\[\]-~]+$`)

func newReporter(to imaging.Reporter, cloudInit bool) (reporter, error) {
	pin, err := enroll.ParseHash(string(to.Pin))
	if err != nil {
		return reporter{}, fmt.Errorf("the reporter's pin: %w", err)
	}
	if !strings.HasPrefix(to.Server, "https://") || !plainText.MatchString(to.Server) || !plainText.MatchString(to.Secret) {
		return reporter{}, errors.New("the reporter needs an https:// address and a secret, without spaces, quotes or backslashes")
	}
	_, digits, _ := strings.Cut(string(pin), ":")
	sum, _ := hex.DecodeString(digits) // ParseHash has checked them
	to.Server, to.Pin = to.Server+imaging.PathFirstBoot, enroll.Hash(base64.StdEncoding.EncodeToString(sum))

	r := reporter{
		Dir: reporterDir, UnitName: reporterUnit, CloudInit: cloudInit,
		Link:    hostpath.UnitDir + "/multi-user.target.wants/" + reporterUnit,
		Unit:    file{Path: hostpath.UnitDir + "/" + reporterUnit, Mode: 0o644},
		Seconds: int(reporterLife.Seconds()),
		Running: imaging.FirstBootRunning, Done: imaging.FirstBootDone, Error: imaging.FirstBootError,
	}
	options, errOptions := execute("curlrc", to)
	script, errScript := execute("report.sh", r)
	r.Unit.Text, err = execute("report.service", r)
	r.Files = []file{{Path: reporterDir + "/curlrc", Mode: 0o600, Text: options}, {Path: reporterDir + "/report.sh", Mode: 0o600, Text: script}}
	return r, errors.Join(errOptions, errScript, err)
}
