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
LC_ALL=C home=${0%/*} spared_from=1 spared_to=0 spared_pids=
ids=() have=() eager=() total=() ended=() request=()
[[ ! -e $home/settings ]] || source "$home/settings"
[[ -r /proc/uptime ]] || fail "it has no /proc"
clock
arrived=$now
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
