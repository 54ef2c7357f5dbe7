# The first process of a sandbox. It starts programs on request, reaps orphans, and ends with the host.
#
# A request on stdin is its length in nine columns, then shell words in ASCII. Bash would read a line one
# byte at a time. Each request gets one line on stdout: a number, or `-`.
# $1 is the folder of named pipes, and $2 the workspace.

pipes=$1 workspace=$2

# Descriptors that the host left inheritable stop here. 255 is this script.
for fd in /proc/self/fd/*; do
    fd=${fd##*/}
    ((fd > 2 && fd != 255)) && exec {fd}>&-
done

# spawn NAME PRELUDE PROGRAM ARGUMENT...: answers with the process id.
spawn() {
    local name=$1 prelude=$2
    shift 2
    # The pipes are opened before the fork, so the host may unlink them as soon as it has the answer.
    if cd -- "$workspace" && {
        (
            unset OLDPWD
            eval "$prelude" || exit 126
            exec -- "$@"
        ) &
    } <"$pipes/$name.in" >"$pipes/$name.out" 2>&1
    then echo "$!"
    else echo -
    fi
}

# status PID: answers with the exit status. Bash cannot wait for a child and for input at once, so the
# host watches for the exit and then asks.
status() {
    wait -- "$1"
    echo "$?"
}

# Outside a PID namespace nothing dies with us. As a subreaper we inherit each generation in turn.
end_descendants() {
    local children round
    for ((round = 0; round < 20000; round++)); do
        children=()
        read -ra children <"/proc/$$/task/$$/children"
        ((${#children[@]})) || break
        kill -KILL -- "${children[@]/#/-}" "${children[@]}"
    done
}

exec 2>/dev/null
if (($$ != 1)); then
    trap end_descendants EXIT
    trap 'end_descendants; exit' HUP # comes once for each thread of a dying host
fi
printf %s "sandbox-init" >/proc/self/comm # out of the way of `pkill bash`
set -m # each program gets a process group, and SIGINT and SIGQUIT are not ignored in it
echo ready
while read -rN 9 length && read -rN "$length" request; do
    eval "$request"
done
