# Every verb by which the host reads and changes files in a sandbox. It needs only bash and coreutils.
#
# $1 is a random boundary. A request is a line with the boundary, a verb and the length of each argument, then
# the arguments. Its answer is the verb's output, the boundary, its errors and status, and the boundary again.
# $2 is not empty if a path that a command has locked with chmod may be unlocked for a moment. $3 is the
# staging folder of an upload, if any, which goes when the script ends.
export LC_ALL=C PATH=/usr/bin:/bin:$PATH
boundary=$1 may_unlock=$2 stage=$3
shopt -s dotglob nullglob
set -o pipefail
trap '' XFSZ # so that passing the limit on a file's size is an error with a message
trap exit TERM # only once the running verb has ended
trap '[[ -z $stage ]] || rm -rf -- "$stage"' EXIT

# Run a program on many names, without passing the kernel's limit on arguments.
for_names() {
    local -n names=$1
    local at status=0
    shift
    for ((at = 0; at < ${#names[@]}; at += 250)); do "$@" "${names[@]:at:250}" || status=1; done
    return "$status"
}

### Reading a tree. The first argument is its top. Paths are relative to that, and begin with "./".

# A record for each path: mode, size, two times, inode, links, owner, group and name.
record='%A %s %.10Y %.10Z %i %h %u %g %n\0'

# record_of PATH: the record of what an absolute path leads to, under its real name.
record_of() {
    local real
    IFS= read -r -d '' real < <(realpath -ez -- "$1") && stat --printf "$record" -- "$real"
}

# Much the quicker way, but only GNU's find can do it. Arguments: the folders not to enter.
list_by_find() {
    local folder closed=()
    for folder; do
        folder=${folder//\\/\\\\} && folder=${folder//\*/\\*} && folder=${folder//\?/\\?}
        closed+=(-path "${folder//\[/\\[}" -o)
    done
    find . -printf '%M %s %T@ %C@ %i %n %U %G %p\0' \( "${closed[@]}" -false \) -prune
}

# This one gets past locked folders. One that stays locked is listed again as "! NAME".
list_by_stat() {
    local -A closed=()
    local folder level=(.) found locked=()
    for folder; do closed[$folder]=1; done
    stat --printf "$record" .
    while ((${#level[@]})); do
        found=()
        for folder in "${level[@]}"; do
            [[ -r $folder && -x $folder ]] || unlock "$folder" || printf '! %s\0' "$folder"
            found+=("$folder"/*)
        done
        for_names found stat --printf "$record" --
        level=()
        for folder in "${found[@]}"; do
            [[ -d $folder && ! -L $folder && ! ${closed[$folder]} ]] && level+=("$folder")
        done
    done
    relock
    true
} 2>/dev/null

# survey TOP OLD NEW FOLDER...: the time, then the records that the file OLD does not share, or all of them.
# They are kept in the file NEW, if that is not empty.
survey() {
    local top=$1 old=$2 new=$3
    shift 3
    cd -P -- "$top" && date +%s%N || return
    if [[ ! $new ]]; then
        echo all && { list_by_find "$@" 2>/dev/null || list_by_stat "$@"; }
    elif { list_by_find "$@" | sort -z >"$new" || list_by_stat "$@" | sort -z >"$new"; } 2>/dev/null; then
        if [[ -f $old ]]; then echo changes && comm -z3 -- "$old" "$new"; else echo all && cat -- "$new"; fi || return
    else
        echo all && list_by_stat "$@"
        rm -f -- "$new"
    fi
    [[ ! $old ]] || rm -f -- "$old"
}

# Go to the folder of the path $2, by no link, and set `name` to its last part. `relock` must follow.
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

unlock() {
    [[ $may_unlock && -e $1 ]] && locked=("$(stat -c 0%04a -- "$1")" "$1" "${locked[@]}") && chmod u+rwx -- "$1"
}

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
    if enter "$1" "$2" && [[ (-f $name || ! -e $name) && ! -L $name ]]; then
        [[ -r $name ]] || unlock "$PWD/$name"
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

### Commits. The arguments begin with TOP, a repository's folder, and the PATH on which commands find git.

use_git() { cd -- "$1" && cd -- "$2" && export PATH=$3 GIT_DIR=.git; }

# A line for each reference, the stashes and HEAD. Nothing if git is missing, or cannot read the repository.
references() {
    use_git "$@" && git for-each-ref --format='%(refname) %(objectname)' refs/heads refs/tags refs/notes || return 0
    printf 'HEAD %s\n' "$(git symbolic-ref -q HEAD || git rev-parse HEAD)"
    printf 'stash %s\n' $(git rev-list --ignore-missing -g refs/stash --)
}

# The absolute path of each file in LFS's storage.
list_lfs() {
    use_git "$@" && cd -P -- "$(git rev-parse --git-common-dir)/lfs/objects" || return 0
    printf '%s\0' "$PWD"/??/??/*
}

# The last argument has a revision on each line.
pack_commits() {
    use_git "$@" && printf '%s\n' "$4" | git rev-list --objects --ignore-missing --stdin | git pack-objects -q --stdout
}

# next_piece COUNT: of the output of the verb that the request `begin_long VERB ARGUMENT...` started.
next_piece() { dd bs=256K count="$1" iflag=count_bytes,fullblock status=none <&4; }

### Changing a tree in place, one whole file at a time.

# act TOP, then for each action: KIND PATH MODE OTHER. Prints the path and the complaint of each that fails.
act() {
    local top=$1 said
    shift
    umask 077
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
    if [[ $kind == move || $kind == hard_link ]]; then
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
    begin) rm -f -- "$staged" && : >"$staged" ;;
    *)
        case $kind in
        file) [[ ! -e $staged && ! -L $staged ]] || rm -f -- "$staged" && printf %b "$other" >"$staged" ;;
        end) [[ $(stat -c %s -- "$staged") == "$other" ]] ;;
        link) ln -sfT -- "$other" "$staged" ;;
        hard_link) ln -fT -- "$other" "$staged" ;;
        pipe) rm -f -- "$staged" && mkfifo -- "$staged" ;;
        esac && { [[ ! $mode ]] || chmod -- "$mode" "$staged"; } && mv -fT -- "$staged" "$name" ||
            { rm -f -- "$staged" && false; }
        ;;
    esac
}

# write_part TOP PATH OFFSET COUNT: the file ends with the bytes that follow the request, of which runs of zeros
# become holes. They are all read whatever happens, to stay in step.
write_part() {
    local status locked=() name
    dd bs=256K count="$4" iflag=count_bytes,fullblock status=none | {
        enter "$1" "$2" && dd of="$name" bs=64K seek="$3" iflag=fullblock oflag=seek_bytes,nofollow conv=sparse status=none
        status=$?
        cat >/dev/null
        relock
        exit "$status"
    }
}

### Adding many files. They are built in a folder of their own, with no process for a small one, and move to
### their places only when all have arrived.

begin_stage() { umask 022 && mkdir -p -- "$1" && mkdir -m 700 -- "$stage"; }

make_folders() {
    local folders=("$@")
    cd -- "$stage" && for_names folders mkdir --
}

write_files() {
    cd -- "$stage" || return
    while (($#)); do
        printf %b "$2" >"$1" || return
        shift 2
    done
}

make_links() {
    cd -- "$stage" || return
    while (($#)); do
        ln -sT -- "$2" "$1" || return
        shift 2
    done
}

set_mode() { cd -- "$stage" && chmod -- "$@"; }

merge() {
    local entry there moves=()
    for entry in "$1"/*; do
        there=$2/${entry##*/}
        if [[ -d $entry && ! -L $entry && -d $there && ! -L $there ]]; then
            merge "$entry" "$there" || return
        else
            moves+=("$entry")
        fi
    done
    for_names moves mv -f -t "$2/" --
}

commit_stage() { merge "$stage" "$1"; }

### The editor. Paths are absolute, and an answer is fields ended by NULs. After a failure the status is 3 if
### no file was changed, or else 4.

facts='%d %i %h %s %y' # these change when the file does

fail() {
    printf '%s\n' "$1" >&2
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
stand_in() {
    cd -P -- "${1:-/}" 2>/dev/null || must stat -- "$1/."
    [[ $PWD == "${1:-/}" ]] || changed
}

stand_in_or_make() {
    if [[ -n $1 && ! -e $1 ]]; then
        stand_in_or_make "${1%/*}"
        must mkdir -- "./${1##*/}"
        made=("$1" "${made[@]}")
    fi
    stand_in "$1"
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
    stand_in "${1%/*}"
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

# list_two_levels PATH: two levels of entries, then the number of hidden ones. Links are not followed.
list_two_levels() {
    local entry inner hidden=0 seen total=0 links_read=0
    stand_in "${1%/}"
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

# unignored FOLDER [top]: the files and folders under it, without links and what git ignores. A folder's name
# ends in a slash. Where git lists nothing, as outside a repository, dot folders are not entered.
unignored() {
    local -A seen=(["$1"]=1)
    local entry folder entries=()
    if [[ $2 || -e $1/.git ]]; then
        mapfile -d '' entries < <(git -C "$1" -c safe.directory='*' -c core.fsmonitor=false \
            ls-files -z --cached --others --exclude-standard | uniq -z)
    fi
    if ((${#entries[@]})) && [[ ${entries[0]} != ./ ]]; then
        entries=("${entries[@]/#/"$1"/}")
    else
        entries=("$1"/*)
    fi
    for entry in "${entries[@]%/}"; do
        [[ -L $entry || ! -e $entry ]] && continue
        folder=${entry%/*}
        while [[ ! ${seen[$folder]} ]]; do
            printf '%s/\0' "$folder"
            seen[$folder]=1 folder=${folder%/*}
        done
        if [[ -f $entry ]]; then
            printf '%s\0' "$entry"
        elif [[ -d $entry && ${entry##*/} != .* ]]; then
            printf '%s/\0' "$entry"
            unignored "$entry"
        fi
    done
} 2>/dev/null

# search PATH VERB NAMES SYNTAX PATTERN MOST: the folder that was searched, then at most so many bytes of what
# was found. NAMES is a regular expression for the paths, and SYNTAX is grep's option for the PATTERN.
search() {
    local said entry lister=(unignored . top)
    export LC_ALL=C.UTF-8
    must stat --printf '' -- "$1"
    said=$(grep -E -e "$3" 2>&1 </dev/null; grep "$4" -e "$5" 2>&1 <<<'' >/dev/null)
    [[ $said != *grep:* ]] || fail "not a valid regular expression: ${said##*grep: }"
    if [[ -d $1 ]]; then
        stand_in "${1%/}"
        [[ -r . ]] || fail 'Permission denied'
    elif [[ -f $1 && $2 == grep ]]; then
        stand_in "${1%/*}"
        [[ -r $1 ]] || fail 'Permission denied'
        lister=(printf './%s\0' "${1##*/}")
    else
        fail 'Not a directory'
    fi
    printf '%s\0' "$PWD"
    { said=$(find_matches "$@" 2>&1 >&3); } 3>&1
    [[ $said != *PCRE* ]] || fail 'the pattern takes too long; make it simpler'
}

find_matches() {
    case $2 in
    list) for entry in ./*; do [[ -d $entry ]] && printf '%s/\0' "$entry" || printf '%s\0' "$entry"; done ;;
    glob) "${lister[@]}" | grep -azxE -e "$3" | xargs -0r stat --printf '%.9Y %n\0' | sort -zrn | cut -zd' ' -f2- ;;
    grep) # In a UTF-8 locale, -I would also drop each line that is in another encoding.
        "${lister[@]}" | grep -azxE -e "$3" | LC_ALL=C xargs -0r grep -sIlZ -d skip -e '' -- |
            xargs -0r grep -nsaHZ "$4" -e "$5" -- ;;
    esac | head -c "$6"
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
    staged= backup= made=()
    trap clean_up EXIT
    stand_in_or_make "${1%/*}"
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

### Requests

exec 3>&1
while read -r mark verb lengths; do
    [[ $mark == "$boundary" ]] || exit 1 # out of step: a file's content must never pass for a request
    arguments=()
    for length in $lengths; do
        argument=
        ((length == 0)) || IFS= read -r -N "$length" argument || exit
        arguments+=("$argument")
    done
    if [[ $verb == begin_long ]]; then # its output ends with "done", unless it fails
        exec 4< <("${arguments[@]}" </dev/null 2>/dev/null 3>&- && printf done)
        verb=true
    fi
    errors=$("$verb" "${arguments[@]}" 2>&1 >&3)
    printf '%s%s\n%d%s' "$boundary" "$errors" "$?" "$boundary"
done
