package lab_test

import (
	"bufio"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
	"github.com/drainhold/drainhold/e2e/internal/lab/sandbox"
)

// endingVar turns TestLabLeavesNothingBehind into the lab that it watches.
const endingVar = "LAB_TEST_ENDING"

// hostSetting is the value of the variables that must not reach the lab.
const hostSetting = "set-on-the-host"

func TestLabLeavesNothingBehind(t *testing.T) {
	if ending := os.Getenv(endingVar); ending != "" {
		runDoomedLab(t, ending)
		return
	}
	for _, c := range []struct{ ending, sandbox, want string }{
		{"interrupt", "", "lab is up"},
		{"failure", "shared", "---- nomad-client-1 ----"},
		{"timeout", "", "took more than"},
	} {
		t.Run(c.ending, func(t *testing.T) {
			t.Parallel()
			tmp, err := os.MkdirTemp("", "") // short, for the sockets in it
			if err != nil {
				t.Fatal(err)
			}
			defer os.RemoveAll(tmp)
			if err := os.Chmod(tmp, 0o755); err != nil {
				t.Fatal(err)
			}
			output, cgroup := watchDoomedLab(t, c.ending, "TMPDIR="+tmp, "LAB_TEST_MARK="+tmp, "DRAINHOLD_LAB_SANDBOX="+c.sandbox)
			if strings.Contains(output, "--- SKIP") {
				t.Skip("the lab cannot run here")
			}
			if !strings.Contains(output, c.want) || strings.Contains(output, "leaked") {
				t.Errorf("want %q and no leak in the output:\n%s", c.want, output)
			}
			for limit := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
				left := leftovers(tmp, cgroup)
				if len(left) == 0 {
					return
				}
				if time.Now().After(limit) {
					t.Fatalf("left behind: %v", left)
				}
			}
		})
	}
}

func runDoomedLab(t *testing.T, ending string) {
	opts := lab.Options{Clients: 1}
	if ending == "timeout" {
		opts.Timeout = time.Second
	}
	lab.Run(t, opts, func(l *lab.Lab) {
		for _, variable := range os.Environ() {
			if strings.HasSuffix(variable, hostSetting) {
				t.Errorf("leaked into the lab: %s", variable)
			}
		}
		l.Clients[0].Place(lab.Job{Name: "web"}, lab.Job{Name: "plain", Driver: lab.RawExec})
		for _, container := range l.Clients[0].Containers() {
			l.Must(l.Docker.API.PauseContainer(container.ID))
		}
		if ending == "failure" {
			t.Fatal("on purpose")
		}
		fmt.Println("lab is up")
		l.Clients[0].Wait()
	})
}

// watchDoomedLab returns the lab's output, and the name of its cgroup if it was seen to have one.
func watchDoomedLab(t *testing.T, ending string, env ...string) (output, cgroup string) {
	cmd := exec.Command(os.Args[0], "-test.run=^TestLabLeavesNothingBehind$", "-test.v")
	cmd.Env = append(append(os.Environ(), env...), endingVar+"="+ending, "DRAINHOLD_LAB_LOGS=")
	for _, name := range []string{"NOMAD_ADDR", "CONSUL_HTTP_ADDR", "DOCKER_HOST", "DRAINHOLD_SOCKET", "DBUS_SYSTEM_BUS_ADDRESS", "NOTIFY_SOCKET", "ftp_proxy"} {
		cmd.Env = append(cmd.Env, name+"="+hostSetting)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		output += lines.Text() + "\n"
		if strings.Contains(lines.Text(), "lab is up") {
			keeper := sandbox.Children(cmd.Process.Pid)[0]
			cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", sandbox.Children(keeper)[0]))
			cgroup = regexp.MustCompile(`drainhold-lab-\w+`).FindString(string(cgroups))
			if err := syscall.Kill(-cmd.Process.Pid, syscall.SIGINT); err != nil {
				t.Error(err)
			}
		}
	}
	if cmd.Wait() == nil && !strings.Contains(output, "--- SKIP") {
		t.Errorf("the doomed lab passed:\n%s", output)
	}
	return output, cgroup
}

// leftovers lists the files in tmp, the processes that name it, and the cgroups with this name.
func leftovers(tmp, cgroup string) []string {
	left, _ := filepath.Glob(tmp + "/*")
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		args, _ := os.ReadFile(process + "/cmdline")
		env, _ := os.ReadFile(process + "/environ")
		if strings.Contains(string(args)+string(env), tmp) {
			left = append(left, string(args))
		}
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == cgroup {
			left = append(left, path)
		}
		return nil
	})
	return left
}
