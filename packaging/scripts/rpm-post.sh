# $1 is how many versions are installed: 1 on a first install, more in an upgrade.
create_group
if [ "$1" -eq 1 ] && command -v systemctl >/dev/null; then
	# shellcheck disable=SC2086 # A list of words.
	systemctl --quiet --no-reload preset $enabled_units || true
fi
if booted; then
	reload_systemd
	# Only the agent restarts. The hold and the sweep protect the host meanwhile.
	briefly systemctl try-restart drainhold.service
	for unit in drainhold-hold.service drainhold.service; do
		if systemctl is-enabled --quiet "$unit"; then
			briefly systemctl start "$unit"
		fi
	done
	report
fi
