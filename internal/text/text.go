// Package text keeps other people's text from acting on a terminal or a log.
package text

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/drainhold/drainhold/internal/api"
)

// Clean returns s as one line that is safe to print.
func Clean(s string) string { return api.Clean(s) }

// WriteJSON writes a value as one line. It escapes also the control characters
// that JSON lets through, so a decoder gets the original text back.
func WriteJSON[T any](w io.Writer, value T) error {
	var raw, safe bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range raw.String() {
		if r != '\n' && api.ActsOnTerminal(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err := w.Write(safe.Bytes())
	return err
}
