package operation

import (
	"errors"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
)

// MetalTimeouts are the parameters of the out-of-band kinds.
type MetalTimeouts struct {
	// BMC is how long one step may find the BMC busy or out of reach, or wait for the power to follow an order.
	BMC time.Duration
	// Shutdown is how long the OS has to shut down before the power is cut. With 0 it is not asked.
	Shutdown time.Duration
	// Boot is the time from one power-on to the installer's claim.
	Boot time.Duration
	// Stall is how long the installer may make no progress.
	Stall time.Duration
	// Join is the time from the written disk to a Ready Node.
	Join time.Duration
}

// The defaults of MetalTimeouts.
const (
	DefaultBMCTimeout      = 5 * time.Minute
	DefaultShutdownTimeout = 2 * time.Minute
	DefaultBootTimeout     = 20 * time.Minute
	DefaultStallTimeout    = 5 * time.Minute
	DefaultJoinTimeout     = 30 * time.Minute
)

const (
	// BootAttempts is how often a HostReplace powers a host on for the installer.
	BootAttempts = 3
	// FetchLimit bounds the fetching of a HostReplace's images.
	FetchLimit = time.Hour
	// WriteLimit bounds one writing of the disk.
	WriteLimit = 2 * time.Hour
)

func defaultTimeouts(kind v1alpha3.OperationKind) MetalTimeouts {
	t := MetalTimeouts{BMC: DefaultBMCTimeout}
	if kind == v1alpha3.OperationHostPowerOff || kind == v1alpha3.OperationHostReplace {
		t.Shutdown = DefaultShutdownTimeout
	}
	if kind == v1alpha3.OperationHostReplace {
		t.Boot, t.Stall, t.Join = DefaultBootTimeout, DefaultStallTimeout, DefaultJoinTimeout
	}
	return t
}

func (t *MetalTimeouts) set(key, value string) (err error) {
	field := map[string]*time.Duration{
		ParamBMCTimeout: &t.BMC, ParamShutdownTimeout: &t.Shutdown, ParamBootTimeout: &t.Boot, ParamStallTimeout: &t.Stall, ParamJoinTimeout: &t.Join,
	}[key]
	*field, err = time.ParseDuration(value)
	switch {
	case err == nil && *field <= 24*time.Hour && (*field >= time.Second || *field == 0 && key == ParamShutdownTimeout):
		return nil
	case key == ParamShutdownTimeout:
		return errors.New("must be 0s, or a time from 1s to 24h, such as 2m")
	}
	return errors.New("must be a time from 1s to 24h, such as 10m")
}

// runLimit is longer than all of the metal controller's own deadlines together.
func (t MetalTimeouts) runLimit() time.Duration {
	const grace = 10 * time.Minute
	if t.Boot == 0 {
		return t.Shutdown + 2*t.BMC + grace
	}
	return FetchLimit + t.Shutdown + BootAttempts*(3*t.BMC+t.Boot+WriteLimit) + 3*t.BMC + t.Join + grace
}
