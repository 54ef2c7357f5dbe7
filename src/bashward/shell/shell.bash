# The bash side of the shell. It runs in a plain, non-interactive bash that reads its script from a pipe;
# script.py writes the lines that call these functions. docs/architecture.md gives the whole exchange.
#
# This code shares a shell with arbitrary commands. So it forks only after an unwind, calls every builtin
# through `builtin`, has no locals (they would be saved as state), and does not depend on IFS or options.
# Between calls stdout is the host's pipe and stderr is /dev/null. Whole-line comments are not sent.

__bw_running='' __bw_status=0 __bw_needs_repair='' __bw_exited='' __bw_armed='' __bw_slot=0 __bw_serial=0
__bw_options='' __bw_traps='' __bw_on_exit='' __bw_text='' __bw_final='' __bw_lost='' __bw_leaving=''
__bw_saved='' __bw_unchanged='' __bw_stopped='' __bw_tag=0 __bw_tells_of_jobs=''
__bw_interrupted='{ \__bw_on_interrupt; } >/dev/null 2>&1'
__bw_ending='{ \__bw_last_words "$?" "$@"; } >/dev/null 2>&1'

# Abandon the running text with status $1, however deep in functions, loops and evals it is.
# A builtin that is given too many arguments makes bash unwind to its top level, undoing redirections
# and locals on the way, and read its next line. No other way there keeps a script's shell alive.
__bw_unwind() {
  __bw_status=$1 __bw_running='' __bw_needs_repair=1 __bw_traced+=${-//[!e]/}
  builtin set +e
  builtin shift 1 2 2>/dev/null
}

__bw_on_interrupt() {
  __bw_needs_repair=1 __bw_stopped=1 __bw_signalled=1
  if [[ $__bw_running ]]; then __bw_unwind 130; fi
}

# Bash runs the ERR trap where `set -e` is about to end it.
__bw_on_error() {
  if [[ -o errexit && $__bw_running && $BASHPID == "$$" ]]; then
    __bw_exited=1
    __bw_unwind "$1"
  fi
}

exit() {
  { __bw_code=$? __bw_options=$-; builtin set +x; } 2>/dev/null
  if [[ ${1-} == -- ]]; then builtin shift; fi
  if [[ $__bw_running && $BASHPID == "$$" && $# -le 1 && ${1-} != *[[:space:]]* ]]; then
    __bw_traced=${__bw_options//[!x]/} __bw_exited=1
    # In an EXIT trap, a bare `exit` keeps the status with which the text ended.
    if [[ $__bw_leaving ]]; then __bw_code=$__bw_status; fi
    # Bash 5 leaves BASH_COMMAND alone during a trap. If it is itself running the EXIT trap, once is enough.
    if [[ ${BASH_COMMAND-} != *BASH_COMMAND* || ${BASH_VERSINFO-} == 4 ]] && __bw_in_exit_trap; then
      builtin trap - EXIT
      [[ -o errexit ]] || builtin exit "$@"
    fi
    case ${1-0} in
      '' | [+-] | *[!0-9+-]* | ?*[+-]*)
        builtin printf '%s: line %s: exit: %s: numeric argument required\n' "$0" "${BASH_LINENO[0]}" "$1" >&2
        __bw_unwind 2
        ;;
      -*) __bw_unwind "$((-10#${1#-} & 255))" ;;
    esac
    __bw_code=${1-$__bw_code}
    __bw_unwind "$((10#${__bw_code#+} & 255))"
  fi
  __bw_return "$__bw_code" && ((1))
  builtin exit "$@"
}

# Only in that trap does a bare `exit` ignore the last status. The one that it gives is left in __bw_code.
__bw_in_exit_trap() {
  __bw_slot=$(__bw_return 213 && ((1)); builtin exit) && ((1))
  __bw_slot=$?
  ((__bw_slot != 213)) && __bw_code=$__bw_slot
}

# The host answers this command. It writes the client, jobs/client.bash, when a text names it.
job() {
  { builtin local __bw_job_options=$- -; builtin set +aeuvx; } 2>/dev/null
  # With a subcommand that is not ours, the user's own program of this name is meant.
  if [[ ' start list output wait send kill help -h --help  ' != *" ${1-} "* ]] && builtin type -P job >/dev/null; then
    builtin command job "$@"
  elif [[ -s $__bw_jobs/client ]]; then
    builtin source "$__bw_jobs/client"
  else
    builtin printf 'job: not available, since the text of this call does not name it; put `job list;` in front\n' >&2
    builtin return 125
  fi
}

__bw_return() { builtin return "$1"; }

# Bash is really ending: a fatal expansion, a failed fork, `builtin exit`, a signal. Leave the state for
# the next shell. Under `set -e` bash exits on the spot with its stack whole, so it can still be unwound.
__bw_last_words() {
  if [[ $BASHPID != "$$" || ! $__bw_running ]]; then builtin return 0; fi
  __bw_code=$1 __bw_options=${-//[!aukvx]/} __bw_final=1 __bw_lost=''
  builtin shift
  builtin set +aukvx
  if builtin jobs %% >/dev/null; then __bw_lost+=j; fi
  for ((__bw_fd = 3; __bw_fd < 256; __bw_fd++)); do
    # Those that close on exec are bash's own.
    if [[ -e /dev/fd/$__bw_fd ]] && builtin mapfile -t -n 2 __bw_read <"/proc/self/fdinfo/$__bw_fd" &&
      ((!(${__bw_read[1]#flags:} & 8#2000000))); then __bw_lost=${__bw_lost%f}f; fi
  done
  __bw_save "$@"
  __bw_final=''
  if [[ $__bw_options ]]; then builtin set "-$__bw_options"; fi
  if [[ -o errexit && $__bw_code != 0 ]]; then __bw_unwind "$__bw_code"; fi
}

__bw_list_functions() {
  builtin declare -F >|"${__bw_files}t" && builtin mapfile -d '' __bw_read <"${__bw_files}t" || __bw_read=()
}

# The last text ran only the commands "$@". Unless one is the user's own code, the saved state still holds.
__bw_check_names() {
  if [[ ! $__bw_saved || $__bw_traps || ($BASHOPTS == *expand_aliases* && ${BASH_ALIASES[*]-}) ]]; then
    builtin return
  fi
  builtin declare -F -- "$@" __bw_none >|"${__bw_files}t"
  [[ -s ${__bw_files}t ]] || __bw_unchanged=1
}

# What a new bash needs, but for the traps, functions and arguments. __bw_adopt completes it.
__bw_print_state() {
  builtin declare -p
  builtin alias -p
  builtin umask -p
  builtin printf 'shopt -s extglob\n__bw_shopts=%q __bw_sets=%q\n' "$BASHOPTS" "$SHELLOPTS"
}

# Two files take turns, so that a shell killed while it writes still leaves a whole one.
__bw_save() {
  __bw_serial=$((__bw_serial + 1)) __bw_saved=''
  __bw_list_functions
  {
    __bw_print_state
    builtin trap -p
    # Printing our own functions would take longer than all the rest of a call.
    if [[ ${__bw_read[0]-} != "$__bw_own_functions" ]]; then builtin declare -f; fi
    builtin printf 'builtin set --'
    if (($#)); then builtin printf ' %q' "$@"; fi
    builtin printf '\n#%s' "$__bw_serial"
  } >|"$__bw_files$((__bw_serial % 2))" && __bw_saved=1 || ((1))
}

# Name in __bw_file the newest whole state file of those whose names start with $1.
__bw_find_state() {
  __bw_file=/dev/null __bw_code=0
  for __bw_slot in 0 1; do
    builtin mapfile -t __bw_read <"$1$__bw_slot" || builtin continue
    if [[ ${__bw_read[*]: -1} =~ ^#([0-9]+)$ ]] && ((BASH_REMATCH[1] > __bw_code)); then
      __bw_file=$1$__bw_slot __bw_code=${BASH_REMATCH[1]}
    fi
  done
  builtin unset __bw_read
}

# Write to the pipe at $1 from now on, through the user's copies of stdout (`exec 3>&1`) too.
__bw_move_output() {
  if [[ ! -e $1 ]]; then builtin return 0; fi
  for ((__bw_fd = 3; __bw_fd < 256; __bw_fd++)); do
    if [[ /dev/fd/$__bw_fd -ef /dev/fd/1 ]]; then builtin eval "\\command exec $__bw_fd>|\"\$1\""; fi
  done
  \command exec >|"$1"
}

# After the state file is sourced: the options and the directory, which it holds only as variables.
__bw_adopt() {
  builtin shopt -u extglob
  builtin mapfile -t -d : __bw_read <<<"${__bw_shopts-}:"
  for __bw_code in "${__bw_read[@]}"; do builtin shopt -s "$__bw_code"; done
  builtin mapfile -t -d : __bw_read <<<"${__bw_sets-}:"
  for __bw_code in "${__bw_read[@]}"; do
    case $__bw_code in
      errexit | errtrace | onecmd | noexec | $'\n') ;;
      *) builtin set -o "$__bw_code" ;;
    esac
  done
  builtin trap - ERR DEBUG RETURN
  builtin export -n "${!__bw_@}"
  __bw_code=${OLDPWD-}
  builtin cd -- "$PWD" || builtin cd -P .
  if [[ $__bw_code ]]; then OLDPWD=$__bw_code; else builtin unset OLDPWD; fi
  __bw_running='' __bw_needs_repair='' __bw_armed='' __bw_text='' __bw_on_exit=''
}

# Put right what an unwind or an interrupt left wrong in bash. It waits for the next call, when the last
# one's processes are gone: bash crashes if a child ends just as its CHLD trap is taken away.
__bw_repair_after_unwind() {
  __bw_needs_repair=''
  builtin trap '' 60
  # A signal that came just after a `wait` would end the next one.
  builtin wait "$$"
  # Bash believes that it is still in a trap, and a bare `return` gives the wrong status. Only running a
  # CHLD trap clears this, and bash 4.4 runs one only under job control.
  builtin trap -p CHLD >|"${__bw_files}t"
  builtin trap '((1))' CHLD
  if [[ ${BASH_VERSINFO-} == 4 && ! -o monitor ]]; then
    builtin set -m && ( ((1)) )
    builtin set +m
  else
    ( ((1)) )
  fi
  builtin trap - CHLD
  builtin source "${__bw_files}t"
  if [[ $__bw_stopped ]]; then __bw_forget_dead_jobs; fi
  builtin trap "$__bw_interrupted" 60
}

# The jobs of a text that was stopped are gone. Bash would list them as done, or, if it was stopped just as
# it started one, as running.
__bw_forget_dead_jobs() {
  __bw_stopped=''
  builtin jobs >/dev/null
  builtin jobs -r >|"${__bw_files}t" && builtin mapfile -t __bw_read <"${__bw_files}t" || builtin return 0
  for __bw_code in "${__bw_read[@]}"; do
    [[ $__bw_code == '['[0-9]*']'* ]] || builtin continue
    __bw_code=${__bw_code%%']'*}
    builtin kill -0 "%${__bw_code:1}" || builtin disown "%${__bw_code:1}"
  done
}

# Save the state, with the shell's own arguments, and wait for a text.
# Its header has ")", then in fixed widths a mode, the marker, the tag, the last status and the length.
# The modes: "t" a text, "e" one that may turn on `set -e`, "x" the user's EXIT trap in place of one,
# "h" the host's own code. The ")" keeps the text from running as script if this function is broken.
__bw_begin() {
  if [[ $__bw_unchanged ]]; then __bw_unchanged=''; else __bw_save "$@"; fi
  # After a syntax error within `[[`, bash rejects the next `[[` that it parses. Let that be this one.
  builtin command eval '[[ 1 ]]'
  builtin trap "$__bw_interrupted" 60
  builtin trap "$__bw_ending" EXIT
  __bw_exited='' __bw_traced='' __bw_armed='' __bw_leaving=''
  for (( ; ; )); do
    if builtin read ${TMOUT:+"-t9999999"} -r -N 40 __bw_header; then
      # The text comes as ASCII with escapes, since `read` counts the characters of the user's locale.
      builtin read -r -N "${__bw_header:31}" __bw_text && builtin printf -v __bw_text %b "$__bw_text" ||
        builtin exit
      if [[ $__bw_header != ')h'* ]]; then builtin break; fi
      builtin eval "$__bw_text"
    elif (($? <= 128)); then # in POSIX mode, a signal ends a `read`
      builtin exit
    fi
  done
  __bw_status=$((${__bw_header:28:3}))
  if [[ $__bw_needs_repair ]]; then __bw_repair_after_unwind; fi
  # Bash reports jobs that were killed whenever it reads a line. That must not be a line of the text.
  if [[ ${!-} ]]; then builtin eval '((1))'; fi
  __bw_tag=${__bw_header:18:10}
  builtin ulimit -Sx "$__bw_tag"
  if [[ $__bw_header == ')x'* ]]; then
    # The trap's last status is not the call's, so it must not trip `set -e`.
    __bw_text=$__bw_on_exit$'\n\n{ ((1)); } >/dev/null 2>&1' __bw_leaving=1
    if [[ $__bw_options == *e* ]]; then __bw_header=")e${__bw_header:2}"; fi
  fi
  # Only where it is needed, since errtrace changes what the user's own ERR trap would see.
  if [[ $__bw_header == ')e'* && $__bw_traps != *$' ERR\n'* && ! -o errtrace ]]; then
    __bw_armed=1
    builtin set -E
    builtin trap '{ \__bw_on_error "$?"; } 2>/dev/null' ERR
  fi
  builtin printf '\36%s<\0' "${__bw_header:2:16}" || builtin exit
  if [[ $__bw_traps$__bw_options$__bw_status == 0 ]]; then
    __bw_text=$'\n'$__bw_text __bw_header='' __bw_running=1 __bw_began=${EPOCHREALTIME-}
  else
    # `set -e` lasts for its call, of which the EXIT trap is a part.
    if [[ ! $__bw_leaving ]]; then __bw_options=${__bw_options//e/}; fi
    __bw_text='{ \__bw_enter && ((1)); } >/dev/null 2>&1'$'\n'$__bw_text __bw_header=''
    __bw_began=${EPOCHREALTIME-}
  fi
}

# The first line of a text: put back what __bw_lift lifted, and `$?`.
__bw_enter() {
  __bw_running=1
  if [[ $__bw_traps ]]; then builtin eval "$__bw_traps"; fi
  if [[ $__bw_options ]]; then builtin set "-$__bw_options"; fi
  builtin return "$__bw_status"
}

# Stands in for a line that has a syntax error, and ends the text as that would.
__bw_complain() {
  # Under `set -e` bash exits after the first line of its complaint.
  if [[ -o errexit ]]; then builtin printf '%s\n' "${1%%$'\n'*}"; else builtin printf %s "$1"; fi >&3
  __bw_unwind "$2"
}

# Text, not a function, since a function can neither see nor clear the traps of its caller.
__bw_lift='
  __bw_status=$((${__bw_running:-0} ? $? : __bw_status)) __bw_running= __bw_options=${-//[!aeukvx]/}${__bw_traced-}
  \builtin set +aeukvx
  \builtin trap -p EXIT ERR DEBUG RETURN >|"${__bw_files}t"
  \builtin trap - EXIT ERR DEBUG RETURN'

# Arguments: how many bytes of script to skip to the end of the marker.
__bw_end() {
  __bw_flags='' __bw_traps='' __bw_on_exit='' __bw_text=''
  builtin read -r -N "$1" __bw_header || builtin exit
  builtin mapfile -d '' __bw_read <"${__bw_files}t"
  if [[ ${__bw_read[0]-} != "trap -- '$__bw_ending' EXIT"$'\n' ]]; then __bw_sort_traps "${__bw_read[0]-}"; fi
  if [[ $__bw_armed ]]; then builtin set +E; fi
  # `set -a` has exported whatever this code assigned before it was lifted.
  if [[ $__bw_options == *a* ]]; then builtin export -n "${!__bw_@}"; fi
  if [[ $__bw_exited ]]; then __bw_flags+=q; fi
  if [[ $__bw_on_exit ]]; then __bw_flags+=x; fi
  if [[ ! . -ef ${PWD-.} ]]; then
    if [[ -d $PWD ]]; then __bw_flags+=n; else __bw_flags+=d; fi
  fi
  # A text that took under 300 microseconds started no daemon. Bash 4.4 has no such clock, and always looks.
  if ! ((${EPOCHREALTIME/[.,]/} - ${__bw_began/[.,]/} < 300)); then __bw_look_for_orphans; fi
  if [[ ${!-} && $__bw_tells_of_jobs ]]; then __bw_tell_of_jobs "${__bw_header: -16}"; fi
  # A line that is a syntax error follows each call. If the user has broken this code (`set -n`,
  # `enable -n printf`), bash reaches that line and ends, and the host does not wait in vain.
  __bw_report "${__bw_header: -16}" "$__bw_status" "$__bw_flags" && builtin read -r -N 2 __bw_header
}

# Whatever a program leaves running when it ends becomes a child of the sandbox's first process.
__bw_look_for_orphans() {
  builtin mapfile __bw_read <"/proc/$__bw_reaper/task/$__bw_reaper/children" || builtin return 0
  if [[ ${__bw_read-} == "${__bw_orphans-}" ]]; then builtin return 0; fi
  __bw_orphans=${__bw_read-} __bw_slot=${__bw_read-}
  # In somebody else's sandbox each exec may be such a child too. There, ours cannot lose their tag.
  while [[ ${BASHWARD_SANDBOX-} ]]; do
    if [[ $__bw_slot != *' '* ]]; then builtin return 0; fi
    builtin mapfile -d '' __bw_read <"/proc/${__bw_slot%% *}/limits" || builtin break
    if [[ ${__bw_read-} == *" $__bw_tag "* ]]; then builtin break; fi
    __bw_slot=${__bw_slot#* }
  done
  __bw_flags+=o
}

# One write of less than PIPE_BUF, so that no job's output can land inside it.
__bw_report() {
  __bw_code=${PWD:-${DIRSTACK-}}
  __bw_code=${__bw_code//$'\n'/?}
  # An interrupt makes a write to a full pipe fail, with none of it written.
  until
    __bw_signalled=''
    builtin printf '\36%s>%s %s %s %s %.900s\0' "$1" "$2" "$$" "${!-0}" "-$3" "$__bw_code"
  do
    [[ $__bw_signalled ]] || builtin return 1
  done
}

# Split the output of `trap -p` into the user's EXIT handler and the user's other traps.
__bw_sort_traps() {
  builtin eval "__bw_read=($1)"
  for ((__bw_code = 0; __bw_code < ${#__bw_read[@]}; __bw_code += 4)); do
    case ${__bw_read[__bw_code + 3]}:${__bw_read[__bw_code + 2]} in
      *:'{ \__bw_'*) ;;
      EXIT:*) __bw_on_exit=${__bw_read[__bw_code + 2]} ;;
      *) __bw_traps+="\\builtin trap -- ${__bw_read[__bw_code + 2]@Q} ${__bw_read[__bw_code + 3]}"$'\n' ;;
    esac
  done
}

builtin readonly -f __bw_unwind __bw_on_interrupt __bw_on_error __bw_return __bw_last_words __bw_save \
  __bw_list_functions __bw_repair_after_unwind __bw_begin __bw_enter __bw_complain __bw_end __bw_report __bw_sort_traps \
  __bw_move_output __bw_look_for_orphans __bw_in_exit_trap __bw_check_names __bw_print_state \
  __bw_forget_dead_jobs
