package allocwatch

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/hashicorp/nomad/api"
)

func TestOnlyAWholeListWithAnIndexIsAnAnswer(t *testing.T) {
	for _, c := range []struct {
		index, body string
		want        int
	}{
		{"7", `[{"ID": "a"}, {"ID": "b"}]`, 2}, {"7", `[]`, 0},
		{"7", `[{"ID": "a"}`, -1}, {"7", `[{"ID": "a"},`, -1}, {"7", `[{"ID": "a"}, {"ID"`, -1}, {"7", `[{}]`, -1},
		{"7", ``, -1}, {"7", `null`, -1}, {"7", `{}`, -1}, {"0", `[]`, -1}, {"", `[]`, -1},
	} {
		socket := filepath.Join(t.TempDir(), "s")
		listener, err := net.Listen("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Nomad-Index", c.index)
			_, _ = io.WriteString(w, c.body)
		})}
		go func() { _ = server.Serve(listener) }()
		list, _, err := New(Config{Address: "unix://" + socket}).On(Host{NodeID: "n"}).queryList(context.Background(), api.QueryOptions{})
		if (err != nil) != (c.want < 0) || (err == nil && (len(list.Allocs) != c.want || list.Index != 7)) {
			t.Errorf("index %q with %q gave %+v, %v", c.index, c.body, list, err)
		}
		_ = server.Close()
	}
}
