package capped

import (
	"errors"
	"io"
	"strings"
	"testing"
)

func TestAReaderGivesItsLimitAndFailsPastIt(t *testing.T) {
	const limit = 1 << 20
	if data, err := io.ReadAll(NewReader(strings.NewReader(strings.Repeat("a", limit)), limit)); len(data) != limit || err != nil {
		t.Errorf("at the limit, got %d bytes and %v", len(data), err)
	}
	reader := NewReader(strings.NewReader(strings.Repeat("a", limit+1)), limit)
	for range 2 {
		if _, err := io.ReadAll(reader); !errors.Is(err, ErrTooLarge) {
			t.Errorf("past the limit, got %v", err)
		}
	}
}
