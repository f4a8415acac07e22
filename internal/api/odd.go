package api

import (
	"fmt"
	"unicode"
)

// Odd names a character that passes for another or for none, as those do that come with a
// paste from a web page. It returns "" for any other.
func Odd(r rune) string {
	var kind string
	switch {
	case r == '\u00a0', r == '\u2007', r == '\u202f':
		kind = "a non-breaking space"
	case unicode.IsControl(r) && r != '\t' && r != '\n':
		kind = "a control character"
	case r <= unicode.MaxASCII:
		return ""
	case unicode.IsSpace(r):
		kind = "an unusual space"
	case unicode.Is(unicode.Cf, r):
		kind = "an invisible character"
	case r >= '\u2018' && r <= '\u201f':
		kind = "a curly quote"
	case unicode.Is(unicode.Dash, r):
		kind = "a typographic dash"
	default:
		return ""
	}
	return fmt.Sprintf("%U, %s", r, kind)
}

// FirstOdd is Odd for the first such character of a text.
func FirstOdd(s string) string {
	for _, r := range s {
		if name := Odd(r); name != "" {
			return name
		}
	}
	return ""
}
