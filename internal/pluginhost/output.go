package pluginhost

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"
)

const (
	// longestText bounds each piece of a plugin's text, in bytes.
	longestText = 400
	// A flood from a plugin would make journald drop the agent's own lines.
	linesPerWindow = 100
	logWindow      = 10 * time.Second
)

// oneLine makes a plugin's text short, and safe for a terminal.
func oneLine(text string) string {
	if len(text) > longestText {
		text = strings.ToValidUTF8(text[:longestText], "") + "..."
	}
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text))
}

// output logs what one plugin process prints.
type output struct {
	log hclog.Logger

	mu       sync.Mutex
	last     string
	panicked bool
	since    time.Time
	lines    int
}

func (o *output) line(text string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// The first line of a panic says more than the stack that follows.
	if !o.panicked {
		o.last, o.panicked = text, strings.HasPrefix(text, "panic: ") || strings.HasPrefix(text, "fatal error: ")
	}
	if time.Since(o.since) >= logWindow {
		o.since, o.lines = time.Now(), 0
	}
	switch o.lines++; {
	case o.lines <= linesPerWindow:
		o.log.Info("plugin output", "line", text)
	case o.lines == linesPerWindow+1:
		o.log.Warn("plugin prints too much, so some lines are dropped")
	}
}

// lastWords is a clause for an error, or empty.
func (o *output) lastWords() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.last == "" {
		return ""
	}
	return `, saying "` + o.last + `"`
}

// stream returns a writer for one goroutine.
func (o *output) stream() io.Writer { return &lineWriter{to: o} }

type lineWriter struct {
	to      *output
	pending []byte
}

func (w *lineWriter) Write(data []byte) (int, error) {
	for part := range bytes.Lines(data) {
		w.pending = append(w.pending, part[:min(len(part), longestText+1-len(w.pending))]...)
		if bytes.HasSuffix(part, []byte("\n")) {
			if text := oneLine(string(w.pending)); text != "" {
				w.to.line(text)
			}
			w.pending = w.pending[:0]
		}
	}
	return len(data), nil
}
