package clouds

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	ec2    = "/latest/meta-data/"
	gce    = "/computeMetadata/v1/instance/"
	events = "/metadata/scheduledevents"
	vm     = "workers_3"
)

// fake is the metadata services of all three clouds and Auto Scaling, written from their documents.
type fake struct {
	mu   sync.Mutex
	keys map[string]string
	// told has Auto Scaling's actions and Azure's acknowledgements, and onRelease sees each word to go ahead.
	told      []string
	onRelease func()
	// fault, if set, answers in the service's place.
	fault http.HandlerFunc
}

func newFake() *fake {
	f := &fake{onRelease: func() {}}
	f.reset()
	return f
}

// reset withdraws every notice.
func (f *fake) reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.keys = map[string]string{
		ec2 + "instance-id": "i-0abc", ec2 + "placement/region": "eu-west-1", ec2 + "iam/security-credentials/": "worker",
		ec2 + "iam/security-credentials/worker":    `{"Code":"Success","AccessKeyId":"LAB","SecretAccessKey":"lab","Token":"lab","Expiration":"2099-01-01T00:00:00Z"}`,
		ec2 + "autoscaling/target-lifecycle-state": "InService", ec2 + "events/maintenance/scheduled": "[]",
		gce + "preempted": "FALSE", gce + "maintenance-event": "NONE", gce + "upcoming-maintenance": "NONE", gce + "scheduling/on-host-maintenance": "TERMINATE",
		events: `{"DocumentIncarnation":1,"Events":[]}`, "/metadata/instance/compute/name": vm,
	}
}

func (f *fake) with(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) set(key, value string) { f.with(func() { f.keys[key] = value }) }

func (f *fake) heard(word string) (times int) {
	f.with(func() { times = strings.Count(strings.Join(f.told, "\n"), word) })
	return times
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var (
		value string
		found bool
		fault http.HandlerFunc
	)
	f.with(func() { value, found = f.keys[r.URL.Path]; fault = f.fault })
	switch path := r.URL.Path; {
	case fault != nil:
		fault(w, r)
	case path == "/latest/api/token" && r.Method == http.MethodPut:
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", r.Header.Get("X-Aws-Ec2-Metadata-Token-Ttl-Seconds"))
		_, _ = io.WriteString(w, "token")
	case path == "/":
		f.autoScaling(w, r)
	case strings.HasPrefix(path, ec2) && r.Header.Get("X-Aws-Ec2-Metadata-Token") != "token":
		w.WriteHeader(http.StatusUnauthorized)
	case strings.HasPrefix(path, gce) && r.Header.Get("Metadata-Flavor") != "Google", strings.HasPrefix(path, "/metadata/") && r.Header.Get("Metadata") != "true":
		w.WriteHeader(http.StatusBadRequest)
	case path == events && r.Method == http.MethodPost:
		body, _ := io.ReadAll(r.Body)
		f.release(string(body))
	case !found:
		w.WriteHeader(http.StatusNotFound)
	default:
		_, _ = io.WriteString(w, value)
	}
}

func (f *fake) release(word string) {
	var seen func()
	f.with(func() { seen = f.onRelease })
	seen()
	f.with(func() { f.told = append(f.told, word) })
}

func (f *fake) autoScaling(w http.ResponseWriter, r *http.Request) {
	action, result := r.FormValue("Action"), ""
	switch {
	case !strings.Contains(r.Header.Get("Authorization"), "/autoscaling/aws4_request"):
		w.WriteHeader(http.StatusForbidden)
	case r.FormValue("Version") != "2011-01-01":
		w.WriteHeader(http.StatusBadRequest)
	case action == "DescribeAutoScalingInstances" && r.FormValue("InstanceIds.member.1") == "i-0abc":
		result = "<AutoScalingInstances><member><AutoScalingGroupName>workers</AutoScalingGroupName></member></AutoScalingInstances>"
	case r.FormValue("AutoScalingGroupName") != "workers" || r.FormValue("LifecycleHookName") != "drain" || !strings.HasPrefix(r.FormValue("InstanceId"), "i-"):
		http.Error(w, "<ErrorResponse><Error><Code>ValidationError</Code><Message>No active Lifecycle Action found</Message></Error></ErrorResponse>", http.StatusBadRequest)
		return
	case action == "CompleteLifecycleAction":
		f.release(action + " " + r.FormValue("LifecycleActionResult"))
	default:
		f.with(func() { f.told = append(f.told, action) })
	}
	_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult>%s</%[1]sResult></%[1]sResponse>", action, result)
}

func in(d time.Duration, layout string) string { return time.Now().Add(d).UTC().Format(layout) }

func (f *fake) spot(after time.Duration) {
	f.set(ec2+"spot/instance-action", fmt.Sprintf(`{"action":"terminate","time":%q}`, in(after, time.RFC3339)))
}

func (f *fake) scheduled(code string, after time.Duration) {
	f.set(ec2+"events/maintenance/scheduled",
		fmt.Sprintf(`[{"Code":%q,"State":"active","EventId":"event-%[1]s","NotBefore":%q}]`, code, in(after, "2 Jan 2006 15:04:05 GMT")))
}

func (f *fake) azure(kind string, after time.Duration, vms ...string) {
	names, _ := json.Marshal(vms)
	f.set(events, fmt.Sprintf(`{"DocumentIncarnation":2,"Events":[{"EventId":"id-%s","EventType":%[1]q,"EventStatus":"Scheduled","Resources":%s,"NotBefore":%q}]}`,
		kind, names, in(after, http.TimeFormat)))
}
