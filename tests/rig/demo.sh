#!/bin/sh
# SPDX-License-Identifier: MIT
# What `make demo` runs in the rig: three guests and a job of the host share two CPUs.
set -e

show() {
	echo "rig# $*"
	"$@"
}

# start SCOPE COMMAND...: runs a VMM in that cgroup, and waits until its guest runs.
start() {
	scope=/sys/fs/cgroup/machine.slice/$1
	shift
	mkdir "$scope"
	sh -c 'echo 0 >"$0/cgroup.procs"; exec "$@"' "$scope" "$@" --duration 0 --ready ready >/dev/null &
	read -r pid <ready
	vms="${vms:-} $pid"
}

mkfifo ready
mkdir /sys/fs/cgroup/machine.slice
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
echo +cpu >/sys/fs/cgroup/machine.slice/cgroup.subtree_control
start web01.scope vmm -name guest=web01 --pin 1 --weights 3,1 --halt 1000
# Its vCPU has real-time priority, and now and then a long piece of work.
start db01.scope /usr/bin/chrt -f 1 vmm -name guest=db01 --pin 1 --weights 9,1 --slice 6000 \
	--halt 250000
start ci01.scope vmm -name guest=ci01 --pin 0 --io 1
echo "10000 40000" >/sys/fs/cgroup/machine.slice/ci01.scope/cpu.max

# These guests are too small to run an agent, so tables name their processes.
printf 'cr3,pid,name\n0x20000,412,nginx\n0x21000,530,php-fpm\n' >web01.csv
printf 'cr3,pid,name\n0x20000,877,vacuumdb\n0x21000,640,postgres\n' >db01.csv
printf '#!/bin/sh\nexec spin --name backup --pin 0 --sleep 1000 --duration 400 >/dev/null\n' >backup
chmod +x backup

show modprobe ptwho
show ptwho record -o out/trace.ptwho --guest-table web01=web01.csv --guest-table db01=db01.csv \
	-- ./backup
# shellcheck disable=SC2086
kill $vms
show ptwho report --by stall --limit 3 out/trace.ptwho
echo
show ptwho report out/trace.ptwho
