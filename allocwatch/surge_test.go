package allocwatch

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/drainhold/drainhold/internal/surge"
)

// oneVariable is a Nomad with a single variable, and its limit on the size.
func oneVariable(t *testing.T) *Node {
	var mu sync.Mutex
	var stored struct {
		Path        string
		Items       map[string]string
		ModifyIndex uint64
	}
	stored.Path, stored.Items, stored.ModifyIndex = "drainhold/surges", map[string]string{"format": "1"}, 1
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if r.Method == http.MethodPut {
			var next wireVariable
			if json.NewDecoder(r.Body).Decode(&next) != nil || sizeOf(next.Items) > 64<<10 {
				http.Error(w, "variables are limited to 64KiB in total size", http.StatusBadRequest)
				return
			}
			stored.Items = next.Items
			stored.ModifyIndex++
		}
		w.Header().Set("X-Nomad-Index", "7")
		_ = json.NewEncoder(w).Encode(stored)
	}))
	t.Cleanup(server.Close)
	return New(Config{Address: server.URL, Token: "t"}).On(Host{NodeID: "n", Version: "1.11.3"})
}

func TestManySurgesLeaveRoomToRecordTheirUndoing(t *testing.T) {
	node, id := oneVariable(t), strings.Repeat("0", 36)
	var begun []surge.Intent
	for {
		in := surge.Intent{ID: id, Node: id, Namespace: "default", Job: fmt.Sprint("web", len(begun)), Group: strings.Repeat("g", 400)}
		if !node.PerformSurge(t.Context(), surge.Action{Verb: surge.Swap, Job: in.JobRef(), New: in}).Done {
			break
		}
		begun = append(begun, in)
	}
	if len(begun) < 50 {
		t.Fatalf("only %d surges could begin", len(begun))
	}
	for _, in := range begun {
		next := in
		next.Raised, next.Undoing, next.Beat = true, true, 1000
		if result := node.PerformSurge(t.Context(), surge.Action{Verb: surge.Swap, Job: in.JobRef(), Old: in, New: next}); !result.Done {
			t.Fatalf("%s of %d cannot be undone: %v", in.Job, len(begun), result.Err)
		}
	}
}
