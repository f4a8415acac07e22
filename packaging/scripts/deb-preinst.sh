case $1 in install | upgrade) need_systemd ;; esac
