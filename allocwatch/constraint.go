package allocwatch

import (
	"regexp"
	"slices"
	"strings"
)

type wireConstraint struct{ LTarget, RTarget, Operand string }

// String is as in the scheduler's reasons.
func (c wireConstraint) String() string { return c.LTarget + " " + c.Operand + " " + c.RTarget }

func (c wireConstraint) equality() bool { return slices.Contains([]string{"=", "==", "is"}, c.Operand) }

func (c wireConstraint) judged() bool {
	return c.equality() || slices.Contains([]string{"!=", "not", "regexp", "is_set", "is_not_set"}, c.Operand)
}

func (c wireConstraint) needsAttributes() bool {
	return c.judged() && (isAttribute(c.LTarget) || isAttribute(c.RTarget))
}

// namesOneNode reports whether it asks for one value of an attribute that differs from node to node.
func (c wireConstraint) namesOneNode() bool {
	return c.equality() && !strings.HasPrefix(c.RTarget, "${") && (strings.HasPrefix(c.LTarget, "${attr.unique.") || strings.HasPrefix(c.LTarget, "${meta.unique."))
}

func isAttribute(target string) bool {
	return strings.HasPrefix(target, "${attr.") || strings.HasPrefix(target, "${meta.")
}

// rulesOut is true only if the scheduler would certainly pass the node over.
func (c wireConstraint) rulesOut(node listedNode) bool {
	if !c.judged() || (c.needsAttributes() && node.Attributes == nil) {
		return false
	}
	left, hasLeft := node.resolve(c.LTarget)
	right, hasRight := node.resolve(c.RTarget)
	switch c.Operand {
	case "is_set":
		return !hasLeft
	case "is_not_set":
		return hasLeft
	case "!=", "not":
		return hasLeft && hasRight && left == right
	case "regexp":
		matches, _ := regexp.MatchString(right, left)
		return !hasLeft || !hasRight || !matches
	}
	return !hasLeft || !hasRight || left != right
}

func (n listedNode) resolve(target string) (value string, found bool) {
	name, isVariable := strings.CutPrefix(target, "${")
	if !isVariable {
		return target, true
	}
	kind, key, _ := strings.Cut(strings.TrimSuffix(name, "}"), ".")
	value, found = map[string]map[string]string{"attr": n.Attributes, "meta": n.Meta, "node": {
		"unique.id": n.ID, "unique.name": n.Name, "datacenter": n.Datacenter, "class": n.NodeClass, "pool": n.NodePool,
	}}[kind][key]
	return value, found
}
