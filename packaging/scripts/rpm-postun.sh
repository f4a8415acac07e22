if [ "$1" -eq 0 ] && booted; then
	removed
fi
