# Writes the shell's state to the file $__bw_to, for state.py to read. It runs between calls, under the rules
# at the top of shell.bash. Each field starts with a NUL and a letter, and the last one shows that it is whole.
__bw_list_functions
if [[ ${__bw_read[0]-} == "$__bw_own_functions" ]]; then __bw_read=(); else builtin mapfile -t __bw_read <"${__bw_files}t"; fi
{
  for __bw_code in "${__bw_read[@]##* }"; do
    [[ $__bw_code != __bw_* ]] || builtin continue
    builtin printf '\0f%s\n' "$__bw_code"
    builtin declare -pf -- "$__bw_code"
  done
  __bw_read=()
  builtin printf '\0v'; builtin declare -p
  builtin printf '\0a'; builtin alias -p
  # $BASHOPTS and $SHELLOPTS miss an option that another one has turned on.
  builtin printf '\0O'; builtin shopt -ps; builtin shopt -pos
  builtin printf '\0u'; builtin umask -p
  builtin printf '\0t'; builtin trap -p
  builtin printf '\0j'; builtin jobs -r
  builtin printf '\0d'; builtin pwd
  # In POSIX mode, `pwd -P` changes $PWD.
  builtin printf '\0p'; if [[ -o posix ]]; then (builtin pwd -P); else builtin pwd -P; fi
  if ((${#DIRSTACK[@]} > 1)); then builtin printf '\0s%s' "${DIRSTACK[@]:1}"; fi
  if (($#)); then builtin printf '\0@%s' "$@"; fi
  builtin printf '\0l%s\0o%s\0.' "$__bw_traps" "$__bw_options"
} >|"$__bw_to"
# With a marker, it also goes to the host. printf would make a write of each line, and wake the host for it.
if [[ $__bw_marker ]] && builtin mapfile -d '' __bw_read <"$__bw_to"; then
  builtin printf '\36%s<\0' "$__bw_marker"
  for __bw_code in "${__bw_read[@]}"; do builtin echo -nE "$__bw_code"; builtin printf '\0'; done
  __bw_read=() __bw_code=''
fi
