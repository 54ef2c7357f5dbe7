# Tells the host of each `&` job that has ended. It follows the rules of shell.bash, which calls it at the
# end of a call with the marker. As at a terminal, the job then leaves the table; `wait PID` still works.

# The command of each job that ran at the last look, by the id of its last process.
__bw_plain_jobs=()

__bw_tell_of_jobs() {
  # In POSIX mode a status can be had only once, and that must be left to the user.
  if [[ $__bw_stopped || -o posix ]]; then builtin return 0; fi
  builtin jobs -l >|"${__bw_files}t" && builtin mapfile -t __bw_read <"${__bw_files}t" || builtin return 0
  builtin local __bw_line __bw_pid='' __bw_command __bw_alive __bw_listed __bw_still
  __bw_listed=() __bw_still=()
  for __bw_line in "${__bw_read[@]}" '[0]  0 '; do
    if [[ $__bw_line == '['[0-9]*']'[-+\ ]' '*[0-9]' '* ]]; then
      if [[ $__bw_pid ]]; then
        __bw_listed[__bw_pid]=$__bw_command
        if [[ $__bw_alive ]]; then __bw_still[__bw_pid]=$__bw_command; fi
      fi
      __bw_line=${__bw_line#*']'?} __bw_command='' __bw_alive=''
    elif [[ $__bw_line != ' '*[0-9]' '*'| '* ]]; then
      builtin continue
    fi
    # A process: its id, its state, two or more spaces, and its part of the command.
    __bw_line=${__bw_line#"${__bw_line%%[! ]*}"}
    if [[ ${__bw_line%% *} == *[!0-9]* ]]; then builtin continue; fi
    __bw_pid=$((10#${__bw_line%% *})) __bw_line=${__bw_line:0:1000} __bw_line=${__bw_line#*  }
    __bw_command+=" ${__bw_line#"${__bw_line%%[! ]*}"}"
    if builtin kill -0 "$__bw_pid"; then __bw_alive=1; fi
  done
  for __bw_pid in "${!__bw_listed[@]}"; do
    if [[ ${__bw_still[__bw_pid]+set} ]]; then builtin continue; fi
    builtin wait "$__bw_pid"
    __bw_code=$?
    __bw_tell_of_job "$1" "${__bw_listed[__bw_pid]}"
  done
  # Bash itself drops a job that a signal has ended. Others that are missing were waited for or disowned.
  for __bw_pid in "${!__bw_plain_jobs[@]}"; do
    if [[ ${__bw_listed[__bw_pid]+set} ]] || builtin kill -0 "$__bw_pid"; then builtin continue; fi
    builtin wait "$__bw_pid"
    __bw_code=$?
    if ((__bw_code > 128)); then __bw_tell_of_job "$1" "${__bw_plain_jobs[__bw_pid]}"; fi
  done
  __bw_plain_jobs=()
  for __bw_pid in "${!__bw_still[@]}"; do __bw_plain_jobs[__bw_pid]=${__bw_still[__bw_pid]}; done
}

# The host shows only the start of the command. The rest lets it recognise a secret that begins there.
__bw_tell_of_job() { builtin printf '\36%s!%s %.900s\0' "$1" "$__bw_code" "$2"; }
