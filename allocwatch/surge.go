package allocwatch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	documents "github.com/drainhold/drainhold/internal/api"
	"github.com/drainhold/drainhold/internal/surge"
)

const (
	// scalingMarkKey is where a scaling event has drainhold's mark.
	scalingMarkKey = "drainhold_surge"
	scalePolicy    = "add the policy nomad-drainhold-scale-job.hcl"
	// fullAt is the size from which a new intent waits. Nomad allows 64 KiB, and an intent must grow to be undone.
	fullAt = 48 << 10
)

// swapping keeps this process's changes to different intents from undoing each other's check-and-set.
var swapping sync.Mutex

// PerformSurge is for drainhold's own agent.
func (n *Node) PerformSurge(ctx context.Context, action surge.Action) (result surge.Result) {
	switch action.Verb {
	case surge.List:
		var intents map[string]surge.Intent
		intents, result.Err = n.intents(ctx)
		result.Intents = slices.Collect(maps.Values(intents))
	case surge.Read:
		result.Reading, result.Err = n.readSurge(ctx, action.Job, action.CheckRights)
	case surge.Swap:
		result.Done, result.Err = n.swapIntent(ctx, action)
	case surge.Scale:
		result.Done, result.Err = n.scale(ctx, action.Job, action.Scaling)
	}
	if errors.Is(result.Err, drain.ErrRefused) {
		result.Err = explainf(result.Err, "the token may not scale the job, or keep the record of that").WithCure(scalePolicy)
	}
	result.Refused = errors.Is(result.Err, drain.ErrRefused) || errors.Is(result.Err, ErrUnsupported) || errors.Is(result.Err, errNotScaled)
	return result
}

// All intents are items of one variable, so that an idle agent sees them all with one request.
func (n *Node) intentStore() (Variables, error) {
	if !n.host.AtLeast(1, 4) {
		return Variables{}, explainf(ErrUnsupported, "that needs servers of Nomad 1.8.2, and this client is %s", n.host.Version)
	}
	return Variables{n.client, documents.SurgeNamespace}, nil
}

// intentKey is unique, since a namespace has no slash.
func intentKey(job drain.Ref) string { return job.Namespace + "/" + job.Job }

// intentIn takes what it cannot read for none.
func intentIn(items map[string]string, key string) (intent surge.Intent) {
	if json.Unmarshal([]byte(items[key]), &intent) != nil || intent.ID == "" || intentKey(intent.JobRef()) != key {
		return surge.Intent{}
	}
	return intent
}

func (n *Node) intents(ctx context.Context) (map[string]surge.Intent, error) {
	store, err := n.intentStore()
	if err != nil {
		return nil, err
	}
	items, _, err := store.Read(ctx, documents.SurgePath, 0, 0)
	intents := map[string]surge.Intent{}
	for key := range items {
		if intent := intentIn(items, key); intent.ID != "" {
			intents[key] = intent
		}
	}
	return intents, err
}

func (n *Node) swapIntent(ctx context.Context, action surge.Action) (bool, error) {
	store, err := n.intentStore()
	if err != nil {
		return false, err
	}
	swapping.Lock()
	defer swapping.Unlock()
	for key := intentKey(action.Job); ; {
		items, index, err := store.Read(ctx, documents.SurgePath, 0, 0)
		if err != nil || intentIn(items, key) != action.Old {
			return false, err
		}
		// Nomad keeps no variable without items.
		next := map[string]string{"format": "1"}
		maps.Copy(next, items)
		if delete(next, key); action.New.ID != "" {
			text, _ := json.Marshal(action.New)
			next[key] = string(text)
		}
		if action.Old.ID == "" && sizeOf(next) > fullAt {
			return false, nil
		}
		if done, err := store.Swap(ctx, documents.SurgePath, index, next); done || err != nil {
			return done, err
		}
	}
}

func sizeOf(items map[string]string) (size int) {
	for key, value := range items {
		size += len(key) + len(value)
	}
	return size
}

var errNotScaled = errors.New("not scaled")

func (n *Node) scale(ctx context.Context, job drain.Ref, s surge.Scaling) (bool, error) {
	request := struct {
		Count          int
		Target, Meta   map[string]string
		Message        string
		JobModifyIndex uint64
	}{s.Count, map[string]string{"Group": s.Group}, map[string]string{scalingMarkKey: s.Mark}, s.Message, s.Index}
	var reply struct{ JobModifyIndex uint64 }
	err := n.client.do(ctx, needIn(job.Namespace, "scale a job", "scale-job"), func(client *api.Client, token string) error {
		options := &api.WriteOptions{AuthToken: token, Namespace: job.Namespace}
		_, err := client.Raw().Write(jobPath(job.Job, "/scale"), request, &reply, options.WithContext(ctx))
		return err
	})
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	switch {
	case err == nil && reply.JobModifyIndex <= s.Index:
		return false, errNoAnswer
	case err == nil || errors.Is(err, drain.ErrRefused):
		return err == nil, err
	case says("active deployment"), says("conflicting job modify index"):
		return false, nil
	case statusOf(err) == http.StatusBadRequest, says("job_max_count"), says("are disabled"):
		return false, explainf(errNotScaled, "%v", err)
	}
	return false, err
}

// readSurge reads the intent first, so that the job shows at least all that the intent tells of.
func (n *Node) readSurge(ctx context.Context, ref drain.Ref, checkRights bool) (reading surge.Reading, err error) {
	intents, err := n.intents(ctx)
	if err != nil {
		return reading, err
	}
	reading.Intent = intents[intentKey(ref)]
	if holder := reading.Intent.Node; holder != "" && holder != n.host.NodeID {
		node, _, err := get[struct{ Status string }](ctx, n.client, need{"read a node", "node:read"}, "/v1/node/"+segment(holder), api.QueryOptions{})
		// If it cannot be read, the intent's lease decides.
		reading.NodeDown = node.Status == api.NodeStatusDown || n.reallyAbsent(ctx, err)
	}
	if reading.Job, err = n.readScalable(ctx, ref); err == nil && checkRights {
		reading.Job.Refusal, err = n.scaleRefusal(ctx, ref.Namespace)
	}
	return reading, err
}

// foreseeSurge says what stands in the way of a group's surge. If that cannot be read, the surge itself finds out.
func (n *Node) foreseeSurge(ctx context.Context, alloc drain.Alloc) drain.Surge {
	result := n.PerformSurge(ctx, surge.Action{Verb: surge.Read, Job: alloc.Ref(), CheckRights: true})
	if result.Refused {
		return drain.Surge{Obstacle: result.Err.Error()}
	} else if result.Err != nil {
		return drain.Surge{}
	}
	job := result.Reading.Job
	return drain.Surge{Obstacle: job.Obstacle(alloc.Group, result.Reading.Intent), MinHealthy: job.Groups[alloc.Group].MinHealthy}
}

func (n *Node) scaleRefusal(ctx context.Context, namespace string) (string, error) {
	// A token that cannot read its own policies finds out by trying.
	if access, err := n.client.Access(ctx); err == nil {
		switch {
		case !access.Allows("scale-job", namespace) && !access.Allows("submit-job", namespace), !access.AllowsVariable(documents.SurgeNamespace, documents.SurgePath):
			return "the token may not scale the job, or keep the record of that; " + scalePolicy, nil
		case !access.Allows("alloc-lifecycle", namespace):
			return "the token may not stop allocations; add the policy nomad-drainhold.hcl", nil
		}
	}
	gossip, _, err := getLocal[struct {
		ServerRegion string
		Members      []struct {
			Name, Status string
			Tags         struct{ Region, Build string }
		}
	}](ctx, n.client, need{"list the servers", "node:read"}, "/v1/agent/members", api.QueryOptions{})
	if err == nil && len(gossip.Members) == 0 {
		err = errNoAnswer
	}
	for _, server := range gossip.Members {
		if server.Status == "alive" && server.Tags.Region == gossip.ServerRegion && !checksScalings(server.Tags.Build) {
			return fmt.Sprintf("server %s runs Nomad %s, and before 1.8.2 a scaling can overwrite someone's change; upgrade the servers", server.Name, server.Tags.Build), nil
		}
	}
	return "", err
}

func checksScalings(build string) bool {
	version := make([]int, 3)
	_, err := fmt.Sscanf(strings.TrimPrefix(build, "v"), "%d.%d.%d", &version[0], &version[1], &version[2])
	return err == nil && slices.Compare(version, []int{1, 8, 2}) >= 0
}
