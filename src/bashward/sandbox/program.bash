# Runs one of the application's own programs, as program.py describes.
#
# $1 is the tag that its processes carry. With a second argument, this only lends its pipe for stderr.
# Input begins with a length and that much bash, which sets the arguments and the variables that
# program.py names, so that no value shows in `ps`. The rest of the input is the program's.
exec 2>/dev/null
read -rd '' __limits </proc/self/limits
# gVisor shows no limits, so there a variable holds the tag. /proc shows only those that a process began with.
if [[ ! $__limits && $BASHWARD_PROGRAM != "$1" ]]; then
    BASHWARD_PROGRAM=$1 exec "$BASH" --norc -pc "$BASH_EXECUTION_STRING" "$0" "$@"
fi
trap '' HUP INT QUIT TERM USR1 USR2
ulimit -Sx "$1"
# `su` resets the soft limit, unless it finds that it cannot reset the hard one.
[[ $__limits =~ file\ locks\ +[a-z0-9]+\ +unlimited ]] && ulimit -Hx 9999999999
echo "$$"
if (($# > 1)); then
    read -r
    exit
fi
read -r __length && IFS= read -rN "$__length" __text && eval "$__text" || exit

__refuse() {
    echo "$1 $2"
    exit 1
}

# Leaves in __switch the words that run a program as __user.
__find_user() {
    local name=${__user%%:*} group= entry fields uid= gid= home=/ groups=--clear-groups
    [[ $__user == *:* ]] && group=${__user#*:}
    entry=$(getent passwd -- "$name" || cat /etc/passwd)
    while IFS=: read -ra fields; do
        [[ $name == "${fields[0]}" || $name == "${fields[2]}" ]] || continue
        name=${fields[0]} uid=${fields[2]} gid=${fields[3]} home=${fields[5]} groups=--init-groups
        break
    done <<<"$entry"
    if [[ ! $uid ]]; then
        [[ $name =~ ^[0-9]+$ ]] || __refuse user "there is no such user"
        uid=$name gid=$name
    fi
    if [[ $uid != "$EUID" || $group ]]; then
        gid=${group:-$gid}
        __switch=("$(type -P setpriv)" "--reuid=$uid" "--regid=$gid" "$groups" --)
        if ! "${__switch[@]}" true; then
            __switch=("$(type -P chroot)" "--userspec=$uid:$gid" --skip-chdir /)
            "${__switch[@]}" true || __refuse user "only root can change user, with setpriv or chroot"
        fi
        # Or it could not open /dev/stdout.
        chown "$uid" "/proc/$$/fd/"{0,1,3}
    fi
    ((EUID == 0)) && __identity=("HOME=$home" "USER=$name" "LOGNAME=$name")
}

exec 3>"/proc/$__errors/fd/1" || __refuse pipe "its stderr cannot be opened"
__switch=() __identity=() __odd=()
[[ $__user ]] && __find_user
CDPATH= cd -- "$__folder" || {
    __why=$(CDPATH= LC_ALL=C cd -- "$__folder" 2>&1)
    __refuse folder "${__why##*: }"
}
unset OLDPWD
__path=$PATH
for __pair in "${__defaults[@]}" "${__identity[@]}" "${__variables[@]}"; do
    [[ $__pair == *=* ]] || { unset -v "$__pair"; continue; }
    # Bash has no way to export such names as UID and a.b.
    [[ $__pair =~ ^[A-Za-z_][A-Za-z0-9_]*= ]] && export -- "$__pair" || __odd+=("$__pair")
done
((${#__odd[@]})) && __switch+=("$(PATH=$__path type -P env)" -- "${__odd[@]}")
# A new shell has what that file sets, so a bash reads it on the way, apart from the program's streams.
if [[ $__reads_bash_env ]]; then
    exec 5<&0 6>&1 7>&3
    __switch+=("$BASH" -c 'exec <&5 >&6 2>&7 5<&- 6>&- 7>&-; exec -- "$@"' bashward)
fi
[[ $__errors != "$$" ]] || type -P -- "$1" >/dev/null || __refuse program "$1"
echo
(
    trap - HUP INT QUIT TERM USR1 USR2
    [[ $__reads_bash_env ]] && exec </dev/null &>/dev/null
    exec -- "${__switch[@]}" "$@"
) 2>&3 3>&-
exit
