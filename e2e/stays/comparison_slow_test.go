//go:build slow

package stays

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
)

// A mode is what the guest has when it reboots.
const (
	plain    = "plain Nomad"
	released = "the base policy"
	planning = "with plan-job"
)

// settleTime is how long after the node's return work may take to run again.
const settleTime = 20 * time.Second

// TestARebootLosesNothingThatPlainNomadKeeps prints the table of docs/guarantees.md.
func TestARebootLosesNothingThatPlainNomadKeeps(t *testing.T) {
	t.Parallel()
	for name, clients := range map[string]int{"one host": lab.None, "two hosts": 1} {
		t.Run(name, func(t *testing.T) {
			onBothVersions(t, lab.Options{Clients: clients, NoDocker: true, ACL: true, ServerHCL: shortReboot, Timeout: 20 * time.Minute}, compare)
		})
	}
}

func compare(l *lab.Lab) {
	guest := l.AddGuest(lab.GuestOptions{ClientHCL: hostVolume, Files: map[string]string{configFile: `shutdown { timeout = "60s" }`}})
	labcsi.Start(l, labcsi.Options{Controller: lab.System}).Register("volume-0", "volume-1", "volume-2")
	if len(l.Clients) > 0 {
		l.Clients[0].Place(shape("ballast", lab.Service, 1, memory(overHalf)))
	}
	results := map[string]map[string]string{}
	for round, mode := range []string{plain, released, planning} {
		if mode != plain {
			guest.WriteFile("/etc/drainhold/drainhold.env", "NOMAD_TOKEN="+map[string]string{released: tokenWith(l, "drainhold"), planning: planningToken(l)}[mode]+"\n")
			guest.InstallDrainhold()
			guest.Sh("systemctl restart drainhold")
			guest.WaitArmed()
		}
		results[mode] = rebootWithAllShapes(l, guest, round)
	}

	var table strings.Builder
	for _, name := range slices.Sorted(maps.Keys(results[plain])) {
		fmt.Fprintf(&table, "\n| %s | %s | %s | %s |", name, results[plain][name], results[planning][name], results[released][name])
		for _, mode := range []string{planning, released} {
			// Only the scheduler knows that another node's memory is taken.
			unforeseeable := mode == released && name == "disk-no-room" && len(l.Clients) > 0
			if lost := strings.Contains(results[mode][name], "lost"); lost && !strings.Contains(results[plain][name], "lost") && !unforeseeable {
				l.Errorf("%s, %s: %s", name, mode, results[mode][name])
			}
		}
	}
	l.Logf("| shape | %s | %s | %s |%s", plain, planning, released, &table)
}

func rebootWithAllShapes(l *lab.Lab, guest *lab.Guest, round int) map[string]string {
	named := func(name string) string { return fmt.Sprint(name, "-", round) }
	allocs := guest.Place(
		shape(named("stateless"), lab.Service, 1), shape(named("host-volume"), lab.Service, 1, onHostVolume),
		shape(named("disk-sticky"), lab.Service, 1, sticky(false)), shape(named("disk-migrating"), lab.Service, 1, sticky(true)),
		shape(named("disk-no-room"), lab.Service, 1, sticky(true), memory(overHalf)),
		labcsi.Claim(inDocker(shape(named("csi"), lab.Service, 1))[0], named("volume")),
		shape(named("batch"), lab.Batch, 1, neverRetried), shape(named("batch-pinned"), lab.Batch, 1, neverRetried, pinnedTo(guest.Node)),
		shape(named("sysbatch"), lab.SysBatch, 1, neverRetried),
	)
	allocs = append(allocs, launch(l, shape(named("periodic"), lab.Batch, 1, neverRetried, pinnedTo(guest.Node)), true))
	writeData(l, guest, allocs...)

	guest.Reboot()
	l.Eventually("the node's return", guest.Eligible)
	again := func(job string) bool { return len(starts(l, job)) > 1 && len(running(l, job)) == 1 }
	for end := time.Now().Add(settleTime); time.Now().Before(end) && slices.ContainsFunc(allocs, func(a *nomad.Allocation) bool { return !again(family(a.JobID)) }); {
		time.Sleep(time.Second)
	}

	results := map[string]string{}
	for _, alloc := range allocs {
		job, result := family(alloc.JobID), "work lost"
		switch now := running(l, job); {
		case !again(job):
		case now[0].ID == alloc.ID:
			result = "in place"
		case now[0].NodeID == guest.ID:
			result = "anew here"
		default:
			result = "moved"
		}
		if strings.HasPrefix(job, "disk") && !hasData(l, guest, job) {
			result += ", data lost"
		}
		results[strings.TrimSuffix(job, named(""))] = result
		_, _, err := l.Nomad.Jobs().Deregister(alloc.JobID, true, nil)
		l.Must(err)
	}
	l.Eventually("only the plugin to be left", func() bool { return len(guest.LiveAllocs()) == 2 })
	return results
}
