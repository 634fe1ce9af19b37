#!/bin/sh
# SPDX-License-Identifier: MIT
# What `make demo` runs in the rig: two guests share a CPU, and the host has work of its own.
set -e

show() {
	echo "rig# $*"
	"$@"
}

mkfifo ready
vmm -name guest=web01 --vcpus 2 --pin 0,1 --weights 3,1 --halt 1000 --duration 0 --ready ready \
	>/dev/null &
read -r web <ready
vmm -name guest=db01 --pin 1 --weights 2,1,1 --io 2 --duration 0 --ready ready >/dev/null &
read -r db <ready

printf '#!/bin/sh\nexec spin --name backup --pin 0 --sleep 1000 --duration 300 >/dev/null\n' >backup
chmod +x backup

show modprobe ptwho
show ptwho record -o out/trace.ptwho -- ./backup
kill "$web" "$db"
show ptwho report out/trace.ptwho
