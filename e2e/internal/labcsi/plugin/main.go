// Plugin is the lab's CSI plugin. It publishes a volume as a plain directory, which
// keeps no data but needs no privileged container.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/drainhold/drainhold/e2e/internal/labcsi/wire"
)

var (
	mode     = flag.String("mode", "node", "controller or node")
	nodeName = flag.String("node", "", "the `name` of this node")
	socket   = flag.String("socket", "/csi/csi.sock", "listen on this `path`")
	staging  = flag.Bool("staging", false, "have volumes staged before they are published")
	dir      = flag.String("dir", "", "the `directory` of the log and the faults")
)

func main() {
	flag.Parse()
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, identity{})
	switch *mode {
	case "controller":
		csi.RegisterControllerServer(server, controller{})
	case "node":
		csi.RegisterNodeServer(server, node{})
	default:
		log.Fatalf("-mode is %q; give controller or node", *mode)
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	_ = os.Remove(*socket)
	listener, err := net.Listen("unix", *socket)
	if err != nil {
		log.Fatal(err)
	}
	record(wire.Entry{Method: wire.Start, Phase: wire.Done, Node: *nodeName})
	go func() { log.Fatal(server.Serve(listener)) }()

	// Calls under way are cut off, which is the harm in stopping a plugin early.
	<-stop
	record(wire.Entry{Method: wire.Stop, Phase: wire.Done, Node: *nodeName})
}

// perform logs a call, and does its work unless a fault is in the way.
func perform(ctx context.Context, call wire.Entry, work func() error) error {
	call.Phase = wire.Began
	record(call)
	err := suffer(ctx, call)
	if err == nil {
		err = work()
	}
	call.Phase = wire.Done
	if err != nil {
		call.Phase, call.Error = wire.Failed, err.Error()
		err = status.Error(codes.Internal, err.Error())
	}
	record(call)
	return err
}

func suffer(ctx context.Context, call wire.Entry) error {
	for began := time.Now(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		var fault wire.Fault
		if text, err := os.ReadFile(filepath.Join(*dir, call.Method.FaultFile())); err == nil {
			if err := json.Unmarshal(text, &fault); err != nil {
				return err
			}
		}
		if fault.Spare == call.Volume {
			return nil
		}
		if time.Since(began) < fault.Delay {
			continue
		}
		if fault.Fail {
			return errors.New("the scenario made this call fail")
		}
		return nil
	}
	return ctx.Err()
}

// record relies on a single append to keep the lines of several plugins whole.
func record(entry wire.Entry) {
	entry.Time, entry.Mode = time.Now(), *mode
	file, err := os.OpenFile(filepath.Join(*dir, wire.LogFile), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	if err := json.NewEncoder(file).Encode(entry); err != nil {
		log.Fatal(err)
	}
}
