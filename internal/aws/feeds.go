package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/metadata"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	spotWarning = 2 * time.Minute
	eventTime   = "2 Jan 2006 15:04:05 GMT"
)

// Feeds implements port.Cloud.
func (c *Cloud) Feeds() []port.Feed {
	return []port.Feed{
		c.feed("spot/instance-action", 2*time.Second, spot),
		c.feed("autoscaling/target-lifecycle-state", 5*time.Second, c.targetState),
		c.feed("events/maintenance/scheduled", 10*time.Second, scheduled),
		c.feed("events/recommendations/rebalance", 10*time.Second, rebalance),
	}
}

func (c *Cloud) feed(key string, every time.Duration, parse func(string) ([]life.Notice, bool)) port.Feed {
	return port.Feed{Name: key, Every: every, Read: func(ctx context.Context) ([]life.Notice, error) {
		reply, err := c.get(ctx, key)
		if errors.Is(err, metadata.ErrNotFound) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		notices, ok := parse(reply)
		if !ok {
			return nil, metadata.Nonsense(reply)
		}
		return notices, nil
	}}
}

func spot(reply string) ([]life.Notice, bool) {
	var s struct {
		Action string
		Time   time.Time
	}
	ok := json.Unmarshal([]byte(reply), &s) == nil && !s.Time.IsZero() && slices.Contains([]string{"terminate", "stop", "hibernate"}, s.Action)
	return []life.Notice{{ID: s.Action, Kind: life.Preemption, Detail: "spot " + s.Action, At: s.Time, Within: spotWarning}}, ok
}

func rebalance(reply string) ([]life.Notice, bool) {
	var r struct{ NoticeTime time.Time }
	ok := json.Unmarshal([]byte(reply), &r) == nil && !r.NoticeTime.IsZero()
	return []life.Notice{{ID: "rebalance", Kind: life.Rebalance, Detail: "rebalance recommendation"}}, ok
}

var targetStates = map[string]life.NoticeKind{
	"Terminated": life.ScaleIn, "Warmed:Terminated": life.ScaleIn, "Standby": life.Standby, "Detached": life.Detach,
	"Warmed:Stopped": life.WarmPool, "Warmed:Hibernated": life.WarmPool, "Warmed:Running": life.WarmPool,
}

func (c *Cloud) targetState(state string) ([]life.Notice, bool) {
	kind, known := targetStates[state]
	if !known {
		return nil, state == "InService"
	}
	hooked := c.config.Hook != "" && (kind == life.ScaleIn || kind == life.WarmPool)
	return []life.Notice{{ID: state, Kind: kind, Detail: "Auto Scaling's target state is " + state, Waits: hooked, Heartbeats: hooked}}, true
}

var eventCodes = map[string]life.NoticeKind{
	"instance-stop": life.Retirement, "instance-retirement": life.Retirement,
	"instance-reboot": life.HostReboot, "system-reboot": life.HostReboot, "system-maintenance": life.Freeze,
}

func scheduled(reply string) (notices []life.Notice, ok bool) {
	var events []struct{ Code, State, EventID, Description, NotBefore, NotAfter string }
	if json.Unmarshal([]byte(reply), &events) != nil || events == nil {
		return nil, false
	}
	for _, e := range events {
		// An event that has ended may say so only in its description.
		if e.State == "completed" || e.State == "canceled" || strings.HasPrefix(e.Description, "[Completed]") || strings.HasPrefix(e.Description, "[Canceled]") {
			continue
		}
		at, err := time.Parse(eventTime, e.NotBefore)
		if err != nil || e.Code == "" || e.State != "active" {
			return nil, false
		}
		until, _ := time.Parse(eventTime, e.NotAfter)
		notices = append(notices, life.Notice{ID: cmp.Or(e.EventID, e.Code), Kind: cmp.Or(eventCodes[e.Code], life.OtherNotice), Detail: e.Code, At: at, Until: until})
	}
	return notices, true
}
