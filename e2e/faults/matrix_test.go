package faults

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// row is the cells that share a cluster.
type row struct {
	name    string
	servers int
	cells   []cell
}

// inEachStage puts the plugins' stage last, since CSI slows every later cell.
func inEachStage(faults ...fault) (cells []cell) {
	for _, stage := range []drain.Stage{drain.Workloads, drain.SystemJobs, drain.Verifying, drain.Plugins} {
		for _, f := range faults {
			cells = append(cells, cell{f, stage})
		}
	}
	return cells
}

func rows() []row {
	if !lab.All() {
		return []row{
			{"programs", 1, []cell{
				{agent.kill(), drain.Workloads}, {consulAgent.kill(), drain.SystemJobs}, {client.restart(), drain.Workloads},
				{dockerd.freeze(), drain.SystemJobs}, {server.kill(), drain.Verifying},
			}},
			{"replies and disks", 1, []cell{
				{emptyList("[]", true), drain.Workloads}, {forbidden, drain.Verifying}, {fullDisk, drain.Workloads},
				{readOnlyDisk, start}, {noBody, drain.Plugins},
			}},
			{"election", 3, []cell{{election, drain.Workloads}}},
		}
	}
	all := []row{
		{"election", 3, inEachStage(election)},
		{"disks", 1, append([]cell{{fullDisk, start}, {readOnlyDisk, start}}, inEachStage(fullDisk)...)},
		{"errors", 1, inEachStage(forbidden, tooMany, serverError, noBody)},
		{"empty lists", 1, inEachStage(emptyList("[]", false), emptyList("[]", true), emptyList("null", false), emptyList("null", true))},
	}
	for _, p := range []program{server, client, consulAgent, agent} {
		all = append(all, row{p.name, 1, inEachStage(p.faults()...)})
	}
	for _, f := range dockerd.faults() {
		all = append(all, row{f.name, 1, inEachStage(f)})
	}
	return all
}

// DRAINHOLD_LAB_FAULT="freeze consul in" keeps only the cells whose name has that text.
func TestNoFaultCausesAFalseClearAnOverrunAHurtBystanderOrALostEvent(t *testing.T) {
	for _, row := range rows() {
		row.cells = slices.DeleteFunc(row.cells, func(c cell) bool { return !strings.Contains(c.String(), os.Getenv("DRAINHOLD_LAB_FAULT")) })
		if len(row.cells) == 0 {
			continue
		}
		t.Run(row.name, func(t *testing.T) {
			options := lab.Options{
				Servers: row.servers, NeedDocker: true, Consul: true, Timeout: 30 * time.Minute,
				// Otherwise a server's absence would have it give the neighbour up for lost.
				ServerHCL: `server { heartbeat_grace = "10m" }`,
			}
			lab.Run(t, options, func(l *lab.Lab) {
				r := newRig(l, slices.ContainsFunc(row.cells, func(c cell) bool { return c.killsContainers }))
				for _, c := range row.cells {
					if c.prepare != nil {
						c.prepare(r)
					}
					r.run(c)
				}
			})
		})
	}
}
