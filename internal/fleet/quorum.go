package fleet

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

const dialTimeout = 2 * time.Second

// Quorums says which of the other servers are up. Each must also accept a connection,
// since the member list can take a minute to show that one has died.
func Quorums(ctx context.Context, systems []port.Servers) (quorums []life.Quorum) {
	for _, system := range systems {
		up := make([]bool, len(system.Others))
		var dials sync.WaitGroup
		for i, server := range system.Others {
			dials.Go(func() { up[i] = !server.Failed && accepts(ctx, server.Address) })
		}
		dials.Wait()
		quorum := life.Quorum{System: system.System, Voters: len(system.Own) + len(system.Others)}
		for i, server := range system.Others {
			if up[i] {
				quorum.OthersUp++
			} else {
				quorum.Down = append(quorum.Down, server.Name)
			}
		}
		quorums = append(quorums, quorum)
	}
	return quorums
}

func accepts(ctx context.Context, address string) bool {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	return err == nil && conn.Close() == nil
}
