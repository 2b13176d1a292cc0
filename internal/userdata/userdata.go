// Package userdata renders what makes a new host install the agent and join: cloud-init's and Ignition's
// configurations, and shell scripts. Each is the install script and an AgentConfig in another wrapping.
package userdata

import (
	"encoding/base64"
	"fmt"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/config"
	"github.com/berth-project/berth/packaging/installscript"
)

// Format is a language of user data.
type Format string

// The formats.
const (
	CloudInit Format = "cloud-init"
	Ignition  Format = "ignition"
	Script    Format = "script"
)

// MaxSize is what user data must stay under, in base64. It is the lowest limit among the large clouds.
const MaxSize = 16_000

// Install is what a host is to do.
type Install struct {
	// Config is the AgentConfig to join with, token included, as config.Source loads it for use elsewhere.
	Config config.Config
	Agent  Source
}

// Render returns user data that leaves a unit on the host, which tries until the agent is installed.
func Render(f Format, in Install) ([]byte, error) {
	text, err := render(f, in, compact(installscript.Script))
	if size := base64.StdEncoding.EncodedLen(len(text)); err == nil && size >= MaxSize {
		return nil, tooLarge(in.Config, size)
	}
	return text, err
}

// VendorScript is the format Script, for cloud-init to run from a disk. It has no limit of size.
func VendorScript(in Install) ([]byte, error) {
	in.Config.ProvisioningFormat = v1alpha3.ProvisioningFormatCloudInit
	return render(Script, in, compact(installscript.Script))
}

func render(f Format, in Install, script string) ([]byte, error) {
	var wrap func(payload) ([]byte, error)
	switch f {
	case CloudInit:
		wrap, in.Config.ProvisioningFormat = cloudConfig, v1alpha3.ProvisioningFormatCloudInit
	case Ignition:
		c, err := newIgnitionConfig(in, script)
		if err != nil {
			return nil, err
		}
		return c.JSON()
	case Script:
		wrap = func(p payload) ([]byte, error) { return p.execute("script.sh") }
	default:
		return nil, fmt.Errorf("%q is not a format; use %s, %s or %s", f, CloudInit, Ignition, Script)
	}
	p, err := newPayloadWithUnit(in, script)
	if err != nil {
		return nil, err
	}
	return wrap(p)
}

// Foreground returns a script for `sh -s`, as root, that installs the agent and runs `berth join --no-wait`. It tries
// once: a failure has its cause on standard error, and the status 75 if waiting may mend it. No secret reaches a
// command line.
func Foreground(in Install) ([]byte, error) {
	p, err := newPayload(in, compact(installscript.Script))
	if err != nil {
		return nil, err
	}
	return p.execute("foreground.sh")
}

func tooLarge(c config.Config, size int) error {
	extraCA, ca := len(c.Node.ExtraCA), len(c.Controller.CA)
	c.Node.ExtraCA, c.Controller.CA = "", ""
	rest, _ := c.YAML()
	return fmt.Errorf("the user data would be %d bytes in base64, and must stay under %d: the extra CAs take %d bytes, "+
		"the controller's CA %d and the other settings %d\nKeep only the CAs that the agent's download, apt and dnf need, "+
		"and give the others to `kubectl berth install --extra-ca`; settings can go in the image, under /etc/berth/config.d", size, MaxSize, extraCA, ca, len(rest))
}
