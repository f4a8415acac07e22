package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/distro"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/view"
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
that it could not begin and changed nothing. The host stays up for some seconds
after the command, so that the exit code reaches a caller over ssh. With -detach
or -dry-run, 0 means that nothing refuses the reboot so far.`,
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
			flags.BoolVar(&request.Detach, "detach", false, "Return once the agent has a slot or has to wait. It goes on; drainhold resume calls it off.")
			dryRun := flags.Bool("dry-run", false, "Change nothing, and show the plan, the steps, and what would delay or refuse the reboot.")
			asJSON := flags.Bool("json", false, "Print each event, or the dry run, as one line of JSON.")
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
				if *dryRun {
					return rehearseReboot(ctx, settings, request, *asJSON)
				}
				return reboot(ctx, settings, request, out.show)
			}
		},
	})
}

// agentUpgrade is how long the agent may be away once a step has run, which may be upgrading it.
const agentUpgrade = 5 * time.Minute

func reboot(ctx context.Context, settings *settingsFlags, request control.TurnRequest, show func(drain.Event)) error {
	client, err := control.Dial(settings.paths().Sockets())
	if errors.Is(err, control.ErrGone) {
		return errors.New("reboot needs the running agent, which returns the node to service afterwards; run `systemctl start drainhold`")
	} else if err != nil {
		return err
	}
	turn := &rebootTurn{client: client, sockets: settings.paths().Sockets()}
	defer func() { turn.client.Close() }()
	_, err = takeTurn(ctx, turn, request, func(event drain.Event) {
		if event.Code != turnGivenUp {
			show(event)
		}
	})
	exit, began := errors.AsType[exitError](err)
	_, gaveUp := errors.AsType[control.GaveUp](err)
	switch {
	case err == nil && request.Detach && !turn.rebooting:
		show(drain.Event{Time: time.Now().UTC(), Kind: drain.KindNotice, Code: "detached",
			Message: "the agent goes on with the reboot; `drainhold status` follows it, and `drainhold resume` calls it off"})
		return nil
	case !began:
		return err
	case turn.rebooting && !gaveUp:
		// The reboot itself has ended the agent or this command.
		return nil
	}
	return exitError{exit.code, fmt.Errorf("not rebooting: %w", exit.err)}
}

// rebootTurn follows a reboot through the restarts of the agent that its steps may cause.
type rebootTurn struct {
	client             *control.Client
	sockets            []string
	stepped, rebooting bool
	// shown is the sequence number of the last event.
	shown uint64
}

func (r *rebootTurn) TakeTurn(ctx context.Context, request control.TurnRequest, see func(*drain.Event)) (control.Ticket, error) {
	for {
		ticket, err := r.client.TakeTurn(ctx, request, func(event *drain.Event) {
			if event != nil && event.Seq <= r.shown {
				event = nil
			} else if event != nil {
				r.shown, r.stepped, r.rebooting = event.Seq, r.stepped || event.Code == "step_started", r.rebooting || event.Code == "reboot"
			}
			see(event)
		})
		if !errors.Is(err, control.ErrGone) || !r.stepped || r.rebooting || !r.redial(ctx, see) {
			return ticket, err
		}
		request.RejoinReboot = true
	}
}

// redial calls see meanwhile, since the agent's absence is not its silence.
func (r *rebootTurn) redial(ctx context.Context, see func(*drain.Event)) bool {
	ctx, cancel := context.WithTimeout(ctx, agentUpgrade)
	defer cancel()
	for bootclock.Sleep(ctx, rejoinRetry) == nil {
		if client, err := control.Dial(r.sockets); err == nil {
			r.client.Close()
			r.client = client
			return true
		}
		see(nil)
	}
	return false
}

func rehearseReboot(ctx context.Context, settings *settingsFlags, request control.TurnRequest, asJSON bool) error {
	preview, err := ask(ctx, settings, agent.Observer, func(ctx context.Context, a control.Agent) (api.RebootPreview, error) {
		return a.RehearseReboot(ctx, request)
	})
	if err != nil {
		return err
	} else if asJSON {
		err = text.WriteJSON(os.Stdout, preview)
	} else {
		fmt.Print(view.RebootPreview(preview))
	}
	if err == nil && preview.Refused {
		return exitError{code: exitNotClear}
	}
	return err
}
