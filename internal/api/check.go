package api

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// longestLine stays far below the 4 KB of output that Consul keeps.
const longestLine = 500

// CheckNames lists the checks.
func CheckNames() []string { return []string{"live", "ready", "armed", "drained"} }

// Level is a check's outcome.
type Level string

// The levels, named as in Consul.
const (
	CheckPassing  Level = "passing"
	CheckWarning  Level = "warning"
	CheckCritical Level = "critical"
)

// ExitCode is 0, 1 or 2. A level that is not known counts as critical.
func (l Level) ExitCode() int {
	if i := slices.Index([]Level{CheckPassing, CheckWarning}, l); i >= 0 {
		return i
	}
	return 2
}

// CheckResult is the answer to a check.
type CheckResult struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
}

// String gives one short line that is safe to print.
func (r CheckResult) String() string {
	line := []rune(Clean(fmt.Sprintf("%s %s: %s", r.Check, r.Level, r.Message)))
	if len(line) > longestLine {
		return string(line[:longestLine]) + "..."
	}
	return string(line)
}

// ActsOnTerminal reports whether a character moves the cursor, starts an escape sequence
// or reorders what is around it.
func ActsOnTerminal(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Clean returns s as one line, with each such character spelled out as in Go.
func Clean(s string) string {
	s = strings.ToValidUTF8(s, "\ufffd")
	if !strings.ContainsFunc(s, ActsOnTerminal) {
		return s
	}
	var clean strings.Builder
	for _, r := range s {
		if ActsOnTerminal(r) {
			clean.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			clean.WriteRune(r)
		}
	}
	return clean.String()
}
