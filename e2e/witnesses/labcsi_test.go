package witnesses

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi"
)

func TestNomadClaimsPublishesAndReleasesTheLabsVolumes(t *testing.T) {
	lab.Run(t, lab.Options{NeedDocker: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		plugin := labcsi.Start(l, labcsi.Options{ControllerOn: node.Node})
		plugin.Register("data")
		shards := plugin.RegisterPerAlloc("shard", 2)
		db := node.Place(
			labcsi.Claim(lab.Job{Name: "db"}, "data"),
			labcsi.ClaimPerAlloc(lab.Job{Name: "store", Count: 2}, "shard"))[0]
		stop := func(job string) {
			_, _, err := l.Nomad.Jobs().Deregister(job, false, nil)
			l.Must(err)
		}
		wantClaims := func(volume string, count int) {
			l.Helper()
			if claims := plugin.Claims(volume); len(claims) != count {
				l.Fatalf("%s is claimed by %q, want %d claims; the plugin logged %+v", volume, claims, count, plugin.Log().Volume(volume))
			}
		}
		for _, volume := range append(shards, "data") {
			wantClaims(volume, 1)
		}
		if seen, _ := filepath.Glob("/proc/*/root/volumes/data/volume-id"); len(seen) != 1 {
			l.Errorf("the volume's file shows as %q, want it in one task", seen)
		}

		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{Delay: time.Hour})
		stop("db")
		l.Eventually("the unpublish to begin", func() bool { return len(plugin.Log().Of(labcsi.NodeUnpublish, labcsi.Began)) > 0 })
		l.Consistently(time.Second, "a slow unpublish keeps the claim", func() bool { return slices.Contains(plugin.Claims("data"), db.ID) })
		plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{})
		l.Eventually("the release", func() bool { return len(plugin.Claims("data")) == 0 })

		var previous time.Time
		for _, method := range []labcsi.Method{labcsi.ControllerPublish, labcsi.NodePublish, labcsi.NodeUnpublish, labcsi.ControllerUnpublish} {
			done := plugin.Log().Volume("data").Node(node.Name).Of(method, labcsi.Done)
			if len(done) == 0 || done[0].Time.Before(previous) || done[0].Mode == "node" && done[0].Alloc != db.ID {
				l.Fatalf("%s is missing, out of order or for another allocation in %+v", method, plugin.Log())
			}
			previous = done[0].Time
		}

		// Only the controller's failure keeps a claim: Nomad retries the node's in the background.
		unpublishes := []labcsi.Method{labcsi.NodeUnpublish, labcsi.ControllerUnpublish}
		for _, method := range unpublishes {
			plugin.SetFault(method, labcsi.Fault{Fail: true})
		}
		stop("store")
		for _, shard := range shards {
			for _, method := range unpublishes {
				l.Eventually(string(method)+" to fail", func() bool { return len(plugin.Log().Volume(shard).Of(method, labcsi.Failed)) > 0 })
			}
			wantClaims(shard, 1)
		}
		for _, method := range unpublishes {
			plugin.SetFault(method, labcsi.Fault{})
		}
		for _, shard := range shards {
			// Nomad may answer "Unknown allocation" to a detach, so the claims decide.
			l.Retry("the release of "+shard, func() error {
				err := l.Nomad.CSIVolumes().Detach(shard, node.ID, nil)
				claims := plugin.Claims(shard)
				if len(claims) > 0 {
					return fmt.Errorf("it is claimed by %q after a detach that gave: %w", claims, err)
				}
				return nil
			})
		}
	})
}
