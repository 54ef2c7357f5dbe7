# One exec: requests, each a function above with its arguments, parted by "+". Every line of the answer
# starts with the token, since the exec may add lines of its own.

fail() {
    echo "$token failed $1"
    exit 1
}

hello() {
    local program
    ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) || fail "it has bash $BASH_VERSION, and 4.4 is needed"
    for program in dd env grep head mkfifo tail wc; do
        type -P "$program" >/dev/null || fail "it has no $program; coreutils and grep are needed"
    done
    mkdir -p "$home/output" && { [[ -p $home/never ]] || mkfifo "$home/never"; } || fail "cannot write to $home"
    [[ ! $folder ]] || CDPATH= cd -- "$folder" || fail "cannot enter the directory $folder"
    type -P gzip >/dev/null && echo "$token gzip"
    echo "$token home $(printf %s "$home" | base64 -w0)"
    echo "$token image $({ printf '%s\0' "$EUID" "$PWD" && cat "/proc/$$/environ"; } | base64 -w0)"
    printf 'folder=%q\n' "$PWD" >"$home/settings"
}

# This script's variables may have the names of exported ones, which the program must get as they were.
restore_variables() {
    local __variables __pair
    mapfile -td '' __variables <"/proc/$$/environ"
    unset LC_ALL BASHWARD_PROGRAM
    for __pair in "${__variables[@]}"; do
        [[ $__pair =~ ^[A-Za-z_][A-Za-z0-9_]*= && ! $__pair =~ ^(PWD|OLDPWD|BASHWARD_(SANDBOX|PROGRAM))= ]] &&
            unset -v "${__pair%%=*}" && export -- "$__pair"
    done 2>/dev/null
}

# Leaves in `parent` only the processes that we started, or that descend from one, since the others are the
# task's. `become` gave ours two marks, of which either may be lost or out of sight.
scan_own_processes() {
    local pid variables others=() more=1
    scan_processes
    for pid in "${!parent[@]}"; do
        [[ ${tag[pid]} != "$owner" ]] || tag[pid]=
        [[ ${hard_limit[pid]} != "$owner" ]] || continue
        variables=()
        mapfile -td '' variables <"/proc/$pid/environ"
        [[ " ${variables[*]} " == *" BASHWARD_SANDBOX=$token "* ]] || others[pid]=1
    done
    while ((more)); do
        more=0
        for pid in "${!others[@]}"; do
            [[ ${parent[parent[pid]]} && ! ${others[parent[pid]]} ]] && unset "others[$pid]" && more=1
        done
    done
    for pid in "${!others[@]}"; do unset "parent[$pid]"; done
}

list() {
    scan_own_processes
    print_processes "$token process"
    # A timeout may come before the exec that carried `note` has returned.
    [[ ! -s $home/older ]] || echo "$token older $(<"$home/older")"
}

# note SHELL: the other processes that run before the shell's next text.
note() {
    scan_own_processes
    unset "parent[$1]"
    echo "${!parent[*]}" >"$home/older"
    echo "$token older ${!parent[*]}"
}

# signal NUMBER PID,PID
signal() { kill -n "$1" ${2//,/ }; }

# Kills all of ours within one exec, since closing must work even after the link has broken.
end() {
    local sweep
    for sweep in {1..200}; do
        scan_own_processes
        ((${#parent[@]})) || return 0
        kill -KILL "${!parent[@]}"
        nap 0.01
    done
}

leave() {
    local there
    for there in "$home"/[0-9]*; do drop "${there##*/}"; done
    # A relay may be making its next file just now.
    rm -rf "$home" || rm -rf "$home"
}

# `pkill bash` and its kind are not meant for us.
trap '' HUP INT QUIT TERM USR1 USR2
exec 2>/dev/null </dev/null
shopt -s nullglob
LC_ALL=C home=${0%/*}
ids=() have=() eager=() total=() ended=() request=()
[[ ! -e $home/settings ]] || source "$home/settings"
[[ -r /proc/uptime ]] || fail "it has no /proc"
echo "$token begin"
for word in "$@" +; do
    if [[ $word == + ]]; then
        "${request[@]}"
        request=()
    else
        request+=("$word")
    fi
done
echo "$token done"
