package main

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"strings"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
)

// nodeID takes a prefix of two characters or more, as the nomad command does.
var nodeID = regexp.MustCompile(`^[0-9a-fA-F]{2}[0-9a-fA-F-]{0,34}$`)

// unhonoured says what a drain was asked for and would not do, if anything.
func (d *drainFlags) unhonoured(flags *flag.FlagSet, nodes []string) string {
	off := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { off[f.Name] = f.Value.String() == "false" })
	switch {
	case len(nodes) > 1:
		return fmt.Sprintf("unexpected argument %q: drain takes at most the ID of this host's node", nodes[1])
	case len(nodes) == 1 && !nodeID.MatchString(nodes[0]):
		return fmt.Sprintf("unexpected argument %q: drain acts on this host's node, and takes only its ID or the first two or more characters of that", nodes[0])
	case off["enable"] && !d.disable:
		return "-enable=false does not end a drain: use -disable"
	case off["self"] && len(nodes) == 0:
		return "-self=false cannot be honoured: drain acts on this host's node alone"
	case off["yes"]:
		return "-yes=false cannot be honoured, since drain never asks: use -dry-run to look first"
	case d.terms.Monitor && (d.terms.Message != "" || d.terms.Meta != nil):
		return "-monitor changes nothing of a drain: leave out -m and -meta"
	case off["wait-replacements"] && !d.disable:
		// A broken file is for the agent to report.
		if c, _ := config.Read(d.settings.paths().Config); c.Drain.WaitReplacements {
			return "-wait-replacements=false cannot be honoured while drain.wait_replacements is set: change that setting"
		}
	}
	return ""
}

// checkNode refuses the ID of any node but this host's.
func (d *drainFlags) checkNode(ctx context.Context, prefix string) error {
	status, err := ask(ctx, d.settings, agent.Observer, func(ctx context.Context, a control.Agent) (control.Status, error) {
		return a.Status(ctx, control.StatusRequest{Refresh: true, NomadAddress: d.settings.address()})
	})
	switch {
	case err != nil:
		return err
	case status.Node == nil:
		return api.Problemf("cannot tell whether %s is this host's node: %s", prefix, status.Summary).WithCure("see `drainhold status`")
	case !strings.HasPrefix(strings.ToLower(status.Node.ID), strings.ToLower(prefix)):
		return api.Problemf("%s is not this host's node, which is %s", prefix, status.Node.ID).WithCure("run drainhold on that node's host")
	}
	return nil
}
