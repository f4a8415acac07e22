package control

import (
	"errors"
	"fmt"
	"testing"
)

func TestAnUnconfirmedChangeReadsTheSameBehindTheSocket(t *testing.T) {
	for _, sent := range []error{ErrUnconfirmed, fmt.Errorf("%w: %w", ErrUnconfirmed, errors.New("it timed out"))} {
		if got := fromStatus(t.Context(), toStatus(sent)); !errors.Is(got, ErrUnconfirmed) || got.Error() != sent.Error() {
			t.Errorf("%q arrived as %q", sent, got)
		}
	}
}
