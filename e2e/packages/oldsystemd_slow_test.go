//go:build slow

package packages

import (
	"testing"

	"github.com/drainhold/drainhold/e2e/internal/lab"
)

func TestThePackagesRefuseAnOldSystemd(t *testing.T) {
	lab.Run(t, lab.Options{Clients: lab.None}, func(l *lab.Lab) {
		guest := l.AddGuest(lab.GuestOptions{})
		// rpm gives its scripts a PATH of its own, so the program itself is replaced.
		guest.Sh(`mv /bin/systemctl /bin/systemctl.real; printf '#!/bin/sh\necho systemd 219\n' >/bin/systemctl; chmod +x /bin/systemctl`)
		for _, m := range managers {
			result := guest.Exec("sh", "-c", m.install+" "+l.Package(m.format, lab.PackageVersion)).WantExit(1)
			lab.WantText(l, result.Stderr, "systemd 219", "239 or later")
			guest.Sh("test ! -e /usr/bin/drainhold")
		}
	})
}
