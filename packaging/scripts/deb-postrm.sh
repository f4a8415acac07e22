if [ "$1" = remove ] && booted; then
	removed
fi
if [ "$1" = purge ]; then
	if command -v deb-systemd-helper >/dev/null; then
		# shellcheck disable=SC2086 # A list of words.
		deb-systemd-helper purge $enabled_units >/dev/null || true
	fi
	# The helper knows only the links that it made itself.
	rm -f "${DPKG_ROOT:-}/etc/systemd/system/timers.target.wants/drainhold-reboot.timer"
	rm -rf "${DPKG_ROOT:-}/var/lib/drainhold" "${DPKG_ROOT:-}/run/drainhold"
fi
