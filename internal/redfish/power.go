package redfish

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	schema "github.com/stmcginnis/gofish/redfish"
)

// PowerState is On, Off, or the BMC's word for something between them, such as PoweringOn.
type PowerState string

// The two settled states.
const (
	On  = PowerState(schema.OnPowerState)
	Off = PowerState(schema.OffPowerState)
)

// crayOff is not in the standard. It stands where GracefulShutdown would.
const crayOff schema.ResetType = "Off"

// Power reads the power state.
func (s *System) Power(ctx context.Context) (PowerState, error) {
	c, err := s.read(ctx)
	if err != nil {
		return "", err
	}
	if c.power() == "" {
		return "", fmt.Errorf("%w: it reports no power state", ErrBusy)
	}
	return c.power(), nil
}

func (c computerSystem) power() PowerState {
	for _, state := range []PowerState{On, Off} {
		if strings.EqualFold(string(c.PowerState), string(state)) {
			return state
		}
	}
	return PowerState(clip(string(c.PowerState)))
}

// PowerOn gives one order to start the host. Like ForceOff and Shutdown it neither repeats the order nor waits for
// its effect, which Power shows.
func (s *System) PowerOn(ctx context.Context) error {
	return s.reset(ctx, schema.OnResetType, schema.ForceOnResetType)
}

// ForceOff gives one order to cut the power.
func (s *System) ForceOff(ctx context.Context) error {
	return s.reset(ctx, schema.ForceOffResetType)
}

// Shutdown gives one order to have the OS shut down, or returns ErrUnsupported.
func (s *System) Shutdown(ctx context.Context) error {
	return s.reset(ctx, schema.GracefulShutdownResetType, crayOff, schema.PushPowerButtonResetType)
}

// reset sends the first of the choices that the BMC offers, or the very first if it does not say.
func (s *System) reset(ctx context.Context, choices ...schema.ResetType) error {
	c, err := s.read(ctx)
	if err != nil {
		return err
	}
	if c.Actions.Reset.Target == "" {
		return unsupported("the system %s cannot be reset", c.ID)
	}
	offered, err := s.resetTypes(ctx, c)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(choices, func(choice schema.ResetType) bool { return allows(offered, string(choice)) })
	if i < 0 {
		return unsupported("the reset type %s is not among: %s", choices[0], list(offered))
	}
	if choices[i] == schema.PushPowerButtonResetType && c.power() != On {
		return nil // The button would start it.
	}
	_, err = s.session.post(ctx, c.Actions.Reset.Target, struct{ ResetType schema.ResetType }{choices[i]})
	if no, ok := errors.AsType[*answerError](err); ok && no.kind == nil {
		switch {
		case no.status == http.StatusConflict:
			no.kind = ErrBusy // Mostly "already on" or "already off", which the next reading settles.
		case no.status == http.StatusInternalServerError:
			no.kind = ErrNoAnswer
		case no.names(quirks[resetTypesDiffer].words...):
			no.kind = ErrUnsupported
		}
	}
	return err
}

var gracefulType = regexp.MustCompile(`Graceful(Shutdown|Restart)`)

func (s *System) resetTypes(ctx context.Context, c computerSystem) ([]string, error) {
	listed := c.Actions.Reset.ResetTypes
	if len(listed) == 0 {
		parameters, err := s.session.parameters(ctx, c.Actions.Reset)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(parameters, func(p parameter) bool { return p.Name == "ResetType" }); i >= 0 {
			listed = parameters[i].AllowableValues
		}
	}
	// The spaces part names that were run together.
	return strings.Fields(gracefulType.ReplaceAllString(strings.Join(listed, " "), " $0 ")), nil
}

// allows reports whether a list of allowed values has value. A BMC that gives no list is asked all the same.
func allows(allowed []string, value string) bool {
	return len(allowed) == 0 || slices.Contains(allowed, value)
}
