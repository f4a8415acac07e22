package allocwatch

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// wireRule is a rule that is not a namespace's, such as "node".
type wireRule struct{ Policy string }

type wireVariableRules struct {
	Paths []struct {
		PathSpec     string
		Capabilities []string
	}
}

// Allows reports whether the token has a capability such as "node:write", or
// one such as "read-job" in a namespace.
func (a Access) Allows(capability, namespace string) bool {
	if a.Unrestricted {
		return true
	}
	if kind, level, ok := strings.Cut(capability, ":"); ok {
		return grants(a.rules[kind], level) || grants(a.rules[kind], "write")
	}
	return grants(closestRule(a.namespaces, namespace), capability)
}

// Unreadable returns a namespace rule under which jobs are hidden from the
// token, if there is one.
func (a Access) Unreadable() (rule string, found bool) {
	if a.Unrestricted {
		return "", false
	}
	for _, name := range append(slices.Sorted(maps.Keys(a.namespaces)), "*") {
		if !grants(a.namespaces[name], "read-job") {
			return name, true
		}
	}
	return "", false
}

// AllowsVariable reports whether the token may read and write a variable.
func (a Access) AllowsVariable(namespace, variable string) bool {
	capabilities := closestRule(a.variables, variableKey(namespace, variable))
	return a.Unrestricted || (grants(capabilities, "read") && grants(capabilities, "write"))
}

// variableKey has no slash, at which path.Match would end a "*".
func variableKey(namespace, variable string) string {
	return namespace + "\x00" + strings.ReplaceAll(variable, "/", "\x01")
}

// closestRule finds the one rule that Nomad applies: the name's own, or else
// the matching pattern that spells out most of it.
func closestRule(rules map[string][]string, name string) (capabilities []string) {
	if own, exact := rules[name]; exact {
		return own
	}
	most := -1
	for _, pattern := range slices.Sorted(maps.Keys(rules)) {
		// No name that Nomad accepts has another character that Match treats as special.
		matches, _ := path.Match(pattern, name)
		if literal := len(pattern) - strings.Count(pattern, "*"); matches && literal > most {
			capabilities, most = rules[pattern], literal
		}
	}
	return capabilities
}
