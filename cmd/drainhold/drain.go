package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/control"
)

// timeoutGrace is how long after -timeout the agent's own verdict is waited for.
const timeoutGrace = 2 * time.Second

func init() {
	register(command{
		name:    "drain",
		summary: "Drain this node, follow it, and give the verdict",
		help: `Workloads leave first, then system jobs by rising priority, then CSI plugins.
The last line is the verdict. After Ctrl-C, run it again to carry on.
NODE, if given, must be this node's ID or the start of it.

Exit 0 means clear, 1 not clear, and 2 that it could not begin and changed
nothing. With -fail-on-harm, 3 means clear, but with harms.`,
		example:   "drainhold drain -deadline 10m -m \"kernel update\"",
		arguments: "[NODE]",
		define:    defineDrain,
	})
}

type drainFlags struct {
	settings                                *settingsFlags
	terms                                   drain.Request
	enable, disable, keepIneligible, detach bool
	dryRun, json, fleet                     bool
	requireRoom, failOnHarm                 bool
}

func defineDrain(flags *flag.FlagSet) func(context.Context, []string) error {
	d := &drainFlags{settings: defineSettings(flags)}
	durationFlag(flags, &d.terms.Deadline, "deadline", "Force the remaining work to stop after `DURATION`. Default: from -timeout, or 1h.")
	durationFlag(flags, &d.terms.Timeout, "timeout", "Give up, not clear, after `DURATION`. Default: the deadline plus the slowest stops.")
	flags.BoolVar(&d.terms.Force, "force", false, "Stop the workloads now, without their migrate pacing.")
	flags.BoolVar(&d.terms.NoDeadline, "no-deadline", false, "Never force anything to stop.")
	flags.BoolVar(&d.terms.IgnoreSystem, "ignore-system", false, "Leave system jobs running.")
	flags.BoolVar(&d.terms.WaitReplacements, "wait-replacements", false, "Hold until the services' replacements are healthy elsewhere.")
	flags.BoolVar(&d.terms.ResumeAfterBoot, "resume-after-boot", false, "Have the agent return the node to service after the next boot.")
	flags.BoolVar(&d.terms.Monitor, "monitor", false, "Follow and confirm the drain under way, and start none.")
	flags.StringVar(&d.terms.Message, "m", "", "Record `MESSAGE` with the drain.")
	metaFlag(flags, &d.terms.Meta)
	flags.BoolVar(&d.fleet, "fleet", false, "Wait for a fleet slot first, and keep it until the node is in service again.")
	flags.BoolVar(&d.requireRoom, "require-room", false, "Change nothing, and exit 2, if any work has nowhere to go.")
	flags.BoolVar(&d.failOnHarm, "fail-on-harm", false, "Exit 3 if the node is clear, but with harms.")
	flags.BoolVar(&d.detach, "detach", false, "Return once the drain has begun. Needs the running agent.")
	flags.BoolVar(&d.disable, "disable", false, "End the drain instead, as resume does.")
	flags.BoolVar(&d.keepIneligible, "keep-ineligible", false, "With -disable, leave the node ineligible.")
	flags.BoolVar(&d.enable, "enable", false, "Accepted as in nomad node drain. It is the default.")
	flags.Bool("self", true, "Accepted as in nomad node drain. The node is always this host's.")
	flags.Bool("yes", false, "Accepted as in nomad node drain. Nothing is ever asked.")
	flags.BoolVar(&d.dryRun, "dry-run", false, "Change nothing, and show where the work would go, the time and the harms to expect.")
	flags.BoolVar(&d.json, "json", false, "Print each event, or the dry run, as one line of JSON.")
	return func(ctx context.Context, nodes []string) error {
		if conflict := cmp.Or(d.unhonoured(flags, nodes), d.conflict()); conflict != "" {
			return command{name: "drain"}.badUsage(conflict)
		} else if len(nodes) == 1 {
			if err := d.checkNode(ctx, nodes[0]); err != nil {
				return err
			}
		}
		d.terms.Message = strings.ToValidUTF8(d.terms.Message, "\ufffd")
		if d.dryRun {
			return d.preview(ctx)
		}
		if d.disable && d.terms.Timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, d.terms.Timeout)
			defer cancel()
		}
		if d.disable {
			return resume(ctx, d.settings, control.ResumeRequest{KeepIneligible: d.keepIneligible, Message: d.terms.Message, Meta: d.terms.Meta}, d.json)
		}
		return d.run(ctx)
	}
}

func (d *drainFlags) conflict() string {
	q := d.terms
	setsTerms := q.Deadline != 0 || q.Force || q.NoDeadline || q.IgnoreSystem || q.ResumeAfterBoot || d.fleet || d.requireRoom
	switch {
	case q.Force && q.NoDeadline, q.Deadline != 0 && (q.Force || q.NoDeadline):
		return "-deadline, -force and -no-deadline exclude each other: give one of them"
	case d.dryRun && (d.disable || q.Monitor):
		return "-dry-run shows a new drain: leave out -disable and -monitor"
	case d.failOnHarm && (d.dryRun || d.detach || d.disable):
		return "-fail-on-harm judges the verdict: leave out -dry-run, -detach and -disable"
	case d.enable && d.disable:
		return "-enable and -disable exclude each other: give one of them"
	case d.disable && (setsTerms || q.WaitReplacements || q.Monitor):
		return "-disable ends a drain: leave out the flags that set one up"
	case d.keepIneligible && !d.disable:
		return "-keep-ineligible goes with -disable: a drained node stays ineligible anyway"
	case q.Monitor && (setsTerms || d.enable || d.detach):
		return "-monitor follows a drain on its own terms: leave out the flags that set one up"
	}
	return ""
}

func (d *drainFlags) run(parent context.Context) error {
	ctx := parent
	if d.terms.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(parent, d.terms.Timeout+timeoutGrace)
		defer cancel()
	}
	out := timeline{out: os.Stdout, json: d.json}
	f := &follower{show: out.show, connect: func(ctx context.Context) (connection, error) { return d.settings.connect(ctx, agent.Command) }}
	defer f.close()
	if err := d.begin(ctx, f); parent.Err() != nil && err != nil {
		return exitError{exitNotClear, errors.New("interrupted before the drain was confirmed to have begun; see `drainhold status`")}
	} else if err != nil {
		return err
	}
	if d.detach {
		out.show(drain.Event{Time: time.Now().UTC(), Drain: f.ticket.DrainID, Kind: drain.KindNotice, Code: "detached",
			Message: "the agent is draining the node; follow it with `drainhold drain -monitor`"})
		return nil
	}

	follow := f.followLive
	if d.json {
		follow = f.untilVerdict
	}
	verdict, err := follow(ctx)
	if err != nil {
		verdict = unfinished(f, parent.Err() != nil, err)
	}
	if verdict.Verdict.Outcome == drain.OutcomeRefused {
		return errors.New(verdict.Verdict.Reason)
	}
	out.show(verdict)
	if !verdict.Verdict.Clear {
		return exitError{code: exitNotClear}
	} else if d.failOnHarm && len(verdict.Verdict.Harms) > 0 {
		return exitError{code: exitHarmed}
	}
	return nil
}

func (d *drainFlags) begin(ctx context.Context, f *follower) error {
	callCtx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	for {
		var err error
		if f.conn, err = f.connect(callCtx); err != nil {
			return err
		}
		if d.detach {
			if status, err := f.conn.Status(callCtx, control.StatusRequest{}); err == nil && !status.Agent {
				return errors.New("-detach needs the running agent, and there is none; run `systemctl start drainhold`, or leave -detach out")
			}
		}
		request := control.DrainRequest{Terms: d.terms, NomadAddress: d.settings.address(), Detach: d.detach, RequireRoom: d.requireRoom}
		if d.fleet {
			f.ticket, err = takeTurn(ctx, f.conn, control.TurnRequest{DrainRequest: request}, func(event drain.Event) {
				// The drain's own events are shown from its start afterwards.
				if event.Drain == "" && event.Code != turnGivenUp {
					f.show(event)
				}
			})
			return err
		}
		f.ticket, err = f.conn.Drain(callCtx, request)
		switch {
		case errors.Is(err, control.ErrGone) && bootclock.Sleep(callCtx, rejoinRetry) == nil:
			f.close()
		case errors.Is(err, control.ErrUnconfirmed):
			return exitError{exitNotClear, fmt.Errorf("%w; see `drainhold status`", err)}
		case err != nil && callCtx.Err() != nil && !f.conn.own:
			return exitError{exitNotClear, errSilent}
		default:
			return err
		}
	}
}

// unfinished is the last line of a command that stops following before the verdict.
func unfinished(f *follower, interrupted bool, cause error) drain.Event {
	outcome, reason := drain.OutcomeInterrupted, cause.Error()
	if errors.Is(cause, context.DeadlineExceeded) {
		outcome, reason = drain.OutcomeTimedOut, "out of time"
	}
	if interrupted {
		reason = "interrupted"
	}
	event := drain.Unfinished(f.ticket.DrainID, f.past, outcome, reason)
	event.Time = time.Now().UTC()
	state := "the node's state is unknown"
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if f.conn.Agent != nil {
		if status, err := f.conn.Status(ctx, control.StatusRequest{}); err == nil && status.Node != nil {
			event.Verdict.Outstanding, state = status.Outstanding, nodeState(*status.Node)
			if status.Drain != nil {
				event.Elapsed = status.Drain.Elapsed
			}
			if !f.conn.own && status.Drain != nil {
				state += ", and the agent goes on with the drain"
			}
		}
	}
	event.Message = fmt.Sprintf("not clear: %s%s; %s; `drainhold drain` carries on, and `drainhold resume` ends the drain", reason, event.Verdict.Holdouts(), state)
	return event
}

func nodeState(node drain.Node) string {
	switch {
	case node.Draining:
		return "the node is ineligible and still draining"
	case node.Eligible:
		return "the node is still eligible"
	}
	return "the node is ineligible"
}
