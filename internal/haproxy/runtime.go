package haproxy

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/drainhold/drainhold/internal/capped"
)

// runtimeAPI is the address of a stats socket.
type runtimeAPI struct{ network, address string }

// server is one server of a backend, as HAProxy sees it now.
type server struct {
	// name is "backend/server".
	name string
	// address is not valid if the server has no IP address.
	address netip.AddrPort
	// takesTraffic is set if the load balancer may choose it.
	takesTraffic bool
	// drained is set if it was put in drain state, and in no other.
	drained bool
	// discovered is set if HAProxy fills this slot from an SRV record.
	discovered bool
	// connections counts those in use and those queued for it, not idle ones.
	connections int
}

// The values of srv_op_state and the bits of srv_admin_state.
const (
	stateStopped  = 0
	stateStopping = 3

	forcedDrain    = 0x08
	inheritedDrain = 0x10
	// disabledInConfig stays set after the server has been enabled.
	disabledInConfig = 0x04
)

// run sends one command, and returns its reply.
func (r runtimeAPI) run(ctx context.Context, command string) (string, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, r.network, r.address)
	if err != nil {
		return "", fmt.Errorf("cannot reach HAProxy: %w; check that it runs, and that the socket setting names its stats socket", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	var reply []byte
	if _, err = io.WriteString(conn, command+"\n"); err == nil {
		reply, err = io.ReadAll(capped.NewReader(conn, capped.Reply))
	}
	// HAProxy ends every reply with an empty line.
	switch text := string(reply); {
	case ctx.Err() != nil:
		return "", fmt.Errorf("no answer from HAProxy at %s: %w", r.address, ctx.Err())
	case err != nil:
		return "", fmt.Errorf("asking HAProxy at %s: %w", r.address, err)
	case text != "\n" && !strings.HasSuffix(text, "\n\n"):
		return "", fmt.Errorf("the reply to %q from %s was cut short; check that this is HAProxy's stats socket", command, r.address)
	default:
		return strings.TrimSpace(text), nil
	}
}

func (r runtimeAPI) setState(ctx context.Context, s server, state string) error {
	reply, err := r.run(ctx, "set server "+s.name+" state "+state)
	if err == nil && reply != "" {
		err = fmt.Errorf("HAProxy did not set server %s to %s: %s; the stats socket needs \"level admin\"", s.name, state, reply)
	}
	return err
}

// servers reads states before connections: if a server took no traffic and
// then had no connections, none can have slipped in between. Addresses come
// with the states because "show stat" hides them at "level user".
func (r runtimeAPI) servers(ctx context.Context) ([]server, error) {
	states, err := r.run(ctx, "show servers state")
	if err != nil {
		return nil, err
	}
	stats, err := r.run(ctx, "show stat -1 4 -1")
	if err != nil {
		return nil, err
	}
	servers, err := parseServers(states, stats)
	if err != nil {
		return nil, fmt.Errorf("cannot read the servers at %s: %w", r.address, err)
	}
	return servers, nil
}

func parseServers(states, stats string) ([]server, error) {
	states, ok := strings.CutPrefix(states, "1\n")
	if !ok {
		return nil, fmt.Errorf("the reply begins %.60q; check that this is HAProxy's stats socket, and not its master socket", states)
	}
	stateRows, stateErr := parseTable(states, ' ', []string{"be_name", "srv_name", "srv_addr", "srvrecord"},
		[]string{"srv_port", "srv_op_state", "srv_admin_state", "srv_uweight"})
	statRows, statErr := parseTable(stats, ',', []string{"pxname", "svname"}, []string{"scur", "qcur"})
	if err := errors.Join(stateErr, statErr); err != nil {
		return nil, err
	}
	connections := make(map[string]int, len(statRows))
	for _, row := range statRows {
		connections[row.text["pxname"]+"/"+row.text["svname"]] += row.number["scur"] + row.number["qcur"]
	}

	var servers []server
	for _, row := range stateRows {
		state, admin := row.number["srv_op_state"], row.number["srv_admin_state"]&^disabledInConfig
		s := server{
			name: row.text["be_name"] + "/" + row.text["srv_name"],
			// A server in maintenance is also stopped.
			takesTraffic: state != stateStopped && state != stateStopping && admin&(forcedDrain|inheritedDrain) == 0 && row.number["srv_uweight"] > 0,
			drained:      admin == forcedDrain,
			discovered:   row.text["srvrecord"] != "-",
		}
		// A server that was deleted in between had no connections.
		s.connections = connections[s.name]
		if ip, err := netip.ParseAddr(row.text["srv_addr"]); err == nil {
			s.address = netip.AddrPortFrom(ip.Unmap(), uint16(row.number["srv_port"]))
		}
		servers = append(servers, s)
	}
	return servers, nil
}

type row struct {
	text   map[string]string
	number map[string]int
}

// parseTable reads the named columns of a table whose first line is "# names".
func parseTable(table string, separator rune, texts, numbers []string) ([]row, error) {
	reader := csv.NewReader(strings.NewReader(strings.TrimPrefix(table, "# ")))
	reader.Comma, reader.FieldsPerRecord, reader.LazyQuotes = separator, -1, true
	records, err := reader.ReadAll()
	if err != nil || len(records) == 0 {
		return nil, fmt.Errorf("the reply %.60q is not a table", table)
	}
	columns := map[string]int{}
	for _, name := range slices.Concat(texts, numbers) {
		if columns[name] = slices.Index(records[0], name); columns[name] < 0 {
			return nil, fmt.Errorf("the reply %.60q has no column %s", table, name)
		}
	}
	var rows []row
	for _, record := range records[1:] {
		r := row{text: map[string]string{}, number: map[string]int{}}
		for name, i := range columns {
			if i >= len(record) {
				return nil, fmt.Errorf("a row ends before its column %s", name)
			}
			r.text[name] = record[i]
		}
		for _, name := range numbers {
			if r.number[name], err = strconv.Atoi(r.text[name]); err != nil {
				return nil, fmt.Errorf("column %s: %w", name, err)
			}
		}
		rows = append(rows, r)
	}
	return rows, nil
}
