// Command drainhold-haproxy is a drainhold plugin. It holds a node until HAProxy
// sends nothing more to the addresses of its allocations.
package main

import (
	"log"

	"github.com/drainhold/drainhold/internal/haproxy"
	"github.com/drainhold/drainhold/witness/plugin"
)

func main() {
	// The agent's log has the time.
	log.SetFlags(0)
	plugin.Serve(haproxy.Open)
}
