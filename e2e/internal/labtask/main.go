// Labtask is the workload of every job in the lab. With no flags it runs until it is signalled.
package main

import (
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

var (
	eventFile     = flag.String("events", "", "append what happens to this `file`")
	stopTakes     = flag.Duration("stop-takes", 0, "time from the signal to the exit")
	ignoreSignals = flag.Bool("ignore-signals", false, "record signals, but do not exit")
	finishAfter   = flag.Duration("finish-after", 0, "exit unasked after this time")
	exitCode      = flag.Int("exit-code", 0, "status to exit with")
	httpAddr      = flag.String("http", "", "serve the allocation's ID on this `address`; ?wait=2s slows a reply")
)

// realTime3 is SIGRTMIN+3.
const realTime3 = syscall.Signal(37)

func main() {
	flag.Parse()
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, realTime3)
	if *httpAddr != "" {
		serve(*httpAddr)
	}
	record("started", "")

	var finished, stopped <-chan time.Time
	if *finishAfter > 0 {
		finished = time.After(*finishAfter)
	}
	for {
		select {
		case sig := <-signals:
			record("signalled", sig.String())
			if stopped == nil && !*ignoreSignals {
				stopped = time.After(*stopTakes)
			}
		case <-finished:
			exit("finished")
		case <-stopped:
			exit("stopped")
		}
	}
}

func exit(why string) {
	record("exited", why)
	os.Exit(*exitCode)
}

func serve(addr string) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if wait, err := time.ParseDuration(r.FormValue("wait")); err == nil {
				time.Sleep(wait)
			}
			fmt.Fprintln(w, os.Getenv("NOMAD_ALLOC_ID"))
		})))
	}()
}

// record writes the line that lab.Events parses. A single append keeps the lines of many tasks whole.
func record(kind, detail string) {
	line := strings.Join([]string{
		time.Now().UTC().Format(time.RFC3339Nano), kind, detail,
		os.Getenv("LAB_NODE"), os.Getenv("NOMAD_ALLOC_ID"), os.Getenv("NOMAD_TASK_NAME"), os.Getenv("NOMAD_JOB_NAME"),
	}, "\t") + "\n"
	if *eventFile != "" {
		file, err := os.OpenFile(*eventFile, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			log.Fatal(err)
		}
		defer file.Close()
		if _, err := file.WriteString(line); err != nil {
			log.Fatal(err)
		}
	}
	// The reader of stdout may have died with Nomad, which must not end the task.
	signal.Ignore(syscall.SIGPIPE)
	fmt.Print(line)
}
