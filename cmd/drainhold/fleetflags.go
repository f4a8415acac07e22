package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/remote"
)

// fleetFlags are those of every fleet command.
type fleetFlags struct {
	*settingsFlags
	namespace string
}

func defineFleet(flags *flag.FlagSet) *fleetFlags {
	f := &fleetFlags{settingsFlags: defineSettings(flags)}
	flags.Lookup("address").Usage = "The `URL` of any Nomad server or client. Overrides NOMAD_ADDR."
	flags.Lookup("token").Usage = "Nomad's ACL `TOKEN`. Overrides NOMAD_TOKEN."
	nameFlag(flags, &f.namespace, "namespace", "The `NAMESPACE` of the fleet's variables. Overrides fleet.namespace.")
	return f
}

var fleetName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

func nameFlag(flags *flag.FlagSet, target *string, name, usage string) {
	flags.Func(name, usage, func(value string) error {
		if *target = value; !fleetName.MatchString(value) {
			return errors.New("use up to 128 letters, digits, dashes and underscores")
		}
		return nil
	})
}

// open goes straight to Nomad.
func (f *fleetFlags) open(ctx context.Context) (*remote.Fleet, error) {
	c, err := config.Load(f.paths(), f.overrides)
	if errors.Is(err, fs.ErrPermission) && f.config == "" && os.Getenv("DRAINHOLD_CONFIG") == "" {
		// The service's settings need not be open to all.
		c, err = f.overrides.Apply(config.Default())
	}
	if err != nil {
		return nil, err
	} else if f.namespace != "" {
		c.Fleet.Namespace = f.namespace
	}
	return remote.Open(ctx, c)
}

// viaAgent has the running agent answer, with its token. It reports false if there is none
// that the user may ask, or the command means another Nomad or namespace than the agent's.
func viaAgent[T any](ctx context.Context, f *fleetFlags, call func(context.Context, control.Agent) (T, error)) (answer T, answered bool, err error) {
	if f.namespace != "" {
		return answer, false, nil
	}
	conn, err := dial(f.paths())
	if err != nil {
		return answer, false, nil
	}
	defer conn.close()
	callCtx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	switch answer, err = call(callCtx, conn); {
	case err == nil || ctx.Err() != nil:
	case callCtx.Err() != nil:
		err = errSilent
	case errors.Is(err, control.ErrGone), meansOtherNomad(err):
		return answer, false, nil
	}
	return answer, true, err
}

func meansOtherNomad(err error) bool {
	return err != nil && strings.Contains(err.Error(), control.OtherNomad)
}

// ifUnconfirmed gives exit 1 to a write that may have landed.
func ifUnconfirmed(err error) error {
	if errors.Is(err, control.ErrUnconfirmed) {
		return exitError{exitNotClear, fmt.Errorf("%w; see `drainhold fleet status`", err)}
	}
	return err
}
