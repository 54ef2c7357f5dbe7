# Runs one program for the host, and gives it what no engine does: an input that can be closed, one
# output pipe that it can reopen, a process group, and an exit status that arrives in order and at once.
#
#     engine -> feed -> program -> cat -> engine
#
# $1: the mark that sets our reports apart from the program's output. $2: the directory, and
# $3 one to use if that is gone. $4: the size in KiB that one file may reach, or 0. Then the program.
__mark=$1
cd -- "$2" 2>/dev/null || cd -- "$3" || exit
ulimit -c 0
# This fails only if the limit is lower already.
(($4)) && ulimit -f "$4" 2>/dev/null
shift 4

# `pkill bash` and its kind are not meant for us.
trap '' HUP INT QUIT TERM USR1 USR2

# Unpacks frames until an empty one. Only bulk data takes a fork, so commands still arrive at the limit
# on processes.
feed() {
    local LC_ALL=C kind size text
    while read -r kind size; do
        case $kind in
        text) IFS= read -rN "$size" text && printf %b "$text" ;;
        bulk) dd bs=65536 count="$size" iflag=count_bytes,fullblock ;;
        *) false ;;
        esac || return
    done
}

become() {
    trap - HUP INT QUIT TERM USR1 USR2
    # When memory runs out, the kernel should take any of the program's processes before one of ours.
    echo 1000 2>/dev/null >/proc/self/oom_score_adj
    # Empty ones keep the engine's own out, and Python would let them cancel the other spelling.
    for __name in {http,https,ftp,no}_proxy {HTTP,HTTPS,FTP,NO}_PROXY; do
        [[ ${!__name} ]] || unset "$__name"
    done
    # Many images name a locale that they lack. Bash would say so ahead of what the host reads.
    [[ $LC_ALL && $({ LC_ALL=$LC_ALL; } 2>&1) ]] && unset LC_ALL
    exec "$@"
}

supervise() {
    exec 4< <(feed <&3 3<&-) 3<&- </dev/null
    local feeder=$!
    printf '%s%s\n' "$__mark" "$__relay $BASHPID $feeder"
    # Job control gives the group, and keeps bash from ignoring SIGINT in a background job. It is off
    # again for the wait, which would otherwise return when the program is merely stopped.
    set -m
    become "$@" <&4 4<&- 2>&1 &
    set +m
    exec 4<&-
    wait "$!"
    local status=$?
    kill -KILL "$feeder"
    wait "$feeder"
    printf '%s%s\n' "$__mark" "$status"
}

# At the limit on processes bash would retry each fork for 15 s. The host sends nothing meanwhile.
await_room() {
    local group most now try
    for group in /sys/fs/cgroup{,/pids}; do
        read -r most <"$group/pids.max" && [[ $most != max ]] || continue
        for try in {1..10}; do
            read -r now <"$group/pids.current" && ((most - now < 4)) || return 0
            read -rt 0.05
        done
        return 1
    done 2>/dev/null
    return 0
}

# Input that the program left unread ends where the host repeats the mark.
skip_input() {
    local LC_ALL=C line
    while IFS= read -r line; do
        [[ $line == "$__mark" ]] && return
    done
    exit
}

if ! await_room; then
    echo "the limit on processes is reached" >&2
    exit 1
fi
# This lasts until the last background job lets go of the pipe. An empty report then tells the host that
# it was the end and not a broken connection, and that the session is free for another program.
(
    __relay=$BASHPID
    exec 3<&0
    exec < <(exec 2>/dev/null && supervise "$@") 3<&-
    exec cat
) || exit
printf '%s\n' "$__mark"
skip_input
