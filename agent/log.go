package agent

import (
	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/text"
)

func logEvent(log hclog.Logger, event drain.Event) {
	level := hclog.Info
	if event.Kind == drain.KindWarning || event.Kind == drain.KindHarm || event.Kind == drain.KindStall ||
		(event.Verdict != nil && !event.Verdict.Clear) {
		level = hclog.Warn
	}
	if event.Verdict != nil {
		for _, item := range event.Verdict.Outstanding {
			log.Warn(text.Clean(about(item.Alloc) + string(item.State) + " (" + item.Source + "): " + item.What))
		}
	}
	log.Log(level, text.Clean(about(event.Alloc)+event.Message), "seq", event.Seq)
}

func about(alloc *drain.Ref) string {
	if alloc == nil {
		return ""
	}
	return alloc.String() + ": "
}
