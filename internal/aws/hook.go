package aws

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/capped"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/metadata"
)

// The SDK signs these three calls, but does not make them: its Auto Scaling client would add
// more than a MiB to every agent's memory.

var plainName = regexp.MustCompile(`^[a-z0-9-]+$`)

// Hold implements port.Cloud with a heartbeat for the lifecycle hook.
func (c *Cloud) Hold(ctx context.Context, _ life.Notice) error {
	return c.tellHook(ctx, url.Values{"Action": {"RecordLifecycleActionHeartbeat"}})
}

// Release implements port.Cloud by completing the lifecycle hook.
func (c *Cloud) Release(ctx context.Context, _ life.Notice) error {
	return c.tellHook(ctx, url.Values{"Action": {"CompleteLifecycleAction"}, "LifecycleActionResult": {"CONTINUE"}})
}

// tellHook keeps nothing between calls: they are rare, and an instance can change its group.
func (c *Cloud) tellHook(ctx context.Context, form url.Values) error {
	instance, err := c.name(ctx, "instance-id")
	if err != nil {
		return err
	}
	found, err := c.autoScaling(ctx, url.Values{"Action": {"DescribeAutoScalingInstances"}, "InstanceIds.member.1": {instance}})
	if err != nil {
		return err
	} else if found.Group == "" {
		return fmt.Errorf("instance %s is in no Auto Scaling group", instance)
	}
	form.Set("AutoScalingGroupName", found.Group)
	form.Set("LifecycleHookName", c.config.Hook)
	form.Set("InstanceId", instance)
	_, err = c.autoScaling(ctx, form)
	return err
}

type reply struct {
	Group   string `xml:"DescribeAutoScalingInstancesResult>AutoScalingInstances>member>AutoScalingGroupName"`
	Code    string `xml:"Error>Code"`
	Message string `xml:"Error>Message"`
}

func (c *Cloud) autoScaling(ctx context.Context, form url.Values) (r reply, _ error) {
	request, err := c.signed(ctx, form)
	if err != nil {
		return r, err
	}
	response, err := capped.Transport{RoundTripper: http.DefaultTransport}.RoundTrip(request)
	if err != nil {
		return r, fmt.Errorf("cannot reach Auto Scaling: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	if err = xml.NewDecoder(response.Body).Decode(&r); response.StatusCode != http.StatusOK {
		return r, api.Problemf("Auto Scaling answers %.40s: %.300s", cmp.Or(r.Code, response.Status), r.Message).
			WithCure("check cloud.lifecycle_hook, and the IAM policy of the instance's role")
	}
	return r, err
}

// signed returns a request in the instance's own role.
func (c *Cloud) signed(ctx context.Context, form url.Values) (*http.Request, error) {
	region, err := c.name(ctx, "placement/region")
	if err != nil {
		return nil, err
	}
	credentials, err := ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = c.imds }).Retrieve(ctx)
	if err != nil {
		return nil, api.ProblemOf(err).WithCure("give the instance an IAM role")
	}
	form.Set("Version", "2011-01-01")
	body := form.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, cmp.Or(c.config.AutoScalingEndpoint, regionsEndpoint(region)), strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	sum := sha256.Sum256([]byte(body))
	return request, signer.NewSigner().SignHTTP(ctx, credentials, request, hex.EncodeToString(sum[:]), "autoscaling", region, time.Now())
}

func regionsEndpoint(region string) string {
	if strings.HasPrefix(region, "cn-") {
		return "https://autoscaling." + region + ".amazonaws.com.cn/"
	}
	return "https://autoscaling." + region + ".amazonaws.com/"
}

// name reads a key that goes into a request, or into the name of a host.
func (c *Cloud) name(ctx context.Context, key string) (string, error) {
	name, err := c.get(ctx, key)
	if err == nil && !plainName.MatchString(name) {
		err = metadata.Nonsense(name)
	}
	if err != nil {
		return "", fmt.Errorf("the metadata service's %s: %w", key, err)
	}
	return name, nil
}
