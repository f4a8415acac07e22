package pluginhost

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"github.com/drainhold/drainhold/internal/pluginhost/wire"
	witnessv1 "github.com/drainhold/drainhold/proto/drainhold/witness/v1"
	"github.com/drainhold/drainhold/witness"
)

// The limits of one answer, far above what a full node needs.
const (
	largestAnswer = 4 << 20
	mostLeftovers = 10_000
	longestID     = 512
)

// findings takes all of an answer or none, since to drop a part could clear the node.
func findings(query witness.Query, response *witnessv1.ListResponse) (found witness.Findings, err error) {
	asked := make(map[string]bool, len(query.Allocs))
	for _, alloc := range query.Allocs {
		asked[alloc.ID] = true
	}
	if n := len(response.GetLeftovers()); n > mostLeftovers {
		return found, fmt.Errorf("it has %d leftovers, and the limit is %d", n, mostLeftovers)
	}
	seen := map[[2]string]bool{}
	for _, message := range response.GetLeftovers() {
		leftover := wire.DecodeLeftover(message)
		key := [2]string{leftover.AllocID, leftover.ID}
		switch {
		case !asked[leftover.AllocID]:
			return found, notAsked(leftover.AllocID)
		case leftover.ID == "" || len(leftover.ID) > longestID || strings.ContainsFunc(leftover.ID, unicode.IsControl):
			return found, fmt.Errorf("the ID of a leftover must be 1 to %d bytes with no control characters, not %q", longestID, oneLine(leftover.ID))
		case seen[key]:
			return found, fmt.Errorf("leftover %q is listed twice", oneLine(leftover.ID))
		}
		seen[key] = true
		leftover.What = cmp.Or(oneLine(leftover.What), oneLine(leftover.ID))
		found.Leftovers = append(found.Leftovers, leftover)
	}
	if found.Doubts, err = remarks(asked, response.GetDoubts(), "the plugin cannot tell, and gave no reason"); err != nil {
		return found, err
	}
	found.Notes, err = remarks(asked, response.GetNotes(), "")
	return found, err
}

func remarks(asked map[string]bool, byAlloc map[string]string, blank string) (map[string]string, error) {
	tidy := make(map[string]string, len(byAlloc))
	for id, text := range byAlloc {
		if !asked[id] {
			return nil, notAsked(id)
		}
		tidy[id] = cmp.Or(oneLine(text), blank)
	}
	return tidy, nil
}

func notAsked(id string) error {
	return fmt.Errorf("it speaks of allocation %q, which it was not asked about", oneLine(id))
}
