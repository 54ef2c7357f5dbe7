# Sent ahead of a text that runs `kill 0`. In a script that means all that the script started, but under
# job control the shell's group holds nothing else. So this `kill` signals the jobs of that text instead.
\builtin jobs -p >|"${__bw_files}t" && \builtin mapfile -t __bw_older_jobs <"${__bw_files}t"
function kill {
  if [[ $BASHPID != "$$" || $# == 0 || $1 == -l || (${!#} != 0 && ${!#} != "-$$") ]]; then
    \builtin kill "$@"
    \builtin return
  fi
  if (($# == 1)); then \builtin set -- -- 0; fi
  \builtin jobs -p >|"${__bw_files}t" && \builtin mapfile -t __bw_read <"${__bw_files}t"
  for __bw_code in "${__bw_read[@]}"; do
    for __bw_slot in "${__bw_older_jobs[@]}"; do [[ $__bw_slot != "$__bw_code" ]] || \builtin continue 2; done
    \builtin kill "${@:1:$#-1}" "-$__bw_code" || \builtin kill "${@:1:$#-1}" "$__bw_code" || ((1))
  done 2>/dev/null
}
