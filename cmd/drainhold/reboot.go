package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/distro"
)

func init() {
	register(command{
		name:    "reboot",
		summary: "Wait for a fleet slot, drain this node, and reboot it if clear",
		help: `The nodes that run it at once take turns. The host reboots only if the node is
clear and its replacements are healthy. Otherwise it stays up, and the node
returns to service. Nothing is stopped if some work has nowhere to go, or if the
host is a server whose peers cannot do without it. It needs the running agent,
and Nomad 1.4 or later.

Exit 0 means that the host is rebooting or need not, 1 that it stays up, and 2
that it could not begin and changed nothing.`,
		example: "drainhold reboot -if-required",
		define: func(flags *flag.FlagSet) func(context.Context, []string) error {
			settings := defineSettings(flags)
			request := control.TurnRequest{Reboot: true}
			ifRequired := flags.Bool("if-required", false, "Do nothing unless the distribution says that a reboot is needed.")
			flags.BoolVar(&request.WaitWindow, "wait-window", false, "Wait for the maintenance window instead of giving up outside it.")
			flags.BoolVar(&request.AllowDowntime, "allow-downtime", false, "Let work with nowhere to go stay through the reboot, and let a lone server reboot.")
			durationFlag(flags, &request.SlotWait, "slot-wait", "Give up if no slot comes free within `DURATION`. Default: fleet.slot_wait.")
			durationFlag(flags, &request.Terms.Timeout, "timeout", "Give up if the drain takes longer than `DURATION`. Default: 1h, or from -deadline.")
			durationFlag(flags, &request.Terms.Deadline, "deadline", "Force the remaining work to stop after `DURATION`. Default: never.")
			flags.StringVar(&request.Terms.Message, "m", "drainhold reboot", "Record `MESSAGE` with the drain.")
			asJSON := flags.Bool("json", false, "Print each event as one line of JSON.")
			return func(ctx context.Context, _ []string) error {
				out := timeline{out: os.Stdout, json: *asJSON}
				if *ifRequired {
					if required, err := distro.RebootRequired(ctx); err != nil {
						return err
					} else if !required {
						out.show(drain.Event{Time: time.Now().UTC(), Kind: drain.KindNotice, Code: "not_required", Message: "no reboot is required"})
						return nil
					}
				}
				request.NomadAddress, request.Terms.Message = settings.address(), strings.ToValidUTF8(request.Terms.Message, "\ufffd")
				return reboot(ctx, settings, request, out.show)
			}
		},
	})
}

func reboot(ctx context.Context, settings *settingsFlags, request control.TurnRequest, show func(drain.Event)) error {
	client, err := control.Dial(settings.paths().Sockets())
	if errors.Is(err, control.ErrGone) {
		return errors.New("reboot needs the running agent, which returns the node to service afterwards; run `systemctl start drainhold`")
	} else if err != nil {
		return err
	}
	defer client.Close()
	rebooting := false
	_, err = takeTurn(ctx, client, request, func(event drain.Event) {
		rebooting = rebooting || event.Code == "reboot"
		if event.Code != turnGivenUp {
			show(event)
		}
	})
	exit, began := errors.AsType[exitError](err)
	_, gaveUp := errors.AsType[control.GaveUp](err)
	switch {
	case !began:
		return err
	case rebooting && !gaveUp:
		// The reboot itself has ended the agent or this command.
		return nil
	}
	return exitError{exit.code, fmt.Errorf("not rebooting: %w", exit.err)}
}
