# Process 1. It reaps orphans, as bash does for any child, and ends the sandbox once the host is gone.
# An engine's own init would end when its child did, and `kill -9 -1` reaches that child. From inside,
# the kernel lets only those signals reach process 1 that it handles, so it must handle none.
#
# sandbox/proc_stat.bash comes first.
# $1: seconds to wait for the host's first session. $2: seconds to wait for it to come back.
trap '' HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV USR2 PIPE ALRM TERM XCPU XFSZ VTALRM SYS
exec 2>/dev/null
# Left unreaped, these two would count toward the limit on processes, and pass for a command's orphans.
exec 3<> <(:) && wait "$!"
exec 4<> <(:) && wait "$!"
left=$1
visitor=0

# A process whose parent is outside the sandbox can only have come from an exec session.
visits() { [[ $1 != 1 ]] && read_stat "$1" && ((!stat_parent)) && visitor=$1; }

visited() {
    visits "$visitor" && return
    for entry in /proc/[0-9]*; do
        visits "${entry#/proc/}" && return
    done
}

while ((left-- > 0)); do
    # Some versions of bash reap only between reads.
    for _ in {1..10}; do read -rt 0.1 -u 4; done
    # control.bash knocks on descriptor 3. The knock stays unread, since a read that times out can lose
    # its line. It only shortens the wait, since a command could knock too.
    read -t 0 -u 3 && ((left > $2)) && left=$2
    visited && left=$2
done
exit 0
