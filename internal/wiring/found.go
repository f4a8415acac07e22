package wiring

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drainhold/drainhold/allocwatch"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/discovery"
	"github.com/drainhold/drainhold/internal/port"
	"github.com/drainhold/drainhold/systemd"
)

// lookWait bounds the questions to systemd about one search.
const lookWait = 5 * time.Second

// found is what has been learnt of the Nomad client's process.
type found struct {
	client atomic.Pointer[discovery.Client]
	// firstLook serves whoever asks for the unit before Nomad has been asked, as after a reload.
	firstLook sync.Once

	ordering sync.Mutex
	// ordered is the unit against which drainhold's are known to be ordered.
	ordered string
}

// LastKnown gives the client that drainhold has served on this host, if any.
type LastKnown = func() port.Host

func finder(c config.Config, known LastKnown) discovery.Finder {
	return discovery.Finder{Proc: "/proc", UID: os.Geteuid(), Units: Systemd{}, Unit: c.Nomad.Unit, Only: c.Nomad.Unit != config.UsualUnit, LastKnown: known}
}

// finderIfUnset is nil where the settings give an address.
func finderIfUnset(c config.Config, known LastKnown) port.Finder {
	if !c.Nomad.AddressUnset {
		return nil
	}
	return finder(c, known)
}

func clientAt(ctx context.Context, c config.Config, address string) (discovery.Client, bool) {
	parsed, err := url.Parse(address)
	if err != nil {
		return discovery.Client{}, false
	}
	ip, _ := netip.ParseAddr(strings.Replace(parsed.Hostname(), "localhost", "127.0.0.1", 1))
	number, _ := strconv.ParseUint(parsed.Port(), 10, 16)
	return finder(c, nil).At(ctx, netip.AddrPortFrom(ip, uint16(number)))
}

// runningClient needs no answer from Nomad.
func runningClient(ctx context.Context, c config.Config, known LastKnown) (discovery.Client, bool) {
	ctx, cancel := context.WithTimeout(ctx, lookWait)
	defer cancel()
	if client, runs := clientAt(ctx, c, c.Nomad.Address); runs || !c.Nomad.AddressUnset {
		return client, runs
	}
	return finder(c, known).At(ctx, netip.AddrPort{})
}

// Identify asks the local Nomad agent who it is. Its unit is learnt even if it refuses the token.
func (s *Setup) Identify(ctx context.Context) (port.Host, error) {
	host, err := withPodmanDefault(s.Nomad.Identify(ctx))
	if errors.Is(err, allocwatch.ErrNoAgent) || errors.Is(err, allocwatch.ErrWrongAgent) {
		return host, err
	}
	client := s.found.client.Load()
	if client == nil || client.Unit == "" || !slices.ContainsFunc(client.Sockets, finder(s.Config, nil).Open) {
		// A Nomad that waits for its servers may have used up the time.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookWait)
		defer cancel()
		if now, runs := clientAt(ctx, s.Config, s.Nomad.Address()); runs {
			client = &now
			s.found.client.Store(client)
		}
	}
	// Over TCP, Nomad may have certificates for it that drainhold lacks.
	if client != nil && err == nil && strings.HasPrefix(client.DockerHost, "unix://") {
		host.DockerEndpoint = cmp.Or(host.DockerEndpoint, client.DockerHost)
	}
	return host, err
}

// NomadAddress is where the client was last found, or else where the settings expect it.
func (s *Setup) NomadAddress() string { return s.Nomad.Address() }

func (s *Setup) nomadUnit() string {
	s.found.firstLook.Do(func() {
		if s.found.client.Load() != nil {
			return
		} else if client, runs := runningClient(context.Background(), s.Config, s.known); runs {
			s.found.client.CompareAndSwap(nil, &client)
		}
	})
	if client := s.found.client.Load(); client != nil && client.Unit != "" {
		return client.Unit
	}
	return s.Config.Nomad.Unit
}

// RunningNomad returns the unit and the address that the client has now, or else those of the settings.
func RunningNomad(ctx context.Context, c config.Config, known LastKnown) (unit, address string) {
	address = c.Nomad.Address
	client, _ := runningClient(ctx, c, known)
	if c.Nomad.AddressUnset && len(client.Sockets) > 0 {
		address = client.Sockets[0].Address.String()
	}
	// The main process of a unit that only wraps Nomad may be a supervisor, which must not be killed.
	if client.Wrapped {
		return c.Nomad.Unit, address
	}
	return cmp.Or(client.Unit, c.Nomad.Unit), address
}

// OrderAroundNomad has systemd stop some units before Nomad's and others after it, as their
// files do for nomad.service. It returns Nomad's unit if it had to add to the order.
func (s *Setup) OrderAroundNomad(ctx context.Context, stopFirst, stopLater []string) (added string, _ error) {
	s.found.ordering.Lock()
	defer s.found.ordering.Unlock()
	nomad := s.nomadUnit()
	if nomad == config.UsualUnit || nomad == s.found.ordered {
		return "", nil
	}
	units, err := systemd.Placements(ctx, slices.Concat(stopFirst, stopLater, []string{nomad})...)
	if err != nil || !units[nomad].Loaded {
		return "", err
	}
	lines, lacking := map[string]string{}, false
	for _, name := range slices.Concat(stopFirst, stopLater) {
		relation, neighbours := "After=", units[name].After
		if slices.Contains(stopLater, name) {
			relation, neighbours = "Before=", units[name].Before
		}
		if units[name].Loaded {
			lines[name], lacking = relation+nomad, lacking || !slices.Contains(neighbours, units[nomad].Name)
		}
	}
	if lacking {
		// The stops that are under way have their order already.
		if stopping, err := systemd.Stopping(ctx); err != nil || stopping {
			return "", err
		} else if err := systemd.AddForThisBoot(ctx, "drainhold-nomad.conf", lines); err != nil {
			return "", err
		}
		added = nomad
	}
	s.found.ordered = nomad
	return added, nil
}
