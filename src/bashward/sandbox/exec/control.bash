# Lists and signals processes for the host. Once it has said hello it never forks, so it still works at
# the limit on processes. Each request is a line; each answer is some lines and then a full stop.
#
# sandbox/processes.bash comes first. $1: seconds of silence after which the host counts as dead.

# `kill -1` below must never reach further than our own sandbox.
looks=0
until mapfile -td '' init </proc/1/cmdline && [[ " ${init[*]} " == *' bashward-init '* ]]; do
    # Process 1 may not have finished its exec, and until then its arguments read wrong.
    if ((++looks > 20)); then
        echo "the sandbox has no process namespace of its own" >&2
        exit 1
    fi
    sleep 0.05
done
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
    echo "the image has bash $BASH_VERSION, and 4.4 or newer is needed" >&2
    exit 1
fi
if ! type -P cat >/dev/null; then
    echo "the image lacks coreutils: there is no cat on its PATH" >&2
    exit 1
fi
# containerd closes a session's stdin as soon as its stderr ends, so that stays open.
exec 9>&2 2>/dev/null
trap '' HUP INT QUIT TERM USR1 USR2

# Process 1 looks for sessions once a second, and would miss a host that came and died in between.
echo >/proc/1/fd/3

# What an earlier connection left behind must not run on unseen. Spare sessions come with the first.
[[ $__has_spares ]] || kill -KILL -1

resets=no
env --default-signal true && resets=yes
printf '%s\n' "$$" "$resets" "${LC_ALL:-${LC_CTYPE:-$LANG}}" "$PATH" .
LC_ALL=C

show() {
    # Python's splitlines() parts a text at this character too.
    local file lines IFS=$'\x1e'
    for file; do
        lines=()
        printf -v file %b "$file"
        mapfile -t lines <"$file"
        echo "= ${lines[*]}"
    done
}

while read -rt "$1" -a request; do
    case ${request[0]} in
    list) scan_processes; print_processes ;;
    show) show "${request[@]:1}" ;;
    signal) kill -n "${request[@]:1}" ;;
    esac
    echo .
done
kill -KILL -1
exit
