if [ "$1" = remove ] && booted; then
	reload_systemd
fi
if [ "$1" = purge ]; then
	if command -v deb-systemd-helper >/dev/null; then
		# shellcheck disable=SC2086 # A list of words.
		deb-systemd-helper purge $enabled_units >/dev/null || true
	fi
	rm -rf "${DPKG_ROOT:-}/var/lib/drainhold" "${DPKG_ROOT:-}/run/drainhold"
fi
