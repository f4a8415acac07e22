package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/drainhold/drainhold/agent"
	"github.com/drainhold/drainhold/internal/bootclock"
	"github.com/drainhold/drainhold/internal/config"
	"github.com/drainhold/drainhold/internal/control"
	"github.com/drainhold/drainhold/internal/journal"
)

const (
	// lockWait covers the moment between another process taking the journal and
	// opening its socket, and that between closing the one and the other.
	lockWait  = 5 * time.Second
	lockRetry = 50 * time.Millisecond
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

// connect returns the running agent, or else starts one for this command.
func (s *settingsFlags) connect(ctx context.Context, role agent.Role) (connection, error) {
	return connectOrStart(ctx, s.paths(), func() (agent.Options, error) {
		c, err := config.Load(s.paths(), s.overrides)
		// The command prints the events itself.
		log := hclog.NewNullLogger()
		if level := hclog.LevelFromString(c.LogLevel); level <= hclog.Debug {
			log = newLogger(c)
		}
		return agent.Options{Role: role, Paths: s.paths(), Config: c, Version: currentVersion(), Log: log}, err
	})
}

func connectOrStart(ctx context.Context, paths config.Paths, options func() (agent.Options, error)) (connection, error) {
	for end := time.Now().Add(lockWait); ; {
		client, err := control.Dial(paths.Sockets())
		if err == nil {
			return connection{Agent: client, close: client.Close}, nil
		} else if !errors.Is(err, control.ErrGone) {
			return connection{}, err
		}
		chosen, err := options()
		if err != nil {
			return connection{}, err
		}
		own, err := agent.Start(chosen)
		if err == nil {
			return connection{Agent: own, close: own.Close, own: true}, nil
		} else if !errors.Is(err, journal.ErrLocked) {
			return connection{}, err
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
	c, err := config.LoadOrLastGood(s.paths(), s.overrides)
	return agent.Options{Role: role, Paths: s.paths(), Config: c, ConfigErr: err, Version: currentVersion(), Log: newLogger(c)}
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
