package agent

import (
	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/text"
	"github.com/drainhold/drainhold/internal/view"
)

func logEvent(log hclog.Logger, event drain.Event) {
	level := hclog.Info
	if event.Kind == drain.KindWarning || event.Kind == drain.KindHarm || event.Kind == drain.KindStall ||
		(event.Verdict != nil && !event.Verdict.Done()) {
		level = hclog.Warn
	}
	if event.Verdict != nil {
		for _, item := range event.Verdict.Outstanding {
			log.Warn(text.Clean(view.About(item.Alloc) + string(item.State) + " (" + item.Source + "): " + item.What))
		}
	}
	log.Log(level, text.Clean(view.About(event.Alloc)+event.Message), "seq", event.Seq)
}
