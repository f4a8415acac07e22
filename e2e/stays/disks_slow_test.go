//go:build slow

package stays

import (
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestASystemJobsStickyDiskOutlastsARebootOnAFullClient(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, NoDocker: true, ServerHCL: shortReboot}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{ClientHCL: `client { gc_disk_usage_threshold = 0.00001 }`})
		guest.InstallDrainhold()
		writeData(l, guest, guest.Place(shape("logs", lab.System, 1, sticky(false)))...)
		guest.Reboot()
		l.Eventually("its second start", func() bool { return len(starts(l, "logs")) == 2 && len(running(l, "logs")) == 1 })
		if !hasData(l, guest, "logs") {
			l.Errorf("the reboot has lost its data")
		}
		lab.WantText(l, guest.Exec("drainhold", "drain", "-json").WantExit(0).Stdout, "disk_at_risk")
	})
}

func TestAStickyHostVolumeIsForeseenFromTheNodeList(t *testing.T) {
	lab.Run(t, lab.Options{NoDocker: true, ACL: true}, func(l *lab.Lab) {
		node := l.Clients[0]
		for _, client := range l.Clients {
			_, _, err := l.Nomad.HostVolumes().Create(&nomad.HostVolumeCreateRequest{Volume: &nomad.HostVolume{
				Name: "pg", PluginID: "mkdir", NodeID: client.ID,
				RequestedCapabilities: []*nomad.HostVolumeCapability{{AccessMode: nomad.HostVolumeAccessModeSingleNodeWriter, AttachmentMode: nomad.HostVolumeAttachmentModeFilesystem}},
			}}, nil)
			l.Must(err)
			l.Eventually("the volume", func() bool { return len(client.Info().HostVolumes) == 1 })
		}
		db := node.Place(shape("db", lab.Service, 1, func(job *nomad.Job) {
			job.TaskGroups[0].Volumes = map[string]*nomad.VolumeRequest{"pg": {Name: "pg", Type: "host", Source: "pg", Sticky: true}}
		}))[0]

		node.Setenv("NOMAD_TOKEN", tokenWith(l, "drainhold"))
		if preview := dryRun(l, node); !preview.Partial || preview.Stages[0].Allocs[0].Fate != drain.FateNowhere || !strings.Contains(preview.Stages[0].Allocs[0].Why, "sticky") {
			l.Errorf("want nowhere to go in a partial forecast, got %+v", preview.Stages[0].Allocs)
		}
		node.Drainhold("drain", "-force", "-fail-on-harm").WantExit(3)
		if next := l.Alloc(db.ID).NextAllocation; next != "" {
			l.Errorf("Nomad has found a place for it: %s", next)
		}
	})
}
