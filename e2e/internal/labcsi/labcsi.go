// Package labcsi runs a small CSI plugin under the lab's Nomad. It needs Docker.
//
//	plugin := labcsi.Start(l, labcsi.Options{})
//	plugin.Register("data")
//	l.Clients[0].Place(labcsi.Claim(lab.Job{Name: "db"}, "data"))
//	plugin.SetFault(labcsi.NodeUnpublish, labcsi.Fault{Delay: 5 * time.Second})
//	// Read the outcome from plugin.Claims("data") and plugin.Log().
package labcsi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/labcsi/wire"
)

// The plugin's ID, and the names of its jobs.
const (
	PluginID      = wire.PluginID
	ControllerJob = "csi-controller"
	NodeJob       = "csi-node"
)

const (
	pluginPackage = "e2e/internal/labcsi/plugin"
	sharedDir     = "shared/csi"
)

// Options shape the plugin's jobs.
type Options struct {
	// Controller is the type of the controller's job: lab.Service, the default, or lab.System.
	Controller lab.JobType
	// ControllerOn is the node that the controller starts on; by default Nomad chooses.
	ControllerOn *lab.Node
	// Namespace is that of the volumes. The plugin's jobs are in the default one.
	Namespace string
	// Staging has Nomad stage a volume on a node before it publishes it there.
	Staging bool
}

// Plugin is the running controller and node plugins.
type Plugin struct {
	// Controllers and Nodes are their allocations, as they started.
	Controllers, Nodes []*nomad.Allocation

	lab       *lab.Lab
	namespace string
	staging   bool
}

// Start runs the controller, and a node plugin on each eligible node that has
// Docker. It returns once Nomad finds them all healthy.
func Start(l *lab.Lab, opts Options) *Plugin {
	l.Helper()
	l.NeedRoot("a CSI plugin", "dockerd")
	// Nomad asks Docker for two-way propagation. The lab's mounts stay cut off from the host's.
	l.Must(syscall.Mount("", "/", "", syscall.MS_SHARED|syscall.MS_REC, ""))
	l.WriteFile(filepath.Join(sharedDir, wire.LogFile), "")

	p := &Plugin{lab: l, namespace: cmp.Or(opts.Namespace, nomad.DefaultNamespace), staging: opts.Staging}
	if p.namespace != nomad.DefaultNamespace {
		_, err := l.Nomad.Namespaces().Register(&nomad.Namespace{Name: p.namespace}, nil)
		l.Must(err)
	}
	p.Nodes = l.Submit(p.job(NodeJob, lab.System, nomad.CSIPluginTypeNode))
	run := l.Submit
	if opts.ControllerOn != nil {
		run = opts.ControllerOn.Place
	}
	p.Controllers = run(p.job(ControllerJob, cmp.Or(opts.Controller, lab.Service), nomad.CSIPluginTypeController))

	l.Retry("the CSI plugins to be healthy", func() error {
		info, _, err := l.Nomad.CSIPlugins().Info(PluginID, nil)
		if err == nil && (info.ControllersHealthy < len(p.Controllers) || info.NodesHealthy < len(p.Nodes)) {
			err = fmt.Errorf("%d controllers and %d nodes are", info.ControllersHealthy, info.NodesHealthy)
		}
		return err
	})
	return p
}

func (p *Plugin) job(name string, jobType lab.JobType, mode nomad.CSIPluginType) lab.Job {
	program, dir := p.lab.Build(pluginPackage), p.lab.Path(sharedDir)
	return lab.Job{Name: name, Type: jobType, Driver: lab.DockerDriver, Edit: func(job *nomad.Job) {
		task := job.TaskGroups[0].Tasks[0]
		task.CSIPluginConfig = &nomad.TaskCSIPluginConfig{ID: PluginID, Type: mode, MountDir: "/csi"}
		// Any image will do, but the lab awaits labtask's events from its TaskImage.
		task.SetConfig("image", lab.PauseImage).
			SetConfig("entrypoint", []string{program}).
			SetConfig("args", []string{"-mode=" + string(mode), "-node=${node.unique.name}", "-dir=" + dir, fmt.Sprint("-staging=", p.staging)}).
			SetConfig("volumes", []string{program + ":" + program + ":ro", dir + ":" + dir}).
			SetConfig("network_mode", "none")
	}}
}

// Register registers volumes for Claim and ClaimShared.
func (p *Plugin) Register(ids ...string) {
	p.lab.Helper()
	for _, id := range ids {
		_, err := p.lab.Nomad.CSIVolumes().Register(&nomad.CSIVolume{
			ID: id, Name: id, ExternalID: id, Namespace: p.namespace, PluginID: PluginID,
			RequestedCapabilities: []*nomad.CSIVolumeCapability{
				{AccessMode: oneWriter, AttachmentMode: attachmentMode}, {AccessMode: manyWriters, AttachmentMode: attachmentMode},
			},
		}, &nomad.WriteOptions{Namespace: p.namespace})
		// Older versions of Nomad send no body with their success.
		if !errors.Is(err, io.EOF) {
			p.lab.Must(err)
		}
	}
}

// RegisterPerAlloc registers source[0], source[1] and so on, and returns those IDs.
func (p *Plugin) RegisterPerAlloc(source string, count int) (ids []string) {
	p.lab.Helper()
	for i := range count {
		ids = append(ids, fmt.Sprintf("%s[%d]", source, i))
	}
	p.Register(ids...)
	return ids
}

const (
	oneWriter      = nomad.CSIVolumeAccessModeSingleNodeWriter
	manyWriters    = nomad.CSIVolumeAccessModeMultiNodeMultiWriter
	attachmentMode = nomad.CSIVolumeAttachmentModeFilesystem
)

// Claim makes a job's first task, which must run in Docker, mount a volume at /volumes/ID.
func Claim(job lab.Job, id string) lab.Job { return claim(job, id, oneWriter, false) }

// ClaimShared is Claim for a volume that several allocations use at once.
func ClaimShared(job lab.Job, id string) lab.Job { return claim(job, id, manyWriters, false) }

// ClaimPerAlloc is Claim for the volumes of RegisterPerAlloc.
func ClaimPerAlloc(job lab.Job, source string) lab.Job { return claim(job, source, oneWriter, true) }

func claim(job lab.Job, source string, accessMode nomad.CSIVolumeAccessMode, perAlloc bool) lab.Job {
	edit := job.Edit
	job.Edit = func(spec *nomad.Job) {
		group := spec.TaskGroups[0]
		if group.Volumes == nil {
			group.Volumes = map[string]*nomad.VolumeRequest{}
		}
		group.Volumes[source] = &nomad.VolumeRequest{
			Name: source, Type: "csi", Source: source, PerAlloc: perAlloc,
			AccessMode: string(accessMode), AttachmentMode: string(attachmentMode),
		}
		task := group.Tasks[0]
		task.VolumeMounts = append(task.VolumeMounts, &nomad.VolumeMount{Volume: &source, Destination: new("/volumes/" + source)})
		if edit != nil {
			edit(spec)
		}
	}
	return job
}

// Claims gives the allocations that hold a volume, according to Nomad's servers.
func (p *Plugin) Claims(id string) []string {
	p.lab.Helper()
	volume, _, err := p.lab.Nomad.CSIVolumes().Info(id, &nomad.QueryOptions{Namespace: p.namespace})
	p.lab.Must(err)
	return slices.Concat(slices.Sorted(maps.Keys(volume.WriteAllocs)), slices.Sorted(maps.Keys(volume.ReadAllocs)))
}

// Targets gives the directories in which volumes are published for an allocation.
func (p *Plugin) Targets(allocID string) []string {
	p.lab.Helper()
	targets, err := filepath.Glob(p.lab.Path("*", "data", "client", "csi", "node", PluginID, "per-alloc", allocID, "*", "*"))
	p.lab.Must(err)
	return targets
}

// StagingDir gives the directory in which a volume is staged on a node.
func (p *Plugin) StagingDir(node *lab.Node, id string) string {
	p.lab.Helper()
	staging := filepath.Join(node.DataDir, "client", "csi", "node", PluginID, "staging")
	// Older versions of Nomad leave the namespace out.
	for _, volume := range []string{filepath.Join(staging, p.namespace, id), filepath.Join(staging, id)} {
		if modes, _ := os.ReadDir(volume); len(modes) == 1 {
			return filepath.Join(volume, modes[0].Name())
		}
	}
	p.lab.Fatalf("%s is not staged in %s", id, staging)
	return ""
}

// SetFault slows or fails a method on every node. The zero Fault mends it, for
// calls under way too. A claim outlasts a slow NodeUnpublish and a failed
// ControllerUnpublish, but Nomad 1.11 releases it after a failed NodeUnpublish.
func (p *Plugin) SetFault(method Method, fault Fault) {
	p.lab.Helper()
	text, err := json.Marshal(fault)
	p.lab.Must(err)
	draft := p.lab.WriteFile(filepath.Join(sharedDir, "draft"), string(text))
	p.lab.Must(os.Rename(draft, p.lab.Path(sharedDir, method.FaultFile())))
}
