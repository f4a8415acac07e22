package view

import (
	"cmp"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/api"
)

const (
	// erase removes all from the cursor's line down. It steps to the second
	// column for that, since some terminals take an erasure from the top left
	// corner as a reason to copy the screen to the scrollback.
	erase = "\r\x1b[K\x1b[C\x1b[J\r"
	// A row must not wrap even if the terminal counts an emoji's cells differently.
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// Terminal returns the frame of a terminal that can show a table, and false for
// anything else.
func Terminal(out *os.File) (Frame, bool) {
	size, err := unix.IoctlGetWinsize(int(out.Fd()), unix.TIOCGWINSZ)
	if term := os.Getenv("TERM"); err != nil || term == "" || term == "dumb" {
		return Frame{}, false
	}
	// A serial console reports no size.
	return Frame{Width: int(cmp.Or(size.Col, 80)), Height: int(cmp.Or(size.Row, 24)), Colour: os.Getenv("NO_COLOR") == ""}, true
}

// Screen keeps a table below the lines that stay in a terminal's scrollback. It
// is safe for concurrent use.
//
// Between two writes no mode of the terminal is changed, so nothing needs to be
// restored however the process ends. The cursor rests on an empty line above the
// table, so the next write needs no count of lines that a resize may have rewrapped.
type Screen struct {
	out     *os.File
	resized chan os.Signal

	mu     sync.Mutex
	render func(Frame) []string
	drawn  string
	closed bool
}

// NewScreen returns nil unless out is a Terminal.
func NewScreen(out *os.File) *Screen {
	if _, ok := Terminal(out); !ok {
		return nil
	}
	s := &Screen{out: out, resized: make(chan os.Signal, 1)}
	signal.Notify(s.resized, unix.SIGWINCH, unix.SIGCONT)
	go func() {
		for range s.resized {
			s.mu.Lock()
			_ = s.draw(nil, true)
			s.mu.Unlock()
		}
	}()
	return s
}

// Show replaces the table.
func (s *Screen) Show(status api.Status) error {
	return s.ShowLines(func(f Frame) []string { return f.Table(status) })
}

// ShowLines replaces the table with lines that render fits to the frame.
func (s *Screen) ShowLines(render func(Frame) []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.render = render
	return s.draw(nil, false)
}

// Log puts an event in the scrollback, unless the table already tells it.
func (s *Screen) Log(event drain.Event) {
	switch event.Kind {
	case drain.KindFound, drain.KindRequest, drain.KindStopping, drain.KindConfirmed:
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.draw(EventLines(event), true)
}

// Close removes the table, and returns its last lines for a caller who wants
// them to stay. Log goes on working.
func (s *Screen) Close() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	last := s.table()
	signal.Stop(s.resized)
	close(s.resized)
	s.closed = true
	_ = s.draw(nil, true)
	return last
}

func (s *Screen) table() []string {
	frame, ok := Terminal(s.out)
	if !ok || s.closed || s.render == nil || frame.Height < 2 {
		return nil
	}
	// One line is the cursor's.
	frame.Height--
	return s.render(frame)
}

func (s *Screen) draw(lines []string, always bool) error {
	table := ""
	if group, err := unix.IoctlGetInt(int(s.out.Fd()), unix.TIOCGPGRP); err == nil && group != unix.Getpgrp() {
		// In the background the screen is the shell's.
		s.drawn = ""
		return WriteLines(s.out, lines)
	}
	if rows := s.table(); len(rows) > 0 {
		table = fmt.Sprintf("%s\n%s%s\r\x1b[%dA", wrapOff, strings.Join(rows, "\n"), wrapOn, len(rows))
	}
	if table == s.drawn && !always {
		return nil
	}
	var frame strings.Builder
	if s.drawn != "" {
		frame.WriteString(erase)
	}
	_ = WriteLines(&frame, lines)
	s.drawn = table
	_, err := s.out.WriteString(frame.String() + table)
	return err
}
