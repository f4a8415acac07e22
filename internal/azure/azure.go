// Package azure reads the Scheduled Events of this VM, and acknowledges them.
package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/metadata"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// DefaultEndpoint is the instance metadata service.
	DefaultEndpoint = "http://169.254.169.254"
	eventsPath      = "/metadata/scheduledevents?api-version=2020-07-01"
	namePath        = "/metadata/instance/compute/name?api-version=2019-06-04&format=text"
	longestName     = 256
	// firstTimeout allows for the first request, which switches the service on.
	firstTimeout = 130 * time.Second
)

var (
	vmName = regexp.MustCompile(`^[^\s<>{}"]+$`)
	kinds  = map[string]life.NoticeKind{
		"Preempt": life.Preemption, "Terminate": life.ScaleIn, "Redeploy": life.Redeploy, "Reboot": life.HostReboot, "Freeze": life.Freeze,
	}
)

// Cloud implements port.Cloud.
type Cloud struct {
	service  metadata.Service
	name     atomic.Pointer[string]
	answered atomic.Bool
}

// New makes no request.
func New(endpoint string) *Cloud {
	return &Cloud{service: metadata.Service{Client: metadata.NewClient(), Base: cmp.Or(endpoint, DefaultEndpoint), Header: "Metadata", Value: "true"}}
}

// Runs reports whether the host is an Azure VM.
func Runs(dmi port.DMI) bool { return dmi("chassis_asset_tag") == "7783-7084-3265-9085-8269-3286-77" }

// Feeds implements port.Cloud.
func (c *Cloud) Feeds() []port.Feed {
	return []port.Feed{{Name: "scheduledevents", Every: time.Second, Read: c.read}}
}

type event struct {
	EventID, EventType, EventStatus, NotBefore string
	Resources                                  []string
}

func (c *Cloud) read(ctx context.Context) (notices []life.Notice, _ error) {
	name, err := c.ownName(ctx)
	if err != nil {
		return nil, err
	}
	timeout := firstTimeout
	if c.answered.Load() {
		timeout = metadata.Timeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := c.service.Get(ctx, eventsPath)
	if err != nil {
		return nil, err
	}
	c.answered.Store(true)
	var document struct{ Events []event }
	if json.Unmarshal([]byte(reply), &document) != nil || document.Events == nil {
		return nil, metadata.Nonsense(reply)
	}
	for _, e := range document.Events {
		// The whole availability set hears of each event.
		if !slices.ContainsFunc(e.Resources, func(vm string) bool { return strings.EqualFold(vm, name) }) {
			continue
		}
		notice, ok := e.notice()
		if !ok {
			return nil, metadata.Nonsense(fmt.Sprint(e))
		}
		notices = append(notices, notice)
	}
	return notices, nil
}

func (e event) notice() (life.Notice, bool) {
	at, err := time.Parse("Mon, 2 Jan 2006 15:04:05 GMT", e.NotBefore)
	scheduled, begun := e.EventStatus == "Scheduled" && err == nil, e.EventStatus == "Started"
	return life.Notice{
		ID: e.EventID, Kind: cmp.Or(kinds[e.EventType], life.OtherNotice), Detail: e.EventType, At: at, Begun: begun,
		// An acknowledgement releases the event for every VM that it names.
		Waits: scheduled && len(e.Resources) == 1,
	}, e.EventID != "" && e.EventType != "" && (scheduled || begun)
}

// ownName is the VM's, which need not be the host's.
func (c *Cloud) ownName(ctx context.Context) (string, error) {
	if name := c.name.Load(); name != nil {
		return *name, nil
	}
	ctx, cancel := context.WithTimeout(ctx, metadata.Timeout)
	defer cancel()
	name, err := c.service.Get(ctx, namePath)
	if err != nil {
		return "", err
	} else if !vmName.MatchString(name) || len(name) > longestName {
		return "", metadata.Nonsense(name)
	}
	c.name.Store(&name)
	return name, nil
}

// Hold implements port.Cloud. An event cannot be put off.
func (*Cloud) Hold(context.Context, life.Notice) error { return errors.ErrUnsupported }

// Release implements port.Cloud. It looks again first, since other VMs may have been added to the event.
func (c *Cloud) Release(ctx context.Context, notice life.Notice) error {
	listed, err := c.read(ctx)
	if err != nil {
		return err
	} else if !slices.ContainsFunc(listed, func(n life.Notice) bool { return n.ID == notice.ID && n.Waits }) {
		return errors.New("the event no longer waits for this VM alone")
	}
	document, err := json.Marshal(map[string][]map[string]string{"StartRequests": {{"EventId": notice.ID}}})
	if err != nil {
		return err
	}
	return c.service.Post(ctx, eventsPath, document)
}
