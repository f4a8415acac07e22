// Package wire holds the files through which a scenario and the lab's CSI plugin talk.
package wire

import "time"

// PluginID is the plugin's ID in Nomad.
const PluginID = "labcsi"

// LogFile has one Entry a line, as JSON.
const LogFile = "log"

// Method is a CSI call, or one of the two events of a plugin's own life.
type Method string

// What the log shows.
const (
	Start               Method = "Start"
	Stop                Method = "Stop"
	ControllerPublish   Method = "ControllerPublishVolume"
	NodeStage           Method = "NodeStageVolume"
	NodePublish         Method = "NodePublishVolume"
	NodeUnpublish       Method = "NodeUnpublishVolume"
	NodeUnstage         Method = "NodeUnstageVolume"
	ControllerUnpublish Method = "ControllerUnpublishVolume"
)

// FaultFile has the method's Fault, as JSON, if there is one.
func (m Method) FaultFile() string { return "fault-" + string(m) }

// Fault is what goes wrong with a call. A change reaches calls that are under way.
type Fault struct {
	// Delay comes before the work, or before the failure.
	Delay time.Duration
	Fail  bool
	// Spare is a volume to which the fault does not apply.
	Spare string
}

// Phase is how far a call has come. One whose plugin was stopped stays at Began.
type Phase string

// The phases. Start and Stop are logged as Done alone.
const (
	Began  Phase = "began"
	Done   Phase = "done"
	Failed Phase = "failed"
)

// Entry is one line of the log.
type Entry struct {
	Time   time.Time
	Method Method
	Phase  Phase
	// Mode is "controller" or "node".
	Mode string
	// Node names the node that a call is about, or on which a plugin starts or stops.
	Node   string
	Volume string `json:",omitempty"`
	// Alloc is set for the node plugin's publish and unpublish.
	Alloc string `json:",omitempty"`
	Error string `json:",omitempty"`
}
