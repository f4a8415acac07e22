package allocwatch

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// segment writes a name into a path. Recent versions of Nomad route by the
// escaped path. Older ones unescape it first, and redirect if it is not clean.
func segment(name string) string {
	if name == "." || name == ".." {
		return strings.Repeat("%2E", len(name))
	}
	return url.PathEscape(name)
}

// misrouted reports whether Nomad would not take a name in a path.
func misrouted(err error) bool {
	status := statusOf(err)
	return status >= http.StatusMultipleChoices && status < http.StatusBadRequest
}

// literal writes a name into a filter, whose grammar ends a string at any quote,
// and reads one that begins with a slash as a pointer.
func literal(name string) string {
	var escaped strings.Builder
	for _, b := range []byte(name) {
		fmt.Fprintf(&escaped, `\x%02x`, b)
	}
	return `"` + escaped.String() + `"`
}
