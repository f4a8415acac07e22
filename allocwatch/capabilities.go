package allocwatch

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// wireRule is a rule that is not a namespace's, such as "node".
type wireRule struct{ Policy string }

// Allows reports whether the token has a capability such as "node:write", or
// one such as "read-job" in a namespace.
func (a Access) Allows(capability, namespace string) bool {
	if a.Unrestricted {
		return true
	}
	if kind, level, ok := strings.Cut(capability, ":"); ok {
		return grants(a.rules[kind], level) || grants(a.rules[kind], "write")
	}
	return grants(a.namespaces[a.closestRule(namespace)], capability)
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

// closestRule finds the one rule that Nomad applies: the namespace's own, or
// else the matching pattern that spells out most of its name.
func (a Access) closestRule(namespace string) string {
	if _, exact := a.namespaces[namespace]; exact {
		return namespace
	}
	best, most := "", -1
	for _, pattern := range slices.Sorted(maps.Keys(a.namespaces)) {
		// Nomad allows no other character in a rule that Match treats as special.
		matches, _ := path.Match(pattern, namespace)
		if literal := len(pattern) - strings.Count(pattern, "*"); matches && literal > most {
			best, most = pattern, literal
		}
	}
	return best
}
