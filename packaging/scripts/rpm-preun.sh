# $1 is how many versions will be left: 0 unless this is an upgrade.
if [ "$1" -eq 0 ] && command -v systemctl >/dev/null; then
	# shellcheck disable=SC2086 # A list of words.
	systemctl --quiet --no-reload disable $enabled_units drainhold-reboot.timer || true
	if booted; then
		# shellcheck disable=SC2086
		systemctl stop $enabled_units drainhold-sweep.service drainhold-reboot.timer || true
	fi
fi
