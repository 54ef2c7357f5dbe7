# Prints what an interactive bash's startup files change, for startup.py. Its input exports the variables
# to begin with. The fields end in NUL: the user id, the variables before, an empty field, the functions,
# the aliases and extglob's state, BASH_ENV with the path and the text of its file, the variables after,
# and "complete".
#
# $1: seconds that the startup files may take.
printf -v __env %q "$(type -P env)"
__timeout=$(type -P timeout)
read -rd '' __exports
eval "$__exports" 2>/dev/null
printf '%s\0' "$EUID"
eval "$__env -0"
printf '\0'
# The files may define any alias, and use the low descriptors. They get no arguments, which `source` passes on.
# Tools such as direnv and pyenv-virtualenv turn an environment on only just before the first prompt.
__report='for __hook in "${PROMPT_COMMAND[@]-}"; do \builtin eval "$__hook"; done; '
__report+="{ \\builtin declare -f; \\builtin printf '\\0'; \\builtin alias -p; \\builtin shopt -p extglob"
__report+='; __file=${BASH_ENV-}; __file=${__file@P}; __file=${__file/#\~\//${HOME-}/}'
__report+='; [[ $__file == /* ]] || __file=$PWD/$__file'
__report+='; \builtin printf "\0%s" "${BASH_ENV-}" "$__file" "$([[ -f $__file ]] && \command cat <"$__file")"'
__report+="; \\builtin printf '\\0'; \\builtin command $__env -0 && \\builtin printf complete; } >&91"
{ ${__timeout:+"$__timeout" -s KILL "$1"} "$BASH" -i +m -c "$__report"; } 91>&1 </dev/null &>/dev/null
