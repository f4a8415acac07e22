package aws

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/smithy-go"

	"github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/metadata"
)

var plainName = regexp.MustCompile(`^[a-z0-9-]{1,64}$`)

// Hold implements port.Cloud with a heartbeat for the lifecycle hook.
func (c *Cloud) Hold(ctx context.Context, _ life.Notice) error {
	return c.withGroup(ctx, func(client *autoscaling.Client, group, instance *string) error {
		_, err := client.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
			AutoScalingGroupName: group, LifecycleHookName: &c.config.Hook, InstanceId: instance,
		})
		return err
	})
}

// Release implements port.Cloud by completing the lifecycle hook.
func (c *Cloud) Release(ctx context.Context, _ life.Notice) error {
	return c.withGroup(ctx, func(client *autoscaling.Client, group, instance *string) error {
		_, err := client.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: group, LifecycleHookName: &c.config.Hook, InstanceId: instance, LifecycleActionResult: new("CONTINUE"),
		})
		return err
	})
}

// withGroup finds the instance's group, and calls Auto Scaling in the instance's own role.
// Nothing is kept between calls: they are rare, and an instance can change its group.
func (c *Cloud) withGroup(ctx context.Context, call func(client *autoscaling.Client, group, instance *string) error) error {
	instance, err := c.name(ctx, "instance-id")
	if err != nil {
		return err
	}
	region, err := c.name(ctx, "placement/region")
	if err != nil {
		return err
	}
	options := autoscaling.Options{
		Region: region, Retryer: sdk.NopRetryer{}, Credentials: sdk.NewCredentialsCache(ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = c.imds })),
	}
	if c.config.AutoScalingEndpoint != "" {
		options.BaseEndpoint = &c.config.AutoScalingEndpoint
	}
	client := autoscaling.New(options)
	found, err := client.DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: []string{instance}})
	if err == nil && len(found.AutoScalingInstances) != 1 {
		return fmt.Errorf("instance %s is in no Auto Scaling group", instance)
	} else if err == nil {
		err = call(client, found.AutoScalingInstances[0].AutoScalingGroupName, &instance)
	}
	if refusal, is := errors.AsType[smithy.APIError](err); is {
		return api.Problemf("Auto Scaling answers %.40s: %.300s", refusal.ErrorCode(), refusal.ErrorMessage()).
			WithCure("check cloud.lifecycle_hook, and the IAM policy of the instance's role")
	}
	return err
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
