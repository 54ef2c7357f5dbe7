# The sandbox's side of a transfer: bash and coreutils only, and no process for a small file.
#
# $1 is a random boundary. A request is a line with the boundary, a function's name and the length of each
# argument, then the arguments. Its answer is the function's output, the boundary, its errors and status,
# and the boundary again.
LC_ALL=C boundary=$1 stage=
facts='%f %s %i %z\0' # mode, size, and two that tell whether a file has changed
shopt -s dotglob nullglob
set -o pipefail
umask 077
trap '[[ -z $stage ]] || rm -rf -- "$stage"' EXIT

# Run a program on many names, without passing the kernel's limit on arguments.
for_names() {
    local -n names=$1
    local at status=0
    shift
    for ((at = 0; at < ${#names[@]}; at += 250)); do "$@" "${names[@]:at:250}" || status=1; done
    return "$status"
}

# An upload is built in a folder of its own beside its place, and moves there only when all has arrived.
begin() {
    (umask 022 && mkdir -p -- "$1") && cd -P -- "$1" && stage=$(mktemp -d -p "$PWD" .bashward-XXXXXXXX)
}

make_folders() { cd -- "$stage" && mkdir -- "$@"; }

write_files() {
    while (($#)); do
        printf %b "$2" >"$stage/$1" || return
        shift 2
    done
}

# The bytes follow the request. They are all read even if the disk is full, to stay in step.
append() {
    dd bs=256K count="$2" iflag=count_bytes,fullblock status=none |
        { cat >>"$stage/$1" || { cat >/dev/null && false; }; }
}

make_links() {
    while (($#)); do
        ln -sT -- "$2" "$stage/$1" || return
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

commit() {
    local status=0
    merge "$stage" "${stage%/*}" || status=1
    abandon
    return "$status"
}

abandon() { cd / && rm -rf -- "$stage" && stage=; }

locate() { realpath -ez -- "$1" && stat -L --printf "$facts" -- "$1"; }

# A folder that cannot be read is listed as "! NAME". An entry that vanishes meanwhile is not listed.
list_folders() {
    local folder found=()
    for folder; do
        if [[ -r $folder && -x $folder ]]; then found+=("${folder%/}"/*); else printf '!\0%s\0' "$folder"; fi
    done
    for_names found stat --printf "$facts%n\0" -- 2>/dev/null || true
}

read_links() { readlink -vz -- "$@"; }

# The second part shows whether the files still are as they were listed, and so where each of them ends.
read_files() { cat -- "$@" && stat --printf "$facts" -- "$@"; }

open_file() { [[ -f $1 ]] && exec 4<"$1"; }

read_piece() { head -c "$1" <&4; }

exec 3>&1
while read -r mark action lengths; do
    [[ $mark == "$boundary" ]] || exit 1 # out of step: a file's content must never pass for a request
    arguments=()
    for length in $lengths; do
        argument=
        ((length == 0)) || IFS= read -r -N "$length" argument || exit
        arguments+=("$argument")
    done
    case $action in
    begin | commit | abandon | open_file)
        # These change the helper's own state, so they cannot run in a subshell. They print only errors.
        printf %s "$boundary"
        "$action" "${arguments[@]}"
        printf '\n%d%s' "$?" "$boundary"
        ;;
    *)
        errors=$("$action" "${arguments[@]}" 2>&1 >&3)
        printf '%s%s\n%d%s' "$boundary" "$errors" "$?" "$boundary"
        ;;
    esac
done
