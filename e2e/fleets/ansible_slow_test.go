//go:build slow

package fleets

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// controller gives Ansible an ordinary user with sudo on each guest, and none of this host's settings.
// What it returns runs one of Ansible's programs.
func controller(l *lab.Lab, guests []*lab.Guest) func(program string, args ...string) lab.Result {
	l.Helper()
	home := l.Path("ansible")
	settings := l.WriteFile("ansible/ansible.cfg", fmt.Sprintf(`[defaults]
inventory = %[1]s/inventory
remote_user = deploy
private_key_file = %[1]s/key
interpreter_python = /usr/bin/python3
timeout = 60
[ssh_connection]
ssh_args = -F /dev/null -o IdentitiesOnly=yes -o IdentityAgent=none -o UserKnownHostsFile=%[1]s/known_hosts -o ControlMaster=auto -o ControlPersist=60s
`, home))
	l.Exec("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home+"/key").WantExit(0)
	key, err := os.ReadFile(home + "/key.pub")
	l.Must(err)
	inventory, known := "[nomad_clients]\n", ""
	for _, g := range guests {
		g.Sh("useradd --create-home deploy; echo 'deploy ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/deploy")
		g.WriteFile("/home/deploy/.ssh/authorized_keys", string(key))
		inventory += g.Name + " ansible_host=" + g.IP + "\n"
		known += g.IP + " " + readFile(g, "/etc/ssh/ssh_host_ed25519_key.pub")
	}
	l.WriteFile("ansible/inventory", inventory)
	l.WriteFile("ansible/known_hosts", known)
	return func(program string, args ...string) lab.Result {
		l.Helper()
		return l.Exec(append([]string{"env", "-i", "PATH=" + os.Getenv("PATH"), "LC_ALL=C.UTF-8", "HOME=" + home, "ANSIBLE_CONFIG=" + settings, program}, args...)...)
	}
}

func TestThePlaybookInstallsConfiguresAndRollsAFleetOverSSH(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true, Timeout: 20 * time.Minute}, func(l *lab.Lab) {
		l.NeedPrograms("ansible-playbook", "ssh", "ssh-keygen")
		guests := l.AddGuests(2, lab.GuestOptions{SSH: true})
		ansible, playbook := controller(l, guests), l.Checkout("packaging", "ansible", "drainhold.yml")
		token := l.NewToken(l.ShippedPolicy("nomad-drainhold.hcl")).SecretID
		install := []string{
			playbook, "-v", "--diff", "-e", "drainhold_package=" + l.Package("deb", lab.PackageVersion),
			"-e", "drainhold_settings=" + l.WriteFile("drainhold.hcl", logged("veto", "before_drain", "test ! -e /run/veto")),
			"-e", "drainhold_env=" + l.WriteFile("drainhold.env", "NOMAD_TOKEN="+token+"\n"),
		}
		boots := map[*lab.Guest]string{}
		wantRebooted := func(want bool) {
			l.Helper()
			for _, g := range guests {
				if boot := g.BootID(); boots[g] != "" && (boot != boots[g]) != want || !g.Eligible() {
					l.Fatalf("%s: eligible: %t; rebooted: %t", g.Name, g.Eligible(), boot != boots[g])
				}
				boots[g] = g.BootID()
			}
		}
		wantRebooted(false)

		if out := ansible("ansible-playbook", install...).WantExit(0); strings.Contains(out.Stdout+out.Stderr, token) {
			l.Errorf("Ansible has shown the token")
		}
		if again := ansible("ansible-playbook", install...).WantExit(0).Stdout; len(regexp.MustCompile(`changed=0 +unreachable=0`).FindAllString(again, -1)) != len(guests) {
			l.Errorf("a second run has changed something:\n%s", again)
		}
		ansible("ansible-playbook", playbook, "--tags", "roll", "-e", `{"drainhold_reboot_flags": ["-if-required"]}`).WantExit(0)
		guests[0].Sh("touch /run/veto")
		lab.WantText(l, ansible("ansible-playbook", playbook, "--tags", "roll").WantExit(2).Stdout, "failed with exit status 1")
		wantRebooted(false)

		guests[0].Sh("rm /run/veto")
		roll := ansible("ansible-playbook", playbook, "--tags", "roll", "-e", `{"drainhold_reboot_flags": ["-m", "it's $HOME; night"]}`).WantExit(0)
		l.Logf("the roll took %s", roll.Took())
		wantHolders(l)
		wantRebooted(true)
		lab.WantText(l, guests[0].Sh("drainhold report"), "message: it's $HOME; night")

		// The command module needs the host for one more round trip after the command.
		out := ansible("ansible", "nomad_clients", "--become", "--args", "drainhold reboot").WantExit(0).Stdout
		if strings.Count(out, "| CHANGED | rc=0") != len(guests) {
			l.Errorf("Ansible says:\n%s", out)
		}
		for _, g := range guests {
			g.WaitRebooted(boots[g])
		}
		awaitFree(l)
		wantRebooted(true)
	})
}
