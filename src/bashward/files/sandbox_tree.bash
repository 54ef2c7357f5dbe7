# Functions for the transfer helper, with which the host keeps checkpoints of files that only the sandbox has.
# Paths are relative to the workspace, and begin with "./".

# A record for each path: mode, size, two times, inode, links, owner, group and name.
tree_facts='%A %s %.10Y %.10Z %i %h %u %g %n\0'

# Much the quicker way, but only GNU's find can do it. Arguments: the folders not to enter.
list_by_find() {
    local folder closed=()
    for folder; do
        folder=${folder//\\/\\\\} && folder=${folder//\*/\\*} && folder=${folder//\?/\\?}
        closed+=(-path "${folder//\[/\\[}" -o)
    done
    find . -printf '%M %s %T@ %C@ %i %n %U %G %p\0' \( "${closed[@]}" -false \) -prune
}

# This one also looks into folders that a command has locked.
list_by_stat() {
    local -A closed=()
    local folder level=(.) found locked=() at
    for folder; do closed[$folder]=1; done
    stat --printf "$tree_facts" .
    while ((${#level[@]})); do
        found=()
        for folder in "${level[@]}"; do
            if [[ ! -r $folder || ! -x $folder ]]; then
                locked+=("$(stat -c 0%04a -- "$folder")" "$folder")
                chmod u+rx -- "$folder" || printf '! %s\0' "$folder"
            fi
            found+=("$folder"/*)
        done
        for_names found stat --printf "$tree_facts" --
        level=()
        for folder in "${found[@]}"; do
            [[ -d $folder && ! -L $folder && ! ${closed[$folder]} ]] && level+=("$folder")
        done
    done
    for ((at = ${#locked[@]} - 2; at >= 0; at -= 2)); do chmod -- "${locked[@]:at:2}"; done
}

# survey TOP OLD NEW FOLDER...: the time, then the records that the file OLD does not share, or all of them.
survey() {
    local top=$1 old=$2 new=$3
    shift 3
    cd -P -- "$top" && date +%s%N || return
    if { list_by_find "$@" | sort -z >"$new"; } 2>/dev/null ||
        { { list_by_stat "$@"; true; } | sort -z >"$new"; } 2>/dev/null; then
        if [[ -f $old ]]; then echo changes && comm -z3 -- "$old" "$new"; else echo all && cat -- "$new"; fi || return
    else
        echo all && list_by_stat "$@" 2>/dev/null
        rm -f -- "$new"
    fi
    rm -f -- "$old"
}

# Go to the folder of the path $2, by no link, and unlock the way. `relock` puts the modes back.
enter() {
    local rest=${2#./} here
    cd -P -- "$1" && here=$PWD || return
    while [[ $rest == */* ]]; do
        here=${here%/}/${rest%%/*} rest=${rest#*/}
        [[ -x $here || -L $here ]] || unlock "$here"
        cd -P -- "$here" || return
        [[ $PWD == "$here" ]] || { echo "a link is in the way" >&2 && return 1; }
    done
    name=./$rest
}

unlock() { [[ -e $1 ]] && locked=("$(stat -c 0%04a -- "$1")" "$1" "${locked[@]}") && chmod u+rwx -- "$1"; }

relock() {
    local at
    for ((at = 0; at < ${#locked[@]}; at += 2)); do chmod -- "${locked[@]:at:2}"; done
    locked=()
}

digests() { cd -- "$1" && shift && { sha256sum -z -- "$@" 2>/dev/null || true; }; }

# Each file's content, and then their sizes and times, which show whether they are still as they were listed.
read_many() { cd -- "$1" && shift && cat -- "$@" && stat --printf '%s %.10Y\0' -- "$@"; }

# read_part TOP PATH OFFSET COUNT
read_part() {
    local status=1 locked=() name
    if enter "$1" "$2" && [[ -f $name && ! -L $name ]] && { [[ -r $name ]] || unlock "$PWD/$name"; }; then
        dd if="$name" bs=256K skip="$3" count="$4" iflag=skip_bytes,count_bytes,nofollow,nonblock status=none
        status=$?
    fi
    relock
    return "$status"
}

read_targets() {
    local top=$1 link locked=() name
    shift
    cd -- "$top" && readlink -z -- "$@" >/dev/null && readlink -z -- "$@" && return
    for link; do
        enter "$top" "$link" && readlink -z -- "$name" || printf '\0'
        relock
    done
} 2>/dev/null

# Names and texts by turns: HEAD, the packed references, each branch, each hook and the config.
repository() {
    local file text
    cd -- "$1" && cd -- "$2" 2>/dev/null || return 0
    shopt -s globstar
    for file in HEAD packed-refs refs/heads/**; do
        [[ -f $file && $file != *.lock ]] && { IFS= read -r -d '' -n 1000000 text <"$file" || true; } &&
            printf '%s\0%s\0' "$file" "$text"
    done
    stat --printf '%n\0%f %s %.10Y\0' -- config hooks/* 2>/dev/null || true
}

# act TOP, then for each action: KIND PATH MODE OTHER. Prints the path and the complaint of each that fails.
act() {
    local top=$1 said
    shift
    while (($#)); do
        said=$(
            locked=()
            act_once "$top" "$@" 2>&1
            status=$?
            relock
            exit "$status"
        ) || printf '%s\0%s\0' "$2" "${said##*: }"
        [[ $said != *'No space left on device' ]] || return 0
        shift 4
    done
}

act_once() {
    local top=$1 kind=$2 path=$3 mode=$4 other=$5 name staged=./.bashward-undo
    if [[ $kind == move || $kind == twin ]]; then
        enter "$top" "$other" && { [[ -w . ]] || unlock "$PWD"; } && other=$PWD/$name || return
    fi
    enter "$top" "$path" || return
    [[ -w . || $kind == mode ]] || unlock "$PWD"
    case $kind in
    remove) rm -f -- "$name" ;;
    remove_folder) [[ ! -e $name ]] || rmdir -- "$name" ;;
    remove_tree) rm -rf -- "$name" ;;
    folder) mkdir -- "$name" ;;
    mode) [[ ! -L $name ]] && chmod -- "$mode" "$name" ;;
    move) mv -T -- "$other" "$name" ;;
    begin) rm -f -- "$staged" && printf %b "$other" >"$staged" ;;
    *)
        case $kind in
        file) [[ ! -e $staged && ! -L $staged ]] || rm -f -- "$staged" && printf %b "$other" >"$staged" ;;
        end) [[ $(stat -c %s -- "$staged") == "$other" ]] ;;
        link) ln -sfT -- "$other" "$staged" ;;
        twin) ln -fT -- "$other" "$staged" ;;
        pipe) rm -f -- "$staged" && mkfifo -- "$staged" ;;
        esac && { [[ ! $mode ]] || chmod -- "$mode" "$staged"; } && mv -fT -- "$staged" "$name" ||
            { rm -f -- "$staged" && false; }
        ;;
    esac
}

# add_part TOP PATH COUNT: the bytes follow the request, and are all read whatever happens.
add_part() {
    local status locked=() name
    dd bs=256K count="$3" iflag=count_bytes,fullblock status=none | {
        enter "$1" "$2" && dd of=./.bashward-undo bs=256K oflag=append,nofollow conv=notrunc status=none
        status=$?
        cat >/dev/null
        relock
        exit "$status"
    }
}
