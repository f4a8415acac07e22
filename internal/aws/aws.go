// Package aws reads EC2's notices, and tells Auto Scaling when an instance may go.
package aws

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/drainhold/drainhold/internal/metadata"
	"github.com/drainhold/drainhold/internal/port"
)

// DefaultEndpoint is the instance metadata service.
const DefaultEndpoint = "http://169.254.169.254"

// Config has the settings. Each may be empty.
type Config struct {
	Endpoint string
	// Hook is the lifecycle hook to complete, at AutoScalingEndpoint or else the region's own.
	Hook, AutoScalingEndpoint string
}

// Cloud implements port.Cloud.
type Cloud struct {
	config Config
	imds   *imds.Client
}

// New makes no request.
func New(c Config) *Cloud {
	return &Cloud{c, imds.New(imds.Options{
		Endpoint: strings.TrimSuffix(cmp.Or(c.Endpoint, DefaultEndpoint), "/"), HTTPClient: tokenGuard{metadata.NewClient()}, ClientEnableState: imds.ClientEnabled,
		// The next poll is the retry. One failure must not turn the tokens off for good.
		Retryer: sdk.NopRetryer{}, EnableFallback: sdk.FalseTernary,
	})}
}

// Runs reports whether the host is an EC2 instance.
func Runs(dmi port.DMI) bool {
	// An instance on Xen has no asset tag.
	return dmi("sys_vendor") == "Amazon EC2" || strings.HasPrefix(dmi("board_asset_tag"), "i-") || strings.HasSuffix(dmi("bios_version"), ".amazon")
}

// tokenGuard keeps a 404 for the token from passing for a key's, which would mean that there is no notice.
type tokenGuard struct{ metadata.Client }

func (g tokenGuard) Do(request *http.Request) (*http.Response, error) {
	response, err := g.Client.Do(request)
	if err == nil && request.Method == http.MethodPut && response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, metadata.Refusal(response)
	}
	return response, err
}

// get returns a key's text, or metadata.ErrNotFound.
func (c *Cloud) get(ctx context.Context, key string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, metadata.Timeout)
	defer cancel()
	var text string
	done := make(chan error, 1)
	// The library waits for another request's token under a lock, which no context ends.
	go func() {
		var err error
		text, err = c.fetch(ctx, key)
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (c *Cloud) fetch(ctx context.Context, key string) (string, error) {
	reply, err := c.imds.GetMetadata(ctx, &imds.GetMetadataInput{Path: key})
	// The library's own words change with each request, and bury the cause.
	if unsent, is := errors.AsType[*smithyhttp.RequestSendError](err); is {
		return "", unsent.Err
	} else if refused, is := errors.AsType[*smithyhttp.ResponseError](err); is && refused.HTTPStatusCode() == http.StatusNotFound {
		return "", metadata.ErrNotFound
	} else if is && refused.HTTPStatusCode() >= http.StatusMultipleChoices {
		return "", metadata.Refusal(refused.Response.Response)
	} else if err != nil {
		return "", cmp.Or(ctx.Err(), err)
	}
	defer func() { _ = reply.Content.Close() }()
	text, err := io.ReadAll(reply.Content)
	return strings.TrimSpace(string(text)), err
}
