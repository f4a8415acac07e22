package api

// The Nomad Variable with the intents of all surges. It is in the same place for
// every node, whatever its settings, so that any node can finish another's undo.
const (
	SurgeNamespace = "default"
	SurgePath      = "drainhold/surges"
)
