package wiring

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/procs"
	"github.com/drainhold/drainhold/witness"
)

// searchEvery spaces the searches for the job that answers for a witness.
const searchEvery = 10 * time.Second

// served is a witness whose system may run as a job on this node.
type served struct {
	witness.Witness
	processes *procs.Witness
	// addresses may be where it listens, and ports are those of them on this host.
	addresses, ports []string
	basis            string

	latest atomic.Pointer[search]
}

type search struct {
	at       time.Time
	allocIDs []string
}

// newServed takes all the settings that decide which system is asked.
func newServed(w witness.Witness, processes *procs.Witness, settings ...string) *served {
	s := &served{Witness: w, processes: processes, addresses: settings, basis: basisOf(settings...)}
	for _, address := range settings {
		if _, port := procs.LocalPort(address); port != "" {
			s.ports = append(s.ports, port)
		}
	}
	s.latest.Store(&search{})
	return s
}

// basisOf is a digest, since a plugin's settings may be secret.
func basisOf(settings ...string) string {
	return fmt.Sprintf("%.4x", sha256.Sum256(fmt.Appendf(nil, "%q", settings)))
}

func (s *served) Source() drain.Source {
	source := s.Witness.Source()
	source.Basis = s.basis
	source.ServedBy = func(alloc drain.Alloc) bool {
		// Behind a port mapping, no process of the task listens on the host.
		return slices.Contains(s.latest.Load().allocIDs, alloc.ID) || (len(s.ports) > 0 && slices.ContainsFunc(alloc.Addresses, func(address string) bool {
			_, port, _ := net.SplitHostPort(address)
			return slices.Contains(s.ports, port)
		}))
	}
	return source
}

func (s *served) List(ctx context.Context, query drain.Query) (drain.Findings, error) {
	if time.Since(s.latest.Load().at) > searchEvery && slices.ContainsFunc(query.Allocs, func(a drain.Alloc) bool { return a.Status == drain.Running }) {
		s.latest.Store(&search{time.Now(), s.processes.Listeners(ctx, s.addresses)})
	}
	return s.Witness.List(ctx, query)
}
