package consul

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
)

// Consul answers a list with whatever the token may see, and says so only from
// 1.11 and never to the anonymous token. Two more proofs stand in: Consul's own
// judgement of the token's permissions, and the agent's count of its services,
// which exposes a rule that denies some of them by name.

// ErrCannotClear marks a token that sees leftovers but may not deregister them.
var ErrCannotClear = errors.New("leftovers in Consul cannot be cleared")

var errFiltered = errors.New(`the token sees only part of this node in Consul; it needs node:read on the node and service:read on every service (service_prefix ""), with no rule that denies one`)

// countTries bounds the rereads of an agent whose services are coming and going.
const countTries = 5

// agentInfo is part of the agent's description of itself.
type agentInfo struct {
	Config struct{ NodeName, Version, VersionMetadata string }
	Member struct{ Tags struct{ Build string } }
	Stats  struct{ Agent struct{ Services string } }
}

func (a agentInfo) enterprise() bool {
	version := a.Config.Version + a.Member.Tags.Build + "+" + a.Config.VersionMetadata
	return strings.Contains(version, "+ent") || strings.Contains(version, "+pr")
}

func (l *link) readSelf(ctx context.Context) (agentInfo, error) {
	agent, err := get[agentInfo](ctx, l, "/v1/agent/self", "agent:read on this node", api.QueryOptions{})
	if err == nil && agent.Config.NodeName == "" {
		err = fmt.Errorf("what answers at %s is not a Consul agent: it gives no node name", l.where())
	}
	return agent, err
}

// agentView is what the agent has, and how it was asked.
type agentView struct {
	agent      agentInfo
	namespaces []string
	// enforced is set if the agent has ACLs on. Its servers may have either way.
	enforced bool
	found    registrations
}

// readWholeAgent reads the agent, and proves that the token sees all of this node.
func (l *link) readWholeAgent(ctx context.Context, where scope) (view agentView, err error) {
	if view.agent, err = l.readSelf(ctx); err != nil {
		return view, err
	}
	if view.namespaces, err = l.namespaces(ctx, view.agent, where); err != nil {
		return view, err
	}
	needed := []permission{readNode(view.agent.Config.NodeName)}
	for _, namespace := range view.namespaces {
		needed = append(needed, readServices(namespace))
	}
	if view.enforced, err = l.authorize(ctx, needed...); err != nil {
		return view, err
	}
	for range countTries {
		view.found = registrations{}
		shown := 0
		for _, namespace := range view.namespaces {
			count, err := l.readAgent(ctx, namespace, view.found)
			if err != nil {
				return view, err
			}
			shown += count
		}
		// Enterprise counts the services of all namespaces together.
		if !view.enforced || view.agent.enterprise() && !where.everywhere {
			return view, nil
		}
		before := view.agent.Stats.Agent.Services
		if view.agent, err = l.readSelf(ctx); err != nil {
			return view, err
		}
		if count := strconv.Itoa(shown); before == count && view.agent.Stats.Agent.Services == count {
			return view, nil
		}
	}
	return view, errFiltered
}

// proveCatalog is for an agent without ACLs, which cannot judge the token while
// its servers may filter by it. Every catalog has the servers' own service.
func (l *link) proveCatalog(ctx context.Context, agent agentInfo) error {
	var options api.QueryOptions
	if agent.enterprise() {
		options.Namespace, options.Partition = defaultTenancy, defaultTenancy
	}
	servers, err := get[[]struct{}](ctx, l, "/v1/catalog/service/consul", readServices("").String(), options)
	if err == nil && len(servers) == 0 {
		return l.blindCatalog(`does not show the servers' own service "consul"`)
	}
	return err
}

func (l *link) blindCatalog(symptom string) error {
	return fmt.Errorf(`the catalog %s, as happens when Consul's servers enforce ACLs and the agent at %s does not; `+
		`give a token that reads node_prefix "" and service_prefix "", or turn ACLs on in the agent`, symptom, l.where())
}

func (l *link) proveWrite(ctx context.Context) error {
	_, err := l.authorize(ctx, permission{Resource: "service", Access: "write"})
	if errors.Is(err, errRefused) {
		return cannotClear(err)
	}
	return err
}

// permission is a question to Consul's authorize endpoint. Only a rule for the
// empty prefix, or the default policy, matches the empty segment.
type permission struct {
	Resource, Access string
	Segment          string `json:",omitempty"`
	Namespace        string `json:",omitempty"`
}

func readNode(name string) permission {
	return permission{Resource: "node", Access: "read", Segment: name}
}

func readServices(namespace string) permission {
	return permission{Resource: "service", Access: "read", Namespace: namespace}
}

func (p permission) String() string {
	text := fmt.Sprintf("%s:%s on %q", p.Resource, p.Access, p.Segment)
	if p.Segment == "" {
		text = fmt.Sprintf(`%[1]s:%[2]s on every %[1]s (%[1]s_prefix "")`, p.Resource, p.Access)
	}
	if p.Namespace != "" {
		text += fmt.Sprintf(" in namespace %q", p.Namespace)
	}
	return text
}

// mostPermissions is how many Consul judges in one request.
const mostPermissions = 64

// authorize fails unless the token has the permissions or ACLs are not enforced.
func (l *link) authorize(ctx context.Context, needed ...permission) (enforced bool, err error) {
	var missing []string
	for batch := range slices.Chunk(needed, mostPermissions) {
		verdicts, err := l.judge(ctx, batch)
		if status, ok := errors.AsType[api.StatusError](err); ok && strings.Contains(status.Body, "ACL support disabled") {
			return false, nil
		}
		if err != nil {
			return true, l.explain(err, batch[0].String())
		}
		for i, p := range batch {
			if i >= len(verdicts) || !verdicts[i].Allow {
				missing = append(missing, p.String())
			}
		}
	}
	if len(missing) > 0 {
		return true, lacks(strings.Join(missing, " and "))
	}
	return true, nil
}

type verdict struct{ Allow bool }

// judge calls an endpoint that Consul has had since 1.7, but its API client lacks.
func (l *link) judge(ctx context.Context, batch []permission) (verdicts []verdict, err error) {
	body, err := json.Marshal(batch)
	if err != nil {
		return nil, err
	}
	address := l.base.Scheme + "://" + l.base.Host + l.base.EscapedPath() + "/v1/internal/acl/authorize"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := l.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		const longestReason = 512
		reason, _ := io.ReadAll(io.LimitReader(response.Body, longestReason))
		return nil, fmt.Errorf("check the token's permissions: %w", api.StatusError{Code: response.StatusCode, Body: string(bytes.TrimSpace(reason))})
	}
	err = json.NewDecoder(response.Body).Decode(&verdicts)
	return verdicts, err
}
