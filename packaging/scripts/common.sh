#!/bin/sh
# Nothing here drains the node: the hooks act only while the host is stopping.
set -e

enabled_units="drainhold.service drainhold-hold.service drainhold-boot.service"

booted() { [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; }

need_systemd() {
	booted || return 0
	version=$(systemctl --version | sed -n '1s/^systemd \([0-9][0-9]*\).*/\1/p')
	if [ "${version:-239}" -lt 239 ]; then
		echo "drainhold: systemd $version cannot hold a shutdown for a drain; upgrade to systemd 239 or later" >&2
		exit 1
	fi
}

create_group() {
	if command -v systemd-sysusers >/dev/null; then
		systemd-sysusers ${DPKG_ROOT:+--root="$DPKG_ROOT"} drainhold.conf >/dev/null 2>&1 ||
			echo "drainhold: cannot create the drainhold group, so only root can ask the agent" >&2
	fi
}

# logind reads its drop-ins on SIGHUP, not on daemon-reload.
reload_systemd() {
	systemctl daemon-reload || true
	systemctl kill --kill-who=main --signal=HUP systemd-logind.service 2>/dev/null || true
}

# The agent may have hidden the package's drop-in for logind.
removed() {
	rm -f /run/systemd/logind.conf.d/zz-drainhold.conf
	reload_systemd
}

# The agent's start waits for Nomad's, which at a first boot may wait for this install.
# The job stays queued when the wait is given up.
briefly() { timeout 20 "$@" || true; }

# Passes on what the agent lacks, such as a token. It is the agent that is
# asked, because it has read drainhold.env.
report() {
	systemctl is-active --quiet drainhold.service || return 0
	for _ in 1 2 3; do
		status=$(timeout 5 env -i /usr/bin/drainhold status 2>/dev/null) || return 0
		[ "$status" = "waiting for Nomad" ] || break
		sleep 1
	done
	printf '%s\n' "$status" | sed -n '1s/^/drainhold: /p; s/^problem: /drainhold: &/p'
	case $status in *"no token is set"*)
		echo "drainhold: no shutdown can drain this node until a token is in /etc/drainhold/drainhold.env"
		echo "drainhold: and drainhold.service is restarted. The policies are in /usr/share/drainhold/acl."
		;;
	esac
}

