if [ "$1" = remove ] && booted; then
	# shellcheck disable=SC2086 # A list of words.
	deb-systemd-invoke stop $enabled_units drainhold-sweep.service drainhold-reboot.timer || true
fi
