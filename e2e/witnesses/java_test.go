//go:build slow

package witnesses

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/internal/procs"
	"github.com/drainhold/drainhold/witness"
)

const sleeper = `class Sleeper { public static void main(String[] args) throws Exception { Thread.sleep(Long.MAX_VALUE); } }`

func TestProcessWitnessFindsAJavaTask(t *testing.T) {
	lab.Run(t, lab.Options{Clients: 1, NoDocker: true}, findJavaTask)
}

func findJavaTask(l *lab.Lab) {
	l.NeedTaskCgroups("javac")
	javac, err := exec.LookPath("javac")
	l.Must(err)
	javac, err = filepath.EvalSymlinks(javac)
	l.Must(err)
	home := filepath.Dir(filepath.Dir(javac))
	client := l.Clients[0]
	libraries := l.Exec("sh", "-c", `ldd "$0"/bin/java "$0"/lib/server/libjvm.so`, home).WantExit(0).Stdout
	settings, _ := filepath.Glob("/etc/java-*")
	chroot := fmt.Sprintf("%q = \"/Sleeper.java\"\n", l.WriteFile("Sleeper.java", sleeper))
	paths := slices.Concat([]string{home, "/etc/passwd"}, settings, regexp.MustCompile(`/lib\S*/\S+\.so\.\d+`).FindAllString(libraries, -1))
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		chroot += fmt.Sprintf("%q = %q\n", path, path)
	}
	client.Stop()
	l.WriteFile(client.Name+"/config/java.hcl", "client {\noptions = { \"driver.allowlist\" = \"raw_exec,java\" }\nchroot_env {\n"+chroot+"}\n}")
	client.Start()
	l.Eventually("the java driver", func() bool { return client.Info().Drivers["java"] != nil })
	placed := l.Submit(lab.Job{Name: "jvm", MinHealthy: time.Second, Edit: func(job *nomad.Job) {
		task := job.TaskGroups[0].Tasks[0]
		task.Driver, task.Config, task.Resources.MemoryMB = "java", nil, new(512)
		task.SetConfig("class", "/Sleeper.java")
	}})[0]
	client.Kill()
	running := func() bool { return strings.Contains(l.Exec("ps", "-eo", "args").Stdout, "java /Sleeper.java") }
	l.Consistently(3*time.Second, "the JVM to run", running)

	w := procs.New(procs.Config{AllocDir: func() string { return filepath.Join(client.DataDir, "alloc") }})
	alloc := witness.Alloc{ID: placed.ID, Type: drain.Service, Status: drain.Lost, Tasks: []drain.Task{{Name: "task", Driver: "java", KillTimeout: 3 * time.Second}}}
	l.Must(w.Clear(context.Background(), alloc, onlyLeftover(l, w, alloc, "1 process running")))
	if found, err := askWitness(w, alloc); err != nil || len(found.Leftovers)+len(found.Doubts)+len(found.Notes) > 0 || running() {
		l.Errorf("after Clear the witness gave %+v, %v, and the JVM runs: %v", found, err, running())
	}
}
