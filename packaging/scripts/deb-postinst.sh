case $1 in configure | abort-upgrade | abort-deconfigure | abort-remove)
	create_group
	for unit in $enabled_units; do
		# was-enabled is true on a first install, and false once an administrator has disabled the unit.
		if deb-systemd-helper --quiet was-enabled "$unit"; then
			deb-systemd-helper enable "$unit" >/dev/null || true
		else
			deb-systemd-helper update-state "$unit" >/dev/null || true
		fi
	done
	if booted; then
		reload_systemd
		# Only the agent restarts. The hold and the sweep protect the host meanwhile.
		briefly deb-systemd-invoke try-restart drainhold.service
		briefly deb-systemd-invoke start drainhold-hold.service drainhold.service
		report
	fi
	;;
esac
