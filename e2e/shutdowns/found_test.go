package shutdowns

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

// ownAddress keeps Nomad off the loopback address.
const ownAddress = `bind_addr = "{{ GetPrivateIP }}"` + "\n"

func renameNomadsUnit(guest *lab.Guest) {
	guest.Sh(`systemctl disable --now nomad; cd /lib/systemd/system; mv nomad.service nomad-client.service
		systemctl daemon-reload; systemctl enable --now nomad-client`)
	guest.WaitReady()
}

// Past logind only the units' order keeps Nomad alive for the drain.
func TestNomadOnItsOwnAddressUnderAnotherUnitIsHeldWithOnlyAToken(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None, ACL: true, Consul: true}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{ClientHCL: ownAddress + `consul { address = "{{ GetPrivateIP }}:8500" }`})
		renameNomadsUnit(guest)
		guest.Env = []string{"NOMAD_TOKEN=" + l.Token}
		install(l, guest, "")
		web := job("web", lab.Service, 3*time.Second)
		web.Register = lab.InConsul
		allocs := place(l, guest, web)
		guest.Exec("drainhold", "status", "-address", guest.Addr).WantExit(0)

		guest.Sh("systemctl start --no-block poweroff.target")
		guest.WaitOff()

		wantDrained(l, allocs)
		wantLog(l, guest, holdUnit, "verdict: clear")
	})
}
