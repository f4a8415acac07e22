package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/drainhold/drainhold/internal/port"
)

const (
	logindName    = "org.freedesktop.login1"
	logindPath    = "/org/freedesktop/login1"
	logindManager = logindName + ".Manager"
	// retryEvery spaces the tries to reach the bus or to take the lock.
	retryEvery = 3 * time.Second
)

// Holder is told what happens to the delay lock.
type Holder = port.Holder

// HoldShutdowns keeps a delay lock until the context ends, and takes it again
// whenever D-Bus or logind has been away.
func HoldShutdowns(ctx context.Context, holder Holder) {
	h := &hold{Holder: holder}
	defer h.release()
	every(ctx, retryEvery, func() {
		err := h.listen(ctx)
		// A lock whose signal cannot be heard would only waste the shutdown's time.
		if h.done == nil {
			h.release()
		} else {
			h.awaitShutdown(ctx)
		}
		h.Locked(err)
	})
}

type hold struct {
	Holder
	lock *os.File
	// done is closed when the Shutdown call under way returns.
	done      chan struct{}
	preparing bool
}

func (h *hold) release() {
	if h.lock != nil {
		_ = h.lock.Close()
		h.lock = nil
	}
}

func (h *hold) awaitShutdown(ctx context.Context) {
	select {
	case <-h.done:
	case <-ctx.Done():
	}
	h.done = nil
	h.release()
}

func (h *hold) listen(ctx context.Context) error {
	conn, disconnect, err := connectBus(ctx)
	if err != nil {
		return err
	}
	defer disconnect()
	signals := make(chan *dbus.Signal, 8)
	conn.Signal(signals)
	// Subscribing comes first, so that a shutdown cannot begin unseen.
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	err = conn.AddMatchSignalContext(callCtx, dbus.WithMatchSender(logindName),
		dbus.WithMatchInterface(logindManager), dbus.WithMatchMember("PrepareForShutdown"))
	cancel()
	if err != nil {
		return fmt.Errorf("cannot listen to logind: %w", err)
	}
	for {
		var retry <-chan time.Time
		if h.lock == nil && h.done == nil {
			h.take(ctx, conn)
		}
		if h.lock == nil {
			retry = time.After(retryEvery)
		}
		select {
		case signal, open := <-signals:
			if !open {
				return errors.New("the connection to D-Bus was lost")
			}
			if starting, ok := shutdownSignal(ctx, conn, signal); ok {
				h.prepare(ctx, starting)
			}
		case <-h.done:
			h.awaitShutdown(ctx)
		case <-retry:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (h *hold) take(ctx context.Context, conn *dbus.Conn) {
	if preparing, err := logindProperty[bool](ctx, conn, "PreparingForShutdown"); err == nil && preparing {
		h.Locked(errors.New("the host is shutting down"))
		h.prepare(ctx, true)
		return
	}
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var fd dbus.UnixFD
	err := conn.Object(logindName, logindPath).CallWithContext(callCtx, logindManager+".Inhibit", 0,
		"shutdown", "drainhold", "Draining this Nomad node", "delay").Store(&fd)
	if err != nil {
		h.Locked(fmt.Errorf("logind did not give a delay lock: %w", err))
		return
	}
	// A plugin that inherited the lock would hold the shutdown.
	syscall.CloseOnExec(int(fd))
	h.lock, h.preparing = os.NewFile(uintptr(fd), "delay lock"), false
	h.Locked(nil)
}

func (h *hold) prepare(ctx context.Context, starting bool) {
	if !starting {
		h.preparing = false
		h.Cancelled()
		return
	}
	if h.preparing || h.done != nil {
		return
	}
	done := make(chan struct{})
	h.preparing, h.done = true, done
	go func() {
		defer close(done)
		h.Shutdown(ctx)
	}()
}

// shutdownSignal checks the sender too: any user can address a signal to us,
// whatever we subscribed to.
func shutdownSignal(ctx context.Context, conn *dbus.Conn, signal *dbus.Signal) (starting, ok bool) {
	if signal.Name != logindManager+".PrepareForShutdown" || len(signal.Body) != 1 {
		return false, false
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var owner string
	err := conn.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetNameOwner", 0, logindName).Store(&owner)
	starting, ok = signal.Body[0].(bool)
	return starting, ok && err == nil && owner == signal.Sender
}

// connectBus bounds the handshake without bounding the connection, which its
// context owns.
func connectBus(ctx context.Context) (*dbus.Conn, func(), error) {
	ctx, disconnect := context.WithCancel(ctx)
	defer time.AfterFunc(callTimeout, disconnect).Stop()
	conn, err := dbus.ConnectSystemBus(dbus.WithContext(ctx), dbus.WithSignalHandler(dbus.NewSequentialSignalHandler()))
	if err != nil {
		disconnect()
		return nil, nil, fmt.Errorf("cannot reach D-Bus: %w", err)
	}
	return conn, disconnect, nil
}

func logindProperty[T any](ctx context.Context, conn *dbus.Conn, name string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var value T
	err := conn.Object(logindName, logindPath).CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, logindManager, name).Store(&value)
	return value, err
}

// Preparing reports whether logind is waiting for delay locks before a shutdown.
func Preparing(ctx context.Context) (bool, error) {
	conn, disconnect, err := connectBus(ctx)
	if err != nil {
		return false, err
	}
	defer disconnect()
	return logindProperty[bool](ctx, conn, "PreparingForShutdown")
}
