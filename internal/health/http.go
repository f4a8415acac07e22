package health

import (
	"fmt"
	"net/http"
	"strings"
)

// Handler serves the checks at /v1/health/NAME, and the metrics. It changes nothing.
func Handler(state func() State, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.HandleFunc("GET /v1/health/{name}", func(w http.ResponseWriter, r *http.Request) {
		result, known := state().Check(r.PathValue("name"))
		if !known {
			http.Error(w, "there is no such check; use "+strings.Join(Names(), ", "), http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		// Consul reads 429 as a warning.
		w.WriteHeader([...]int{http.StatusOK, http.StatusTooManyRequests, http.StatusServiceUnavailable}[result.Level.ExitCode()])
		fmt.Fprintln(w, result)
	})
	return mux
}
