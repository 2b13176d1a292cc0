package operation

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
)

// The keys of spec.parameters.
const (
	ParamDrain        = "drain"
	ParamDrainTimeout = "drainTimeout"
	ParamForce        = "force"
	ParamPurge        = "purge"
	ParamDownloadURL  = "downloadURL"
	ParamSHA256       = "sha256"

	ParamSettle        = "settle"
	ParamHealthTimeout = "healthTimeout"
	ParamUpTo          = "upTo"
	ParamVersion       = "version"
	ParamNotAfter      = "notAfter"

	ParamBMCTimeout      = "bmcTimeout"
	ParamShutdownTimeout = "shutdownTimeout"
	ParamBootTimeout     = "bootTimeout"
	ParamStallTimeout    = "stallTimeout"
	ParamJoinTimeout     = "joinTimeout"
)

// DefaultDrainTimeout is how long a drain may take unless a parameter says otherwise.
const DefaultDrainTimeout = 10 * time.Minute

const maxDrainTimeout = 24 * time.Hour

// Parameters are an operation's, checked and with their defaults. They are stored on hosts.
type Parameters struct {
	Drain        bool          `json:"drain,omitempty"`
	DrainTimeout time.Duration `json:"drainTimeout,omitempty"`
	// Force deletes the pods that are left at the drain's deadline, instead of failing.
	Force bool `json:"force,omitempty"`
	Purge bool `json:"purge,omitempty"`
	// DownloadURL is empty for the controller's build.
	DownloadURL string `json:"downloadURL,omitempty"`
	// SHA256 is in lower case, without a prefix.
	SHA256 string `json:"sha256,omitempty"`

	// Settle is how long a repaved node must stay healthy, and HealthTimeout how long it has to become so.
	Settle        time.Duration `json:"settle,omitempty"`
	HealthTimeout time.Duration `json:"healthTimeout,omitempty"`
	// UpTo asks for the least disruption that will do, and no more than this. Without it, a repave makes a new slot.
	UpTo v1alpha3.Disruption `json:"upTo,omitempty"`
	// Version names the MachineConfigurationVersion that the Machine must still be meant to run.
	Version string `json:"version,omitempty"`
	// NotAfter is the last moment at which the node may begin to be disturbed.
	NotAfter time.Time `json:"notAfter,omitzero"`

	// Metal is for the out-of-band kinds, which no host stores.
	Metal MetalTimeouts `json:"-"`
}

var drainKeys = []string{ParamDrain, ParamDrainTimeout, ParamForce}

var keys = map[v1alpha3.OperationKind][]string{
	v1alpha3.OperationNodeReboot:     drainKeys,
	v1alpha3.OperationHostSoftReboot: drainKeys,
	v1alpha3.OperationAgentReset:     append(slices.Clone(drainKeys), ParamPurge),
	v1alpha3.OperationNodeRepave:     append(slices.Clone(drainKeys), ParamSettle, ParamHealthTimeout, ParamUpTo, ParamVersion, ParamNotAfter),
	v1alpha3.OperationAgentUpgrade:   {ParamDownloadURL, ParamSHA256},

	v1alpha3.OperationHostPowerOn:    {ParamBMCTimeout},
	v1alpha3.OperationHostHardReboot: {ParamBMCTimeout},
	v1alpha3.OperationHostPowerOff:   {ParamBMCTimeout, ParamShutdownTimeout},
	v1alpha3.OperationHostReplace:    {ParamBMCTimeout, ParamShutdownTimeout, ParamBootTimeout, ParamStallTimeout, ParamJoinTimeout},
}

// Parse reads the parameters of a kind, and names every one that is wrong. An unknown key is refused, since
// a misspelt "drain" must not pass for the default.
func Parse(kind v1alpha3.OperationKind, given map[string]string) (Parameters, error) {
	p := Parameters{Drain: kind == v1alpha3.OperationHostSoftReboot || kind == v1alpha3.OperationAgentReset}
	if kind == v1alpha3.OperationNodeRepave {
		p = Parameters{Drain: true, Settle: DefaultSettle, HealthTimeout: DefaultHealthTimeout}
	}
	if OutOfBand(kind) {
		p.Metal = defaultTimeouts(kind)
	}
	var wrong []string
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if len(keys[kind]) == 0 {
			wrong = append(wrong, fmt.Sprintf("%s takes no parameter, and so not %.40q", kind, key))
		} else if !slices.Contains(keys[kind], key) {
			wrong = append(wrong, fmt.Sprintf("%s takes no parameter %.40q, only %s", kind, key, strings.Join(keys[kind], ", ")))
		} else if err := p.set(key, strings.TrimSpace(given[key])); err != nil {
			wrong = append(wrong, fmt.Sprintf("parameter %s %v", key, err))
		}
	}
	if _, given := given[ParamSHA256]; strings.HasPrefix(p.DownloadURL, "http:") && !given {
		wrong = append(wrong, "parameter sha256 is required unless downloadURL is HTTPS")
	}
	switch {
	case !p.Drain && (p.Force || p.DrainTimeout > 0):
		wrong = append(wrong, "parameters force and drainTimeout have no effect without drain")
	case p.Drain && p.DrainTimeout == 0:
		p.DrainTimeout = DefaultDrainTimeout
	}
	if len(wrong) > 0 {
		return Parameters{}, errors.New(strings.Join(wrong, "; "))
	}
	return p, nil
}

func (p *Parameters) set(key, value string) (err error) {
	switch key {
	case ParamBMCTimeout, ParamShutdownTimeout, ParamBootTimeout, ParamStallTimeout, ParamJoinTimeout:
		return p.Metal.set(key, value)
	case ParamDrainTimeout:
		if p.DrainTimeout, err = time.ParseDuration(value); err != nil || p.DrainTimeout < time.Second || p.DrainTimeout > maxDrainTimeout {
			return errors.New("must be a time from 1s to 24h, such as 10m")
		}
	case ParamSettle:
		if p.Settle, err = time.ParseDuration(value); err != nil || p.Settle < time.Second || p.Settle > maxHealthWait {
			return errors.New("must be a time from 1s to 30m, such as 30s")
		}
	case ParamHealthTimeout:
		if p.HealthTimeout, err = time.ParseDuration(value); err != nil || p.HealthTimeout < 10*time.Second || p.HealthTimeout > maxHealthWait {
			return errors.New("must be a time from 10s to 30m, such as 5m")
		}
	case ParamUpTo:
		known := []v1alpha3.Disruption{v1alpha3.DisruptionLive, v1alpha3.DisruptionRestart, v1alpha3.DisruptionRepave}
		i := slices.IndexFunc(known, func(d v1alpha3.Disruption) bool { return strings.EqualFold(string(d), value) })
		if i < 0 {
			return errors.New("must be Live, Restart or Repave")
		}
		p.UpTo = known[i]
	case ParamVersion:
		if p.Version = value; value == "" {
			return errors.New("must name a MachineConfigurationVersion, such as workers-v3")
		}
	case ParamNotAfter:
		if p.NotAfter, err = time.Parse(time.RFC3339, value); err != nil {
			return errors.New("must be a time such as 2026-01-31T04:00:00Z")
		}
	case ParamDownloadURL:
		u, err := url.Parse(value)
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" {
			return errors.New("must be an http or https URL")
		}
		if u.User != nil {
			return errors.New("must hold no password, since every agent can read operations")
		}
		p.DownloadURL = u.String()
	case ParamSHA256:
		hash, err := enroll.ParseHash(value)
		if err != nil {
			return errors.New("must be 64 hexadecimal digits")
		}
		p.SHA256 = strings.TrimPrefix(string(hash), "sha256:")
	default:
		flag := map[string]*bool{ParamDrain: &p.Drain, ParamForce: &p.Force, ParamPurge: &p.Purge}[key]
		if *flag, err = strconv.ParseBool(strings.ToLower(value)); err != nil {
			return errors.New("must be true or false")
		}
	}
	return nil
}
