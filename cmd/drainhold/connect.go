package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/bounded"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/hold"
	"github.com/drainhold/drainhold/internal/wiring"
)

const (
	// lockWait covers the moment between another process taking the journal and
	// opening its socket, and that between closing the one and the other.
	lockWait  = 5 * time.Second
	lockRetry = 50 * time.Millisecond
	dialWait  = time.Second
)

// connection is an agent: a running one, or one in this process.
type connection struct {
	control.Agent
	close func()
	// own is set if the agent ends with this command.
	own bool
}

// connector opens a connection.
type connector func(context.Context) (connection, error)

// connect returns the running agent, or else starts one for this command. That one
// makes way when the service starts, and its calls then fail with control.ErrGone.
func (s *settingsFlags) connect(ctx context.Context, role agent.Role) (connection, error) {
	paths, shared := config.FindServicePaths(s.config, s.overrides)
	options := func() (agent.Options, error) {
		c, err := config.Load(paths, s.overrides)
		// The command prints the events itself.
		log := hclog.NewNullLogger()
		if level := hclog.LevelFromString(c.LogLevel); level <= hclog.Debug {
			log = newLogger(c)
		}
		return agent.Options{Role: role, Paths: paths, Config: c, Version: currentVersion(), Log: log}, err
	}
	if !shared || role == agent.Observer {
		return connectOrStart(ctx, paths, options)
	}
	service := hold.Service{Systemd: wiring.Systemd{}}
	var conn connection
	var err error
	pid := service.Await(ctx, func() bool {
		conn, err = dial(paths)
		return !errors.Is(err, control.ErrGone)
	})
	if !errors.Is(err, control.ErrGone) {
		return conn, err
	} else if ctx.Err() != nil {
		return conn, ctx.Err()
	}
	if conn, err = connectOrStart(ctx, paths, options); conn.own {
		watchCtx, stop := context.WithCancel(context.WithoutCancel(ctx))
		closeAgent := conn.close
		conn.close = sync.OnceFunc(func() { stop(); closeAgent() })
		go func() {
			if service.Starts(watchCtx, pid) {
				conn.close()
			}
		}()
	}
	return conn, err
}

// dial has a bound because the second socket is in the state directory.
func dial(paths config.Paths) (connection, error) {
	client, err := control.Dial(paths.Sockets()[:1])
	if errors.Is(err, control.ErrGone) {
		client, err = bounded.Get(paths.Sockets()[1], dialWait, func() (*control.Client, error) { return control.Dial(paths.Sockets()) })
	}
	if errors.Is(err, bounded.ErrHung) {
		return connection{}, control.ErrGone
	} else if err != nil {
		return connection{}, err
	}
	return connection{Agent: client, close: client.Close}, nil
}

func startOwn(options agent.Options) (connection, error) {
	own, err := agent.Start(options)
	if err != nil {
		return connection{}, err
	}
	return connection{Agent: own, close: own.Close, own: true}, nil
}

func connectOrStart(ctx context.Context, paths config.Paths, options func() (agent.Options, error)) (connection, error) {
	for end := time.Now().Add(lockWait); ; {
		if conn, err := dial(paths); !errors.Is(err, control.ErrGone) {
			return conn, err
		}
		chosen, err := options()
		if err != nil {
			return connection{}, err
		}
		if conn, err := startOwn(chosen); !errors.Is(err, hold.ErrLocked) {
			return conn, err
		} else if time.Now().After(end) {
			return connection{}, fmt.Errorf("%w in %s, but does not listen on %s; set DRAINHOLD_SOCKET to its socket, or stop it", err, paths.StateDir, paths.Socket)
		}
		if err := bootclock.Sleep(ctx, lockRetry); err != nil {
			return connection{}, err
		}
	}
}

// unattended returns the options of what systemd runs. Those never fail for a
// bad setting.
func (s *settingsFlags) unattended(role agent.Role) agent.Options {
	paths := config.FindUnitPaths(s.config)
	c, err := config.LoadOrLastGood(paths, s.overrides)
	return agent.Options{Role: role, Paths: paths, Config: c, ConfigErr: err, Version: currentVersion(), Log: newLogger(c)}
}

func newLogger(c config.Config) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{
		Level: hclog.LevelFromString(c.LogLevel), Output: os.Stderr,
		// The system journal has its own timestamps.
		DisableTime: os.Getenv("JOURNAL_STREAM") != "",
	})
}

// answerWait bounds a call that the agent itself bounds more tightly, in case
// the agent is frozen.
const answerWait = 45 * time.Second

var errSilent = errors.New("the drainhold agent does not answer; see `systemctl status drainhold`")

// ask makes a call that is safe to repeat. An agent that belongs to another
// command ends with that command, possibly because of this very call.
func ask[T any](ctx context.Context, s *settingsFlags, role agent.Role, call func(context.Context, control.Agent) (T, error)) (T, error) {
	answer, err := askOnce(ctx, s, role, call)
	if !errors.Is(err, control.ErrGone) || bootclock.Sleep(ctx, rejoinRetry) != nil {
		return answer, err
	}
	if answer, err = askOnce(ctx, s, role, call); err != nil && !errors.Is(err, control.ErrGone) {
		// The first call may have had its effect.
		err = fmt.Errorf("%w any more, and then: %w", control.ErrGone, err)
	}
	return answer, err
}

// askOnce makes one bounded call on a new connection.
func askOnce[T any](ctx context.Context, s *settingsFlags, role agent.Role, call func(context.Context, control.Agent) (T, error)) (T, error) {
	conn, err := s.connect(ctx, role)
	if err != nil {
		return *new(T), err
	}
	defer conn.close()
	callCtx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	answer, err := call(callCtx, conn)
	if err != nil && ctx.Err() == nil && callCtx.Err() != nil {
		err = errSilent
	}
	return answer, err
}
