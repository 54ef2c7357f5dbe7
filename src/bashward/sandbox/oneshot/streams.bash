# The sandbox's side of link.py: programs that outlast the exec which started them, and their pipes.
# The host puts `token`, `owner` and `folder` above this, with sandbox/processes.bash, and main.bash below.
#
#     in.N files -> feed -> program -> relay -> out.OFFSET files
#
# Each program has a folder. Any request may come twice, or overtake another, and has the same effect.

# nap SECONDS, without a fork.
nap() { read -rt "$1" <>"$home/never"; }

# Sets `now`, in hundredths of a second.
clock() {
    read -r now _ </proc/uptime
    now=$((10#${now/./}))
}

# Says which machine this is, and whether an earlier installation is still here. It comes before `hello`.
identify() {
    local boot=
    read -r boot </proc/sys/kernel/random/boot_id
    read_stat 1
    echo "$token machine $(printf %s "$boot $stat_born" | base64 -w0)"
    [[ ! -d $home/output ]] || echo "$token installed"
}

is_dropped() { [[ -e $home/.dropped/$1 ]]; }

# spawn ID [bare]. Its arguments are the start of its input. A bare one has no program: it carries what
# others write to its `wake`.
spawn() {
    ! is_dropped "$1" && mkdir -p "$home/$1" && mkfifo "$home/$1/wake" || return 0
    [[ ! $2 ]] || : >"$home/$1/bare"
    local detach=()
    type -P setsid >/dev/null && detach=(setsid)
    set -m
    "${detach[@]}" "$BASH" --norc -p "$home/run" carry "$1" </dev/null &>/dev/null &
    set +m
}

# input ID NUMBER plain|gzip BASE64. An empty piece ends the input.
input() {
    local file=$home/$1/in.$2 written=
    is_dropped "$1" && return
    [[ -d $home/$1 ]] || mkdir "$home/$1"
    if [[ $3 == gzip ]]; then
        base64 -d <<<"${4#-}" | gzip -d >"$file.$$"
    else
        base64 -d <<<"${4#-}" >"$file.$$"
    fi && mv "$file.$$" "$file" && written=1
    # A program may end, and be dropped, while the rest of its input is on its way.
    if is_dropped "$1"; then
        rm -rf "${home:?}/$1"
    elif [[ ! $written ]]; then
        fail "cannot write to $home"
    elif [[ -p $home/$1/wake ]]; then
        echo 1<>"$home/$1/wake"
    fi
}

# drop ID. Its input ends, and its output goes nowhere from now on.
drop() {
    [[ -d $home/.dropped ]] || mkdir "$home/.dropped"
    : >"$home/.dropped/$1"
    if [[ -p $home/$1/wake ]]; then
        { rm -rf "${home:?}/$1"; echo >&5; } 5<>"$home/$1/wake"
    fi
}

feed() {
    local number=0
    exec 5<>"$1/wake"
    while [[ -p $1/wake ]]; do
        if [[ -e $1/in.$number ]]; then
            [[ -s $1/in.$number ]] && cat "$1/in.$number" || return
            rm "$1/in.$((number++))"
        else
            read -rt 30 -u 5
        fi
    done
}

become() {
    local __length __text
    read -r __length && IFS= read -rN "$__length" __text && eval "$__text" || exit
    # These two say that a process is ours. `su` and `env -i` leave the first, and gVisor shows the second.
    ulimit -x "$owner" 2>/dev/null
    export BASHWARD_SANDBOX=$token
    cd -- "$folder" 2>/dev/null || cd /
    unset OLDPWD
    trap - HUP INT QUIT TERM USR1 USR2
    # Bash cannot restore a signal that the exec left ignored.
    if env --default-signal true 2>/dev/null; then set -- env --default-signal "$@"; fi
    restore_variables
    # Many images name a locale that they lack. Bash would say so ahead of what the host reads.
    [[ $LC_ALL && $({ LC_ALL=$LC_ALL; } 2>&1) ]] && unset LC_ALL
    exec -- "$@"
}

supervise() {
    exec 4< <(feed "$1")
    local feeder=$!
    set -m
    become <&4 4<&- 2>&1 &
    set +m
    exec 4<&-
    wait "$!"
    local status=$?
    kill -KILL "$feeder"
    printf '\365%s%s\n' "$token" "$status"
}

# carry ID. A job may write some 24 MiB that the host has not fetched; then it waits.
carry() {
    local there=$home/$1 start=0 size=0 before file files descriptor
    # An exec may not return while anything holds its descriptors.
    for descriptor in "/proc/$$/fd/"*; do
        descriptor=${descriptor##*/}
        ((descriptor > 2 && descriptor != 255)) && exec {descriptor}>&-
    done
    echo "$$" >"$there/relay"
    if [[ -e $there/bare ]]; then exec <"$there/wake" || exit; else exec < <(supervise "$there"); fi
    while printf -v file %s/out.%018d "$there" "$start" && dd bs=64K count=16 >>"$file"; do
        before=$size
        size=$(wc -c <"$file") || break
        ((size > before)) || exit
        ((size < 3 << 20)) || start=$((start + size)) size=0
        while files=("$there"/out.*) && ((${#files[@]} > 6 && !size)); do sleep 0.02; done
    done
    # The folder is gone or full. A server that was left for the grader must be able to go on logging.
    rm -f "$there/relay"
    [[ ! -d $there ]] || : >"$there/broken"
    exec cat >/dev/null
}

# unread ID OFFSET: prints the output from there on.
unread() {
    local file from=() skip=0
    for file in "$home/$1"/out.*; do
        if ((10#${file##*.} <= $2)); then from=("$file") skip=$(($2 - 10#${file##*.})); else from+=("$file"); fi
    done
    ((${#from[@]})) || return 0
    tail -c "+$((skip + 1))" "${from[0]}"
    ((${#from[@]} == 1)) || cat "${from[@]:1}"
}

# stream ID OFFSET EAGER: the host has that much of it, and whether it waits for any more at all.
stream() {
    local file earlier=
    ids+=("$1") have[$1]=$2 eager[$1]=$3 total[$1]=$2
    for file in "$home/$1"/out.*; do
        ((10#${file##*.} <= $2)) || break
        [[ ! $earlier ]] || rm -f "$earlier"
        earlier=$file
    done
}

# Sets `total` and `ended` for each stream.
measure() {
    local id files last=() size file relay
    for id in "${ids[@]}"; do
        relay=
        read -r relay <"$home/$id/relay"
        # First, so that the size is final.
        if [[ -e $home/$id/broken ]] || { [[ $relay ]] && ! read_stat "$relay"; }; then ended[id]=1; fi
        files=("$home/$id"/out.*)
        last+=("${files[@]: -1}")
    done
    ((${#last[@]})) || return 0
    while read -r size file; do
        id=${file%/*}
        [[ $file != */out.* ]] || total[${id##*/}]=$((10#${file##*.} + size))
    done < <(wc -c "${last[@]}")
}

# await TURN LONGEST HOLD BUDGET BASE64: wait until the output has one of those lines or an exit
# status, or an eager stream has paused, or there is any output after HOLD, or BUDGET bytes of it.
# Times are in hundredths of a second.
await() {
    local turn=0 began pause=2 id= waiting scanned=() awaits_pause signs
    read -r turn <"$home/turn"
    ((turn > $1)) || echo "$1" >"$home/turn"
    signs=$(base64 -d <<<"${5#-}")
    clock
    began=$now
    while [[ -d $home ]] && ((turn <= $1 && now - began < $2)); do
        measure
        waiting=0 awaits_pause=
        for id in "${ids[@]}"; do
            ((waiting += total[id] - have[id]))
            if ((total[id] > ${scanned[id]:-${have[id]}})); then
                # Looking back finds a sign that an earlier look saw only the start of.
                unread "$id" "$((${scanned[id]:-0} - 64 > have[id] ? scanned[id] - 64 : have[id]))" |
                    grep -aoFm1 -e $'\365'"$token" ${signs:+-e "$signs"} >/dev/null && return
                scanned[id]=${total[id]}
                ((eager[id])) && pause=8 awaits_pause=1
            elif [[ ${eager[id]} == 1 && ${scanned[id]} ]]; then
                return
            fi
            [[ ${ended[id]} && ! -e $home/$id/bare ]] && return
        done
        ((waiting && now - began >= $3)) && return
        ((waiting >= $4)) && return
        printf -v id 0.%03d "$pause"
        nap "$id"
        [[ $awaits_pause ]] || pause=$((pause < 70 ? pause * 3 / 2 : 100))
        read -r turn <"$home/turn"
        clock
    done
    # A later exec is sending the same.
    ((turn <= $1)) || ids=()
}

# send BUDGET: that many bytes of output in all, the streams in the order given. What does not fit is
# compressed, and that is cut to fit: the start of a gzip stream can be read without the rest.
send() {
    local id room=$1 size packed
    measure
    for id in "${ids[@]}"; do
        size=$((total[id] - have[id] < room ? total[id] - have[id] : room))
        if ((size >= 2000 && total[id] - have[id] > room)) && type -P gzip >/dev/null &&
            packed=$(unread "$id" "${have[id]}" | head -c 32M | gzip -1 | head -c "$room" | base64 -w0) &&
            [[ $packed ]]; then
            echo "$token packed $id ${have[id]} ${#packed} $packed"
            ((room -= ${#packed} * 3 / 4))
        elif ((size > 0)); then
            printf '%s output %s %s %s ' "$token" "$id" "${have[id]}" "$(((size + 2) / 3 * 4))"
            unread "$id" "${have[id]}" | head -c "$size" | base64 -w0
            echo
            ((room -= size))
        fi
        [[ ! ${ended[id]} ]] || echo "$token ended $id ${total[id]}"
    done
}
