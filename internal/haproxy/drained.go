package haproxy

import (
	"context"
	"fmt"
	"log"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	// reviewEvery is how soon a reused server gets traffic again.
	reviewEvery = time.Second
	// reviewTimeout bounds each step of a review.
	reviewTimeout = 5 * time.Second
	// probeTimeout is ample for an address of this host.
	probeTimeout = time.Second
)

// drain spares an address that is in use. The allocation has ended, so the
// listener may be a new one that the agent has not yet heard of.
func (w *Witness) drain(ctx context.Context, s server) error {
	if listens(ctx, s.address) {
		return fmt.Errorf("something listens on %s, so HAProxy server %s was not drained; stop that program, or take the server out of HAProxy", s.address, s.name)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// The command may take effect even if its reply is lost.
	w.drained[s.name] = s.address
	if !w.watching {
		w.watching = true
		go w.watch()
	}
	return w.api.setState(ctx, s, "drain")
}

// watch runs while any server that this process drained is still drained.
func (w *Witness) watch() {
	for {
		time.Sleep(reviewEvery)
		w.mu.Lock()
		drained := maps.Clone(w.drained)
		w.watching = len(drained) > 0
		w.mu.Unlock()
		if len(drained) == 0 {
			return
		}
		w.review(drained)
	}
}

// review leaves a failure to the next round.
func (w *Witness) review(drained map[string]netip.AddrPort) {
	ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
	defer cancel()
	servers, err := w.api.servers(ctx)
	if err != nil {
		return
	}
	for name, address := range drained {
		if s, ok := stillDrained(servers, name); !ok || s.address != address || listens(ctx, address) {
			w.release(name, address)
		}
	}
}

// release makes a server ready again, unless somebody else has since set its state.
func (w *Witness) release(name string, address netip.AddrPort) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
	defer cancel()
	// The review held no lock, so a drain may have come in between.
	servers, err := w.api.servers(ctx)
	if err != nil || w.drained[name] != address {
		return
	}
	if s, ok := stillDrained(servers, name); ok {
		if s.address == address && !listens(ctx, address) {
			return
		}
		if err := w.api.setState(ctx, s, "ready"); err != nil {
			log.Print(err)
			return
		}
		log.Printf("HAProxy server %s is ready again, because it now serves something else at %s", name, s.address)
	}
	delete(w.drained, name)
}

func stillDrained(servers []server, name string) (server, bool) {
	i := slices.IndexFunc(servers, func(s server) bool { return s.name == name && s.drained })
	if i < 0 {
		return server{}, false
	}
	return servers[i], true
}

func listens(ctx context.Context, address netip.AddrPort) bool {
	dialer := net.Dialer{Timeout: probeTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", address.String())
	if err != nil {
		return false
	}
	conn.Close()
	return true
}
