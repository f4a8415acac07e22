package proofs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
)

// wantHeldByCSI checks that a drain waits for a volume, and keeps the plugin that could release it.
func wantHeldByCSI(l *lab.Lab, node *lab.Client, plugin *labcsi.Plugin, running *lab.Process) {
	l.Helper()
	waits := func() bool {
		return running.Running() && len(plugin.Log().Node(node.Name).Mode("node").Of(labcsi.PluginStop, labcsi.Done)) == 0
	}
	l.Eventually("the volume to be outstanding", func() bool {
		return !waits() || slices.ContainsFunc(readStatus(l, node).Outstanding, func(item drain.Outstanding) bool {
			return item.Source == "csi" && item.State == drain.Left
		})
	})
	l.Consistently(4*time.Second, "the drain and the node plugin go on", waits)
}

func TestStagingMountHoldsItsOwnNodeOnly(t *testing.T) {
	lab.Run(t, lab.Options{NeedDocker: true}, func(l *lab.Lab) {
		node, neighbour := l.Clients[0], l.Clients[1]
		plugin := labcsi.Start(l, labcsi.Options{ControllerOn: neighbour.Node, Staging: true})
		plugin.Register("data")
		db := node.Place(labcsi.ClaimShared(lab.Job{Name: "db"}, "data"))[0]
		neighbour.Place(labcsi.ClaimShared(lab.Job{Name: "reader"}, "data"))
		// The lab's plugin has no privileges, so the scenario mounts and unmounts for it.
		staged := plugin.StagingDir(node.Node, "data")
		l.Must(syscall.Mount("data", staged, "tmpfs", 0, ""))
		l.Must(syscall.Mount("data", plugin.StagingDir(neighbour.Node, "data"), "tmpfs", 0, ""))
		plugin.SetFault(labcsi.NodeUnstage, labcsi.Fault{Fail: true})

		running := startDrain(node, "2m", "-force")
		l.Eventually("Nomad to release the claim although the unstage failed", func() bool {
			return len(plugin.Log().Of(labcsi.NodeUnstage, labcsi.Failed)) > 0 && !slices.Contains(plugin.Claims("data"), db.ID)
		})
		wantHeldByCSI(l, node, plugin, running)
		l.Must(syscall.Unmount(staged, 0))
		plugin.SetFault(labcsi.NodeUnstage, labcsi.Fault{})

		awaitClear(l, running)
		node.WantVacated()
	})
}

const diskFiles = 2000

func dataDir(node *lab.Client, id string) string {
	return filepath.Join(allocDir(node, id), "alloc", "data")
}

// placeDisk runs a service with a sticky disk, and fills it.
func placeDisk(l *lab.Lab, node *lab.Client, migrate bool) *nomad.Allocation {
	l.Helper()
	alloc := node.Place(lab.Job{Name: "cache", Edit: func(job *nomad.Job) {
		job.TaskGroups[0].EphemeralDisk = &nomad.EphemeralDisk{SizeMB: new(100), Sticky: new(true), Migrate: &migrate}
	}})[0]
	for i := range diskFiles {
		l.Must(os.WriteFile(filepath.Join(dataDir(node, alloc.ID), fmt.Sprint(i)), make([]byte, 4096), 0o644))
	}
	return alloc
}

// filesArrived counts the files that the replacement starts with.
func filesArrived(l *lab.Lab, other *lab.Client) int {
	l.Helper()
	starts := func() lab.Events { return l.Events().Node(other.Name).Kind(lab.Started) }
	l.Eventually("the replacement to start", func() bool { return len(starts()) > 0 })
	files, err := os.ReadDir(dataDir(other, starts()[0].Alloc))
	l.Must(err)
	return len(files)
}

func wantDiskHarm(l *lab.Lab, story lab.Story, alloc *nomad.Allocation, arrived int) {
	l.Helper()
	inVerdict := slices.ContainsFunc(story.Verdict.Harms, func(harm drain.Harm) bool { return harm.Code == "disk_lost" && harm.Alloc.ID == alloc.ID })
	asEvent := len(story.Find(drain.KindHarm, "disk_lost")) > 0
	if lost := arrived < diskFiles; inVerdict != lost || asEvent != lost {
		l.Errorf("%d of %d files arrived, and the harms are %+v:\n%s", arrived, diskFiles, story.Verdict.Harms, story)
	}
}

func TestMigratingDiskIsAtRiskAndLostOnlyOnAClientThatCollectsAtOnce(t *testing.T) {
	t.Parallel()
	// The lab's disk is nearly empty, so even 1% might not be reached.
	const eager = `client { gc_disk_usage_threshold = 0.00001 }`
	type variant struct {
		name, clientHCL string
		// lateCopy keeps the other client from the disk until this one has deleted it.
		lateCopy bool
	}
	for _, v := range lab.Matrix([]variant{{"over the threshold", eager, false}, {"under the threshold", "", false}}, variant{"deleted before the copy", eager, true}) {
		t.Run(v.name, func(t *testing.T) {
			lab.Run(t, lab.Options{NoDocker: true, ClientHCL: v.clientHCL, ServerHCL: patientServers}, func(l *lab.Lab) {
				node, other, atRisk := l.Clients[0], l.Clients[1], v.clientHCL == eager
				cache := placeDisk(l, node, true)

				var preview drain.Preview
				l.Must(json.Unmarshal([]byte(node.Drainhold("drain", "-dry-run", "-json").WantExit(0).Stdout), &preview))
				warned := false
				for _, warning := range preview.Warnings {
					warned = warned || warning.Code == "disk_at_risk"
				}
				if warned != atRisk {
					l.Errorf("the disk is at risk: %t, but the dry run warns of %+v", atRisk, preview.Warnings)
				}

				if v.lateCopy {
					other.Freeze()
				}
				running := startDrain(node, "2m")
				if v.lateCopy {
					l.Eventually("the client to delete the disk", func() bool { return !exists(allocDir(node, cache.ID)) })
					other.Thaw()
				}
				story := awaitClear(l, running)

				wantDiskHarm(l, story, cache, filesArrived(l, other))
				warnings, stopped := story.Find(drain.KindWarning, "disk_at_risk"), story.Want(drain.KindConfirmed, "")
				if early := len(warnings) > 0 && warnings[0].Seq < stopped.Seq; early != atRisk {
					l.Errorf("the disk is at risk: %t, but the drain warns of it in time: %t", atRisk, early)
				}
			})
		})
	}
}

func TestStickyDiskThatStaysBehindIsAHarm(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true}, func(l *lab.Lab) {
		node, other := l.Clients[0], l.Clients[1]
		cache := placeDisk(l, node, false)

		story := awaitClear(l, startDrain(node, ample))

		arrived := filesArrived(l, other)
		if arrived > 0 {
			l.Fatalf("%d files of a disk that does not migrate arrived", arrived)
		}
		wantDiskHarm(l, story, cache, arrived)
	})
}
