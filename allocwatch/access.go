package allocwatch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Access is what the token may do, by its own policies and roles.
type Access struct {
	// Unrestricted is set for a management token, or when ACLs are off.
	Unrestricted bool
	// Expires is zero for a token that never does.
	Created, Expires time.Time

	// namespaces holds the merged capabilities of each namespace rule.
	namespaces map[string][]string
	// rules holds the policies of the node, agent and plugin rules.
	rules map[string][]string
	// variables holds the capabilities of each rule, by variableKey.
	variables map[string][]string
}

type wireToken struct {
	AccessorID, Type string
	Policies         []string
	Roles            []struct{ ID string }
	CreateTime       time.Time
	ExpirationTime   time.Time
}

type wirePolicy struct {
	RulesJSON *struct {
		Node, Agent, Plugin wireRule
		Namespaces          []struct {
			Name         string
			Capabilities []string
			Variables    wireVariableRules
		}
	}
}

var needOwnToken = need{"read itself and its policies", "a token that Nomad knows"}

// Access reads the token's policies. Any token may read its own.
func (c *Client) Access(ctx context.Context) (Access, error) {
	token, _, err := getLocal[wireToken](ctx, c, needOwnToken, "/v1/acl/token/self", api.QueryOptions{})
	switch {
	case err != nil && strings.Contains(err.Error(), "ACL support disabled"), err == nil && token.AccessorID == "acls-disabled":
		return Access{Unrestricted: true}, nil
	case statusOf(err) != 0 && c.anonymous():
		// Older versions do not describe the anonymous token, but let it read its policy.
		token = wireToken{Type: "client", Policies: []string{"anonymous"}}
	case err != nil:
		return Access{}, err
	case token.Type == "":
		return Access{}, errNoAnswer
	}
	access := Access{Unrestricted: token.Type == "management", Expires: token.ExpirationTime, namespaces: map[string][]string{}}
	access.Created, access.rules, access.variables = token.CreateTime, map[string][]string{}, map[string][]string{}
	if access.Unrestricted {
		return access, nil
	}
	names := token.Policies
	for _, link := range token.Roles {
		role, _, err := get[struct{ Policies []struct{ Name string } }](ctx, c, needOwnToken, "/v1/acl/role/"+segment(link.ID), api.QueryOptions{})
		if notFound(err) {
			// A role that was deleted grants and denies nothing.
			err = c.confirmAbsence(ctx)
		}
		if err != nil {
			return Access{}, fmt.Errorf("cannot read one of the token's roles: %w", err)
		}
		for _, policy := range role.Policies {
			names = append(names, policy.Name)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		policy, _, err := get[wirePolicy](ctx, c, needOwnToken, "/v1/acl/policy/"+segment(name), api.QueryOptions{})
		if notFound(err) {
			// Nor does a policy that was deleted.
			if err = c.confirmAbsence(ctx); err == nil {
				continue
			}
		}
		switch {
		case err != nil:
			return Access{}, fmt.Errorf("cannot read the token's policy %q: %w", name, err)
		case policy.RulesJSON == nil:
			return Access{}, errNoAnswer
		}
		for kind, rule := range map[string]wireRule{"node": policy.RulesJSON.Node, "agent": policy.RulesJSON.Agent, "plugin": policy.RulesJSON.Plugin} {
			access.rules[kind] = append(access.rules[kind], rule.Policy)
		}
		for _, rule := range policy.RulesJSON.Namespaces {
			access.namespaces[rule.Name] = append(access.namespaces[rule.Name], rule.Capabilities...)
			for _, path := range rule.Variables.Paths {
				key := variableKey(rule.Name, path.PathSpec)
				access.variables[key] = append(access.variables[key], path.Capabilities...)
			}
		}
	}
	return access, nil
}

func (c *Client) anonymous() bool {
	token, err := c.token(c.where())
	return err == nil && token == ""
}

func grants(capabilities []string, capability string) bool {
	return slices.Contains(capabilities, capability) && !slices.Contains(capabilities, "deny")
}

// gap names what keeps the token from reading every namespace. Nomad applies
// only the closest rule, so each rule has to grant it, not just "*".
func (a Access) gap() string {
	if a.Unrestricted {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(a.namespaces)) {
		if !grants(a.namespaces[name], "read-job") {
			return fmt.Sprintf("the token lacks read-job in namespace %q; grant it there", name)
		}
	}
	if a.namespaces["*"] == nil {
		return `the token lacks read-job in some namespaces; grant it in namespace "*"`
	}
	return ""
}

// namespaceGap is empty only if the token provably reads every namespace.
func (c *Client) namespaceGap(ctx context.Context) string {
	access, err := c.Access(ctx)
	if err != nil {
		return "it is not known whether the token has read-job in every namespace: " + err.Error()
	}
	return access.gap()
}
