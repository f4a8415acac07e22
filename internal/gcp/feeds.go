package gcp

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
	migrationWarning   = time.Minute
	terminationWarning = time.Hour
	preemptedEvery     = time.Second
)

// Feeds implements port.Cloud.
func (c *Cloud) Feeds() []port.Feed {
	return []port.Feed{
		feed("preempted", preemptedEvery, c.preempted),
		feed("maintenance-event", 5*time.Second, c.maintenance),
		feed("shutdown-details", 5*time.Second, c.gracefulShutdown),
		feed("upcoming-maintenance", 10*time.Second, c.upcoming),
	}
}

func feed(name string, every time.Duration, read func(context.Context) ([]life.Notice, error)) port.Feed {
	return port.Feed{Name: name, Every: every, Read: func(ctx context.Context) ([]life.Notice, error) {
		ctx, cancel := context.WithTimeout(ctx, metadata.Timeout)
		defer cancel()
		return read(ctx)
	}}
}

func (c *Cloud) preempted(ctx context.Context) ([]life.Notice, error) {
	switch reply, err := c.service.Get(ctx, "/preempted"); {
	case err != nil || reply == "FALSE":
		return nil, err
	case reply != "TRUE":
		return nil, metadata.Nonsense(reply)
	}
	// It may have begun just after the last poll.
	return []life.Notice{{ID: "preempted", Kind: life.Preemption, Detail: "preempted", Within: c.preemptionNotice + preemptedShutdown - preemptedEvery}}, nil
}

func (c *Cloud) maintenance(ctx context.Context) ([]life.Notice, error) {
	switch reply, err := c.service.Get(ctx, "/maintenance-event"); {
	case err != nil || reply == "NONE":
		return nil, err
	case reply == "MIGRATE_ON_HOST_MAINTENANCE":
		return []life.Notice{{ID: reply, Kind: life.Migration, Detail: reply, Within: migrationWarning}}, nil
	case reply == "TERMINATE_ON_HOST_MAINTENANCE":
		return []life.Notice{{ID: reply, Kind: life.Maintenance, Detail: reply, Within: terminationWarning}}, nil
	default:
		return nil, metadata.Nonsense(reply)
	}
}

// optional reads a key that only some VMs have into a document. It reports false if the key is absent or says NONE.
func optional[Document stopDetails | window](ctx context.Context, c *Cloud, path string) (document Document, reply string, ok bool, err error) {
	reply, err = c.service.Get(ctx, path)
	switch {
	case errors.Is(err, metadata.ErrNotFound):
		return document, reply, false, nil
	case err != nil || slices.Contains([]string{"NONE", `"NONE"`, "{}"}, reply):
		return document, reply, false, err
	case !strings.HasPrefix(reply, "{") || json.Unmarshal([]byte(reply), &document) != nil:
		return document, reply, false, metadata.Nonsense(reply)
	}
	return document, reply, true, nil
}

type stopDetails struct {
	StopState, TargetState, RequestTimestamp string
	MaxDuration                              json.RawMessage
}

func (c *Cloud) gracefulShutdown(ctx context.Context) ([]life.Notice, error) {
	details, reply, ok, err := optional[stopDetails](ctx, c, "/shutdown-details/?recursive=true")
	if !ok || slices.Contains([]string{"", "NONE", "UNSPECIFIED"}, details.StopState) {
		return nil, err
	}
	notice := life.Notice{ID: "stop", Kind: life.Stop, Detail: strings.TrimSpace("graceful shutdown " + details.TargetState), Begun: details.StopState == "STOPPING"}
	if notice.Begun {
		return []life.Notice{notice}, nil
	}
	requested, badTime := time.Parse(time.RFC3339, details.RequestTimestamp)
	period, badPeriod := time.ParseDuration(strings.TrimSuffix(strings.Trim(string(details.MaxDuration), `"`), "s") + "s")
	if details.StopState != "PENDING_STOP" || badTime != nil || badPeriod != nil || period <= 0 {
		return nil, metadata.Nonsense(reply)
	}
	notice.At, notice.Within = requested.Add(period), period
	return []life.Notice{notice}, nil
}

// window has both spellings that Google's pages show.
type window struct {
	Start      time.Time `json:"window_start_time"`
	End        time.Time `json:"window_end_time"`
	CamelStart time.Time `json:"windowStartTime"`
	CamelEnd   time.Time `json:"windowEndTime"`
}

func (c *Cloud) upcoming(ctx context.Context) ([]life.Notice, error) {
	w, reply, ok, err := optional[window](ctx, c, "/upcoming-maintenance?alt=json")
	if !ok {
		return nil, err
	}
	notice := life.Notice{ID: "upcoming", Detail: "upcoming maintenance", At: cmp.Or(w.Start, w.CamelStart), Until: cmp.Or(w.End, w.CamelEnd)}
	if notice.At.IsZero() {
		return nil, metadata.Nonsense(reply)
	}
	// Only the VM's policy says whether it runs on.
	policy, err := c.service.Get(ctx, "/scheduling/on-host-maintenance")
	if notice.Kind = map[string]life.NoticeKind{"MIGRATE": life.Migration, "TERMINATE": life.Maintenance}[policy]; notice.Kind == "" {
		return nil, cmp.Or(err, metadata.Nonsense(policy))
	}
	return []life.Notice{notice}, nil
}
