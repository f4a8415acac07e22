// Package gcp reads Compute Engine's notices. Google's own client takes its address only from
// the environment, and its retries would hide a failing service.
package gcp

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/metadata"
	"github.com/drainhold/drainhold/internal/port"
)

const (
	// DefaultEndpoint is metadata.google.internal, by its address: DNS may be down in a shutdown.
	DefaultEndpoint = "http://169.254.169.254"
	// ShutdownLimit is how long an ordinary stop waits for the guest.
	ShutdownLimit = 90 * time.Second
	// preemptedShutdown is how long a preemption waits for it.
	preemptedShutdown = 30 * time.Second
)

// Cloud implements port.Cloud.
type Cloud struct {
	service metadata.Service
	// preemptionNotice comes before the shutdown, if the VM was created with one.
	preemptionNotice time.Duration
}

// New makes no request.
func New(endpoint string, preemptionNotice time.Duration) *Cloud {
	base := strings.TrimSuffix(cmp.Or(endpoint, DefaultEndpoint), "/") + "/computeMetadata/v1/instance"
	return &Cloud{metadata.Service{Client: metadata.NewClient(), Base: base, Header: "Metadata-Flavor", Value: "Google"}, preemptionNotice}
}

// Runs reports whether the host is a Compute Engine VM.
func Runs(dmi port.DMI) bool {
	return dmi("product_name") == "Google Compute Engine" || dmi("product_name") == "Google" || strings.HasPrefix(dmi("product_serial"), "GoogleCloud-")
}

// Hold implements port.Cloud. Compute Engine takes no word from its guest.
func (*Cloud) Hold(context.Context, life.Notice) error { return errors.ErrUnsupported }

// Release implements port.Cloud.
func (*Cloud) Release(context.Context, life.Notice) error { return errors.ErrUnsupported }
