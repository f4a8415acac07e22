package labcsi

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"

	"github.com/drainhold/drainhold/e2e/internal/labcsi/wire"
)

// The plugin's own types.
type (
	Method = wire.Method
	Fault  = wire.Fault
	Phase  = wire.Phase
	Entry  = wire.Entry
)

// The methods and phases.
const (
	PluginStart         = wire.Start
	PluginStop          = wire.Stop
	ControllerPublish   = wire.ControllerPublish
	NodeStage           = wire.NodeStage
	NodePublish         = wire.NodePublish
	NodeUnpublish       = wire.NodeUnpublish
	NodeUnstage         = wire.NodeUnstage
	ControllerUnpublish = wire.ControllerUnpublish

	Began  = wire.Began
	Done   = wire.Done
	Failed = wire.Failed
)

// Log is a list of entries, oldest first.
type Log []Entry

// Log reads what all the plugins have logged so far.
func (p *Plugin) Log() (log Log) {
	p.lab.Helper()
	text, err := os.ReadFile(p.lab.Path(sharedDir, wire.LogFile))
	p.lab.Must(err)
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var entry Entry
		p.lab.Must(json.Unmarshal(line, &entry))
		log = append(log, entry)
	}
	return log
}

// Of keeps the entries of one method in one phase.
func (l Log) Of(method Method, phase Phase) Log {
	return l.keep(func(e Entry) bool { return e.Method == method && e.Phase == phase })
}

// Volume keeps the entries about one volume.
func (l Log) Volume(id string) Log { return l.keep(func(e Entry) bool { return e.Volume == id }) }

// Node keeps the entries about the node of that name.
func (l Log) Node(name string) Log { return l.keep(func(e Entry) bool { return e.Node == name }) }

// Mode keeps the entries of the "controller" or of the "node" plugins.
func (l Log) Mode(mode string) Log { return l.keep(func(e Entry) bool { return e.Mode == mode }) }

func (l Log) keep(wanted func(Entry) bool) Log {
	return slices.DeleteFunc(slices.Clone(l), func(e Entry) bool { return !wanted(e) })
}
