package allocwatch

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

func decode[T any](t *testing.T, data string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(data), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestAnAllocationIsReducedToWhatADrainNeeds(t *testing.T) {
	wire := decode[wireAlloc](t, `{
		"ID": "a", "Namespace": "shop", "Name": "db.main[2]", "JobID": "db", "TaskGroup": "main", "ModifyIndex": 7,
		"DesiredStatus": "stop", "ClientStatus": "running", "NextAllocation": "b",
		"DesiredTransition": {"Migrate": true}, "DeploymentStatus": null, "NetworkStatus": {"Address": "172.26.64.2"},
		"AllocatedResources": {"Shared": {"Ports": [{"Value": 20001, "To": 5432, "HostIP": "::1"}]}},
		"TaskStates": {"db": {"State": "running"}},
		"Job": {"Type": "service", "Priority": 70, "VaultToken": "hunter2", "TaskGroups": [
			{"Name": "other", "Tasks": [{"Name": "csi", "CSIPluginConfig": {"ID": "x"}}]},
			{"Name": "main", "Count": 3, "ShutdownDelay": 2000000000, "Migrate": {"MaxParallel": 2}, "EphemeralDisk": {"Migrate": true},
			 "Services": [{"Name": "db", "Provider": "nomad"}],
			 "Volumes": {"a": {"Type": "csi", "Source": "data", "PerAlloc": true}, "b": {"Type": "host", "Source": "certs"}},
			 "Tasks": [
				{"Name": "db", "Driver": "docker", "KillTimeout": 300000000000, "Env": {"PASSWORD": "hunter2"}, "Services": [{"Provider": ""}]},
				{"Name": "tidy", "Driver": "exec", "KillTimeout": 5000000000, "Lifecycle": {"Hook": "poststop"}}]}]}}`)
	want := drain.Alloc{
		ID: "a", Namespace: "shop", Job: "db", Group: "main", Type: drain.Service, Priority: 70, Index: 7,
		Status: drain.Running, Unwanted: true, Marked: true, Next: "b", Unstarted: true, ShutdownDelay: 2 * time.Second, Count: 3, MaxParallel: 2,
		Plugin: true, NomadServices: true, NomadServiceNames: []string{"db"}, ConsulServices: true, MigratesDisk: true,
		Volumes: []string{"data[2]"}, HostVolumes: []string{"certs"}, Addresses: []string{"172.26.64.2:5432", "[::1]:20001"},
		Tasks: []drain.Task{
			{Name: "db", Driver: "docker", KillTimeout: 30 * time.Second, State: drain.TaskRunning},
			{Name: "tidy", Driver: "exec", KillTimeout: 5 * time.Second, Poststop: true},
		},
	}
	if got := wire.reduce(30 * time.Second); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestATasksEndingIsReadFromItsEvents(t *testing.T) {
	events := strings.NewReplacer(
		"start", `{"Type": "Started"}`, "stop", `{"Type": "Killing"}`, "exit0", `{"Type": "Terminated"}`,
		"told@3s", `{"Type": "Killing", "Time": 3000000000}`, "skip", `{"Type": "Skipping shutdown delay"}`,
		"exit@2s", `{"Type": "Terminated", "Time": 2000000000}`, "exit@9s", `{"Type": "Terminated", "Time": 9000000000}`,
		"lost@7s", `{"Type": "Terminated", "Time": 7000000000, "ExitCode": -1, "Message": "executor: error waiting on process: EOF"}`,
		"lost@8s", `{"Type": "Terminated", "Time": 8000000000, "ExitCode": -1, "Message": "executor: error waiting on process: EOF"}`,
		"old@8s", `{"Type": "Terminated", "Time": 8000000000, "Message": "executor: error waiting on process: EOF"}`,
		"exit137", `{"Type": "Terminated", "ExitCode": 137}`,
		"oom", `{"Type": "Terminated", "ExitCode": 137, "Details": {"oom_killed": "true"}}`)
	for history, want := range map[string][2]bool{
		"start,exit0":                 {false, false},
		"start,exit0,stop":            {false, false},
		"start,exit137":               {false, false},
		"start,stop,exit0":            {true, false},
		"start,stop,exit137":          {true, true},
		"start,stop,oom":              {true, false},
		"start,stop,exit137,start":    {false, false},
		"start,stop,exit137,stop,oom": {true, true},
		"start,told@3s,exit@9s":       {true, false},
		"start,told@3s,lost@7s":       {true, false},
		"start,told@3s,lost@8s":       {true, true},
		"start,told@3s,skip,lost@7s":  {true, true},
		"start,told@3s,old@8s":        {true, true},
		"start,lost@8s":               {false, false},
		"start,exit@2s,told@3s":       {false, false},
		"start,exit@9s,told@3s":       {true, false},
	} {
		state := decode[wireTaskState](t, `{"Events": [`+events.Replace(history)+`]}`)
		if signalled, killed := state.ending(time.Second, 4*time.Second); [2]bool{signalled, killed} != want {
			t.Errorf("%s: signalled %v and killed %v, want %v", history, signalled, killed, want)
		}
	}
}

func TestAReplacementThatFailedIsUnhealthyWithOrWithoutAVerdict(t *testing.T) {
	for fields, want := range map[string]bool{
		`"ClientStatus": "failed", "DeploymentStatus": null`:                true,
		`"ClientStatus": "running", "DeploymentStatus": {"Healthy": false}`: true,
		`"ClientStatus": "running", "DeploymentStatus": null`:               false,
		`"ClientStatus": "failed", "NextAllocation": "b"`:                   false,
	} {
		if wire := decode[wireAlloc](t, `{"DesiredStatus": "run", `+fields+`}`); wire.unhealthy() != want {
			t.Errorf("%s: want unhealthy %v", fields, want)
		}
	}
}

func TestDockersSettingsAreReadFromHCLAndJSON(t *testing.T) {
	for raw, keeps := range map[string]bool{
		`{"endpoint": "unix:///d", "gc": [{"container": false}]}`:   true,
		`{"endpoint": "unix:///d", "gc": {"container": false}}`:     true,
		`{"endpoint": "unix:///d", "gc": [{"image": false}]}`:       false,
		`{"endpoint": "unix:///d", "gc": [{"container": "false"}]}`: true,
		`{"endpoint": "unix:///d"}`:                                 false,
	} {
		var host Host
		if readDockerConfig(&host, json.RawMessage(raw)); host.KeepsContainers != keeps || host.DockerEndpoint != "unix:///d" {
			t.Errorf("%s gave %+v", raw, host)
		}
	}
}

func TestVersionsCompareByNumber(t *testing.T) {
	for version, want := range map[string]bool{"1.3.14": false, "1.4.9": false, "1.5.0": true, "1.11.3": true, "v2.0.0": true, "": true} {
		if got := (Host{Version: version}).AtLeast(1, 5); got != want {
			t.Errorf("%q at least 1.5: got %v", version, got)
		}
	}
}
