# Forks copies of the session that runs this, each on a pair of the host's named pipes. See spares.py.
#
# The arguments: the paths of the pairs, without ".in" and ".out".
for __pipe; do
    # The host's line is there only if the engine shares the pipe itself, and not just its name.
    { read -t 0 && read -r; } 2>/dev/null <>"$__pipe.in" || break
    { command exec 5<"$__pipe.in" 6>"$__pipe.out"; } 2>/dev/null || break
    # Without job control, bash would have the copy ignore SIGINT for good.
    set -m
    (
        trap '' HUP INT QUIT TERM USR1 USR2
        eval "$BASH_EXECUTION_STRING"
    ) <&5 >&6 2>&1 5<&- 6>&- &
    set +m
    echo "$!" >&6
    disown
    exec 5<&- 6>&-
done
__has_spares=1
