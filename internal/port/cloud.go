package port

import (
	"context"
	"time"

	"github.com/drainhold/drainhold/internal/life"
)

// Cloud is the metadata service of the cloud that runs the host.
type Cloud interface {
	Feeds() []Feed
	// Hold tells the cloud to go on waiting, and Release to go ahead. Each is called
	// only for a notice that says that it can be.
	Hold(context.Context, life.Notice) error
	Release(context.Context, life.Notice) error
}

// Feed is one place where a cloud lists notices. Each is read at its own pace, so that one
// that is slow or broken hides nothing of the others.
type Feed struct {
	Name  string
	Every time.Duration
	// Read returns all that is listed, in a time that it bounds itself. With an error nothing is known.
	Read func(context.Context) ([]life.Notice, error)
}

// DMI reads one field of the host's firmware data, such as "product_name". It is empty if there is none.
type DMI func(field string) string

// CloudSettings are what an examination judges of the cloud.
type CloudSettings struct {
	// Provider is the setting, Watched the cloud that follows from it, and Found the one that the DMI data names.
	Provider, Watched, Found string
	// ShutdownLimit is zero if none is known.
	ShutdownLimit time.Duration
}
