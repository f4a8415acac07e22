package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"unicode/utf8"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/remote"
	"github.com/drainhold/drainhold/internal/text"
)

func init() {
	register(command{
		name:    "fleet pause",
		summary: "Stop a roll: no further node takes a slot",
		help: `A node that has its slot finishes its turn. Shutdowns, a cloud's notices and
drains without -fleet go on as ever.`,
		example: `drainhold fleet pause -m "the new kernel drops packets"`,
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings, pause := defineFleet(flags), api.Pause{Group: api.WholeFleet, By: whoAmI()}
			nameFlag(flags, &pause.Group, "group", "Pause only this `GROUP`, and not all.")
			flags.Func("m", "A `MESSAGE` for whoever finds the roll paused.", func(message string) error {
				if pause.Message = message; !utf8.ValidString(message) {
					return errors.New("it is not valid UTF-8")
				} else if len(message) > remote.LongestMessage {
					return fmt.Errorf("it has %d bytes; give at most %d", len(message), remote.LongestMessage)
				}
				return nil
			})
			return func(ctx context.Context, _ []string) error { return pauseRoll(ctx, settings, pause) }
		},
	})
	register(command{
		name:    "fleet continue",
		summary: "Resume a roll that an operator or a node has paused",
		example: "drainhold fleet continue",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings, group := defineFleet(flags), ""
			nameFlag(flags, &group, "group", "Lift only the pauses of this `GROUP`, and not all.")
			return func(ctx context.Context, _ []string) error { return continueRoll(ctx, settings, group) }
		},
	})
}

func whoAmI() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%.32s@%.64s", cmp.Or(os.Getenv("SUDO_USER"), os.Getenv("USER"), os.Getenv("LOGNAME"), "uid "+strconv.Itoa(os.Getuid())), host)
}

func pauseRoll(ctx context.Context, settings *fleetFlags, pause api.Pause) error {
	fleet, err := settings.open(ctx)
	if err != nil {
		return err
	}
	defer fleet.Close()
	done, err := fleet.Pause(ctx, pause)
	if err != nil {
		return ifUnconfirmed(err)
	}
	fmt.Println(text.Clean(done.String()))
	if done.Unused && done.Group == api.WholeFleet {
		fmt.Printf("no node has taken a slot in namespace %q yet; if the nodes set fleet.namespace, give it as -namespace\n", done.Namespace)
	} else if done.Unused {
		fmt.Printf("no node has taken a slot in group %s of namespace %q yet; check both names\n", done.Group, done.Namespace)
	}
	for _, slot := range done.UnderWay {
		fmt.Println(text.Clean(fmt.Sprintf("%s has a slot already, and goes on with its %s", slot.Name(), cmp.Or(slot.Purpose, "turn"))))
	}
	return nil
}

func continueRoll(ctx context.Context, settings *fleetFlags, group string) error {
	fleet, err := settings.open(ctx)
	if err != nil {
		return err
	}
	defer fleet.Close()
	lifted, standing, err := fleet.Continue(ctx, group)
	for _, pause := range lifted {
		fmt.Println(text.Clean("lifted the pause on " + pause.Roll() + ", " + pause.Reason()))
	}
	if len(lifted) == 0 && err == nil {
		fmt.Println("there was no pause to lift")
	}
	for _, pause := range standing {
		fmt.Println(text.Clean("still, " + pause.String()))
	}
	return ifUnconfirmed(err)
}
