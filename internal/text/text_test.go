package text

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/drainhold/drainhold/internal/api"
)

const hostile = "a\x1b[2J\r\nb\u009b\u202e\x7f\u2028é日本"

func TestCleanSpellsOutWhatWouldAct(t *testing.T) {
	if got, want := Clean(hostile+"\xff"), `a\x1b[2J\r\nb\u009b\u202e\x7f\u2028é日本`+"\ufffd"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJSONIsOneHarmlessLineThatDecodesToTheOriginal(t *testing.T) {
	var out bytes.Buffer
	if err := WriteJSON(&out, hostile); err != nil {
		t.Fatal(err)
	}
	if strings.ContainsFunc(strings.TrimSuffix(out.String(), "\n"), api.ActsOnTerminal) {
		t.Errorf("a control character is left in %q", &out)
	}
	var back string
	if err := json.Unmarshal(out.Bytes(), &back); err != nil || back != hostile {
		t.Errorf("decoded %q, %v; want the original", back, err)
	}
}
