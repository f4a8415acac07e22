// Package stepunit runs the operator's steps as transient units. systemd is their parent, so they
// outlive the agent, and have neither its sandbox nor its environment.
package stepunit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"

	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/sdbus"
)

const (
	// stopGrace is the time between SIGTERM and SIGKILL.
	stopGrace = 10 * time.Second
	// exited is waitid's CLD_EXITED.
	exited = 1
)

// command is one line of ExecStart.
type command struct {
	Path          string
	Args          []string
	IgnoreFailure bool
}

// condition is one Condition line.
type condition struct {
	Type            string
	Trigger, Negate bool
	Parameter       string
}

// Start starts the unit, unless there is one of that name. In a host that is stopping,
// systemd refuses a unit with the usual dependencies, so it gets none.
func Start(ctx context.Context, unit string, step life.Step, stopping bool) error {
	return sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StartTransientUnitContext(ctx, unit, "fail", properties(unit, step, stopping), nil)
		if refusal, answered := errors.AsType[godbus.Error](err); err == nil || (answered && refusal.Name == "org.freedesktop.systemd1.UnitExists") {
			return nil
		}
		return fmt.Errorf("systemd did not start %s: %w", unit, err)
	})
}

func properties(unit string, step life.Step, stopping bool) []dbus.Property {
	// systemd expands variables in arguments, and reads two dollar signs as one.
	args := make([]string, len(step.Command))
	for i, arg := range step.Command {
		args[i] = strings.ReplaceAll(arg, "$", "$$")
	}
	var env []string
	for _, name := range slices.Sorted(maps.Keys(step.Env)) {
		env = append(env, name+"="+step.Env[name])
	}
	mark := "drainhold-steps/" + unit
	all := []dbus.Property{
		dbus.PropDescription("drainhold's step " + step.Name),
		// A oneshot would keep its start job open, and other units' jobs waiting behind it.
		dbus.PropType("simple"),
		// The result stays until the agent has put it on record.
		dbus.PropRemainAfterExit(true),
		property("ExecStart", []command{{Path: step.Command[0], Args: args}}),
		property("Environment", env),
		// systemd's DefaultEnvironment may have them.
		property("UnsetEnvironment", life.TokenVariables()),
		property("RuntimeMaxUSec", uint64(step.Timeout.Microseconds())),
		property("TimeoutStopUSec", uint64(stopGrace.Microseconds())),
		// A tool that restarts services after an upgrade must not run it again. A start
		// limit would not do, since systemd before 255 forgets the count at each reload.
		property("RuntimeDirectory", []string{mark}),
		property("RuntimeDirectoryPreserve", "yes"),
		property("Conditions", []condition{{Type: "ConditionPathExists", Negate: true, Parameter: "/run/" + mark}}),
		property("SyslogIdentifier", "drainhold-step-"+step.Name),
		property("IgnoreOnIsolate", true),
	}
	if stopping {
		return append(all, property("DefaultDependencies", false))
	}
	// A shutdown stops it only after the hold, and while there is a network.
	return append(all, dbus.PropBefore("drainhold-hold.service"), dbus.PropAfter("network.target"))
}

func property[T bool | uint64 | string | []string | []command | []condition](name string, value T) dbus.Property {
	return dbus.Property{Name: name, Value: godbus.MakeVariant(value)}
}

// Inspect reads how far the unit has come.
func Inspect(ctx context.Context, unit string) (state life.UnitState, err error) {
	err = sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		values, err := conn.GetAllPropertiesContext(ctx, unit)
		if err != nil {
			return fmt.Errorf("cannot inspect %s: %w", unit, err)
		}
		code, _ := values["ExecMainCode"].(int32)
		status, _ := values["ExecMainStatus"].(int32)
		began, _ := values["ExecMainStartTimestampMonotonic"].(uint64)
		ended, _ := values["ExecMainExitTimestampMonotonic"].(uint64)
		job, _ := values["Job"].([]any)
		switch active := values["ActiveState"]; {
		case active == "failed" && status == 0 && values["Result"] != "timeout":
			// No program ran, or it was told to stop, so its zero means nothing.
			state.Gone = true
		case active == "failed" || (active == "active" && values["SubState"] == "exited" && code != 0):
			state.TimedOut, state.Took = values["Result"] == "timeout", time.Duration(ended-min(began, ended))*time.Microsecond
			if state.Status = int(status); code != exited {
				state.Status, state.Signal = 0, int(status)
			}
		case active == "inactive" && (len(job) == 0 || job[0] == uint32(0)):
			state.Gone = true
		default:
			state.Running = true
		}
		return nil
	})
	return state, err
}

// Remove ends whatever is left of the unit, and has systemd forget it.
func Remove(ctx context.Context, unit string) error {
	return sdbus.With(ctx, func(ctx context.Context, conn *dbus.Conn) error {
		_, err := conn.StopUnitContext(ctx, unit, "fail", nil)
		// Only a unit that has failed is still there.
		_ = conn.ResetFailedUnitContext(ctx, unit)
		return err
	})
}
