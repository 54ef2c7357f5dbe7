# The editor's hands in the sandbox: one action a run, with bash and coreutils only.
#
# $1 marks where the answer starts. Stdin has the action and its arguments, each ended by a NUL, then an empty
# one, then any bytes to write. An answer is fields ended by NULs. After a failure the last line says why,
# and the status is 3 if no file was changed, or else 4.
export LC_ALL=C PATH=/usr/bin:/bin:$PATH
shopt -s dotglob nullglob
trap '' XFSZ # so that passing the limit on a file's size is an error with a message
facts='%d %i %h %s %y' # these change when the file does
staged= backup= made=()

fail() {
    printf '\n%s\n' "$1"
    exit "${2:-3}"
}

# Runs a program, and fails with the end of its complaint: the system's own words for the error.
must() {
    local said
    { said=$("$@" 2>&1 >&3); } 3>&1 || fail "${said##*: }"
}

changed() { fail 'another process changed it meanwhile'; }

clean_up() {
    [[ -z $staged$backup ]] || rm -f -- "$backup" "$staged"
    ((${#made[@]} == 0)) || rmdir -- "${made[@]}"
} 2>/dev/null

# The policy judged a path without links. Standing in its folder, we cannot be led elsewhere by a new one.
enter() {
    cd -P -- "${1:-/}" 2>/dev/null || must stat -- "$1/."
    [[ $PWD == "${1:-/}" ]] || changed
}

enter_or_make() {
    if [[ -n $1 && ! -e $1 ]]; then
        enter_or_make "${1%/*}"
        must mkdir -- "./${1##*/}"
        made=("$1" "${made[@]}")
    fi
    enter "$1"
}

# The names that a file with $2 hard links has under the folder $3, as far as a short search finds them.
names_of() {
    local folders=("$3") left=$2 at entry
    for ((at = 0; at < ${#folders[@]} && left > 0 && SECONDS < 4; at++)); do
        for entry in "${folders[at]%/}"/*; do
            if [[ -L $entry ]]; then
                continue
            elif [[ -d $entry ]]; then
                folders+=("$entry")
            elif [[ $entry -ef $1 ]]; then
                printf '%s\0' "$entry"
                left=$((left - 1))
            fi
        done
    done
}

# locate PATH [FOLDER]: the path without links, then, for a file with several hard links, its identity
# and its names under FOLDER.
locate() {
    local identity
    must realpath -mz -- "$1"
    if [[ -n $2 && -f $1 ]] && identity=$(stat -Lc '%d %i %h' -- "$1") && ((${identity##* } > 1)); then
        printf '%s\0' "$identity"
        names_of "$1" "${identity##* }" "$2"
    fi
}

# read_file PATH LIMIT: its kind, its facts, and the bytes of a regular file within the limit.
read_file() {
    local name=./${1##*/} said size
    if ! said=$(stat -c "%F:$facts" -- "$1" 2>&1); then
        [[ $said == *'No such file or directory' ]] || fail "${said##*: }"
        printf 'missing\0\0'
        return
    fi
    printf '%s\0%s\0' "${said%%:*}" "${said#*:}"
    [[ $said == regular* ]] || return 0
    read -r _ _ _ size _ <<<"${said#*:}"
    ((size <= $2)) || return 0
    enter "${1%/*}"
    # Without nonblock, a FIFO put in its place or a file such as /proc/kmsg would keep us waiting.
    must dd if="$name" bs=256K count=$(($2 + 1)) iflag=count_bytes,nonblock,nofollow status=none
}

describe() {
    if [[ -L $1 ]]; then
        printf '%s -> ' "$1"
        ((++links_read <= 200)) && readlink -z -- "./$1" 2>/dev/null || printf '...\0' # each is a process
    elif [[ -d $1 ]]; then
        printf '%s/\0' "$1"
    else
        printf '%s\0' "$1"
    fi
}

# list PATH: two levels of entries, then the number of hidden ones. Links are not followed.
list() {
    local entry inner hidden=0 seen total=0 links_read=0
    enter "${1%/}"
    [[ -r . ]] || fail 'Permission denied'
    for entry in *; do
        [[ $entry == .* ]] && hidden=$((hidden + 1)) && continue
        ((++total >= 20000)) && printf '... and more\0' && break
        describe "$entry"
        [[ -d $entry && ! -L $entry && $entry != node_modules && $entry != __pycache__ ]] || continue
        ((total >= 10000)) && printf '%s/...\0' "$entry" && continue
        seen=0
        for inner in "$entry"/*; do
            [[ ${inner##*/} == .* ]] && hidden=$((hidden + 1)) && continue
            ((++seen > 100)) || { describe "$inner" && total=$((total + 1)); }
        done
        ((seen <= 100)) || printf '%s/... and %d more\0' "$entry" $((seen - 100))
    done
    printf '%d\0' "$hidden"
}

is_as_read() {
    [[ $(stat -c "$facts" -- "$1" 2>/dev/null || echo none) == "$2" ]] || changed
}

overwrite() {
    local size target=(of="$2" oflag=nonblock,nofollow status=none)
    size=$(stat -c %s -- "$1") &&
        dd if="$1" "${target[@]}" bs=256K conv=notrunc,nocreat,fsync &&
        dd if=/dev/null "${target[@]}" bs=1 seek="$size" conv=nocreat # cuts off the rest
}

# For a file that a new one cannot replace. Its old blocks are never given up, so going back needs no room.
write_in_place() {
    local said
    [[ $2 == in-place || $(stat -c %h -- "$1") == 1 ]] ||
        fail 'it cannot be replaced, and it has hard links that the policy has not judged'
    backup=$staged.part
    umask 077
    must dd if="$1" of="$backup" bs=256K conv=excl iflag=nonblock,nofollow status=none
    must mv -fT -- "$backup" "$staged.old" # The host trusts a backup of that name to be whole.
    backup=$staged.old
    trap '' TERM
    said=$(overwrite "$staged" "$1" 2>&1) && return
    overwrite "$backup" "$1" 2>/dev/null && fail "${said##*: }"
    said="${said##*: }; its old content could not be put back, and is saved in $backup"
    backup=
    fail "$said" 4
}

# write_file PATH SIZE FACTS HOW TEMPORARY: FACTS are what read_file gave, or "none". HOW is "replace" or
# "in-place". The host knows the TEMPORARY name, and removes that file if we are killed.
write_file() {
    local name=./${1##*/} how=$4 said
    trap clean_up EXIT
    enter_or_make "${1%/*}"
    is_as_read "$name" "$3"
    if [[ $3 == none ]]; then
        # Made as the shell would make it, so the umask and the folder's default ACL apply.
        must dd if=/dev/null of="./$5" conv=excl status=none
        staged=./$5
    else
        # A rename asks only the folder, and would get past a file that is read-only.
        must dd if=/dev/null of="$name" conv=notrunc,nocreat oflag=nonblock,nofollow status=none
        if (umask 077 && exec dd if=/dev/null of="./$5" conv=excl status=none) 2>/dev/null; then
            staged=./$5
        else
            said=$(mktemp 2>&1) || fail "${said##*: }"
            staged=$said how=in-place
        fi
    fi
    must dd of="$staged" bs=256K conv=nocreat,fsync oflag=nofollow status=none
    [[ $(stat -c %s -- "$staged") == "$2" ]] || fail 'the text did not arrive whole'
    if [[ $3 != none && $how == replace ]]; then
        cp -P --attributes-only --preserve=all --no-preserve=timestamps -- "$name" "$staged" 2>/dev/null ||
            chmod --reference="$name" -- "$staged" 2>/dev/null # cp needs to be able to read the file
        [[ $(stat -c '%f %u %g' -- "$name") == "$(stat -c '%f %u %g' -- "$staged")" ]] || how=in-place
    fi
    is_as_read "$name" "$3"
    if [[ $how == in-place ]]; then
        write_in_place "$name" "$4"
    elif said=$(mv -fT -- "$staged" "$name" 2>&1); then
        staged=
    elif [[ $3 != none && $said == *busy ]]; then # a file that is mounted on its own
        write_in_place "$name" "$4"
    else
        fail "${said##*: }"
    fi
    made=()
}

mark=$1 request=()
while IFS= read -r -d '' word && [[ -n $word ]]; do request+=("$word"); done
printf %s "$mark"
"${request[@]}"
