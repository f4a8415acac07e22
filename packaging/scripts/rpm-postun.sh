if [ "$1" -eq 0 ] && booted; then
	reload_systemd
fi
