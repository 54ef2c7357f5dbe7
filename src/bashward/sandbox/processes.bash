# What the host asks about a sandbox's processes from inside it. processes.py reads the answers.
# proc_stat.bash comes first. The listing never forks, so it works at the limit on processes.

# Fills `parent`, `born`, `tag` (the soft limit on file locks), `hard_limit` and `about` for each live process.
scan_processes() {
    local entry pid limits variables
    parent=() born=() tag=() hard_limit=() about=()
    for entry in /proc/[0-9]*; do
        pid=${entry#/proc/} limits= variables=()
        read_stat "$pid" || continue
        parent[pid]=$stat_parent born[pid]=$stat_born about[pid]=$stat_state${stat_name//[!a-zA-Z0-9.-]/_}
        read -rd '' limits <"$entry/limits"
        if [[ $limits =~ file\ locks\ +([0-9]+)\ +([a-z0-9]+) ]]; then
            tag[pid]=${BASH_REMATCH[1]} hard_limit[pid]=${BASH_REMATCH[2]}
        elif [[ ! $limits ]]; then # as under gVisor, where program.bash puts its tag into a variable
            mapfile -td '' variables <"$entry/environ"
            [[ " ${variables[*]}" =~ \ BASHWARD_PROGRAM=([0-9]{9,10}) ]] && tag[pid]=${BASH_REMATCH[1]}
        fi
    done
}

# print_processes [PREFIX]: a line of id, parent, age, tag, and state with name, for each one left in `parent`.
print_processes() {
    local pid now lines=
    read -r now _ </proc/uptime
    now=$((10#${now/./}))
    for pid in "${!parent[@]}"; do
        lines+="$1 $pid ${parent[pid]} $((now - born[pid])) ${tag[pid]:--} ${about[pid]}"$'\n'
    done
    printf %s "$lines"
}

# pipes PID...: a line of reader and writer for each pipe among them. A shell is left out, since it would
# take the end of its input as its cue to run more commands.
pipes() {
    local reader writer name
    for reader; do
        [[ -p /proc/$reader/fd/0 ]] && read -r name <"/proc/$reader/comm" || continue
        [[ $name =~ ^(ba|da|a|k|z)?sh$ ]] && continue
        for writer; do
            [[ $writer != "$reader" ]] || continue
            [[ /proc/$writer/fd/1 -ef /proc/$reader/fd/0 || /proc/$writer/fd/2 -ef /proc/$reader/fd/0 ]] &&
                echo "$reader $writer"
        done
    done
}

# commands PID...: each one's directory, then its first arguments with a unit separator after each.
commands() {
    local pid argv
    for pid; do
        mapfile -td '' -n 8 argv <"/proc/$pid/cmdline" || continue
        cd -P "/proc/$pid/cwd" || PWD=
        printf '%s\0' "$PWD"
        printf '%.200s\37' "${argv[@]}"
        printf '\0'
    done
}

# written_files PID...: the path of each regular file that they have open for writing.
written_files() {
    local pid file flags
    for pid; do
        for file in "/proc/$pid/fd"/*; do
            [[ -f $file ]] && { read -r _ && read -r _ flags; } <"/proc/$pid/fdinfo/${file##*/}" &&
                ((8#$flags & 3)) && readlink -z -- "$file"
        done
    done
}
