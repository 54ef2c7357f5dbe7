# The body of the `job` function, which sources it. The host does the work; this sends the arguments and
# prints the replies. Like shell.bash it does not fork, and does not depend on IFS, functions or options.
#
# A request is lines of "ID KIND TEXT", each short enough to be one write. A reply is a file of the fields
# ID.STEP, status, stderr, stdout and ID.STEP again, each ended by a NUL. No status means that more follows.
__bw_asked=$((${__bw_asked-0} + 1))
builtin local REPLY __bw_id=$BASHPID.$__bw_asked __bw_file=$__bw_jobs/$BASHPID __bw_step=0 __bw_word __bw_at \
  __bw_from __bw_block __bw_kind __bw_reply __bw_waited __bw_pause
if [[ ${1-} == start ]] && ! { __bw_print_state && builtin declare -f; } >|"$__bw_jobs/$__bw_id"; then
  builtin printf 'job: cannot save the state of the shell for the job\n' >&2
  builtin return 125
fi
# Bytes are many times quicker than characters, and each cut takes time for the whole of what is cut.
builtin local LC_ALL=C 2>/dev/null || ((1))
{
  for __bw_word; do
    __bw_kind=word
    for ((__bw_from = 0; __bw_from == 0 || __bw_from < ${#__bw_word}; __bw_from += 63000)); do
      __bw_block=${__bw_word:__bw_from:63000}
      for ((__bw_at = 0; __bw_at == 0 || __bw_at < ${#__bw_block}; __bw_at += 900)); do
        REPLY=${__bw_block:__bw_at:900} REPLY=${REPLY//'%'/%25}
        builtin printf '%s %s %s\n' "$__bw_id" "$__bw_kind" "${REPLY//$'\n'/%0A}"
        __bw_kind=more
      done
    done
  done
  builtin printf '%s ask %s\n' "$__bw_id" "$__bw_tag"
} 1<>"$__bw_jobs/requests"

for (( ; ; __bw_step++)); do
  # The host replies every few seconds, if only to say that it has nothing yet.
  for ((__bw_waited = 0; ; __bw_waited += __bw_pause)); do
    __bw_reply=()
    if [[ -s $__bw_file ]]; then
      while builtin read -rd ''; do __bw_reply+=("$REPLY"); done <"$__bw_file"
      [[ ${__bw_reply[0]-} != "$__bw_id.$__bw_step" || ${__bw_reply[4]-} != "${__bw_reply[0]}" ]] || builtin break
    fi
    if ((__bw_waited > 30000)) || ! builtin kill -0 "$__bw_broker" 2>/dev/null; then
      builtin printf 'job: no answer from the host; try again in a command of its own\n' >&2
      builtin return 125
    fi
    __bw_pause=$((__bw_waited < 500 ? 1 + __bw_waited / 10 : 50))
    builtin printf -v __bw_word 0.%03d "$__bw_pause"
    builtin read -rt "$__bw_word" <>"$__bw_jobs/idle" || ((1))
  done
  builtin printf '' >|"$__bw_file"
  builtin printf '%s got \n' "$__bw_id" 1<>"$__bw_jobs/requests"
  if [[ ${__bw_reply[3]} ]]; then builtin printf %s "${__bw_reply[3]}" || builtin return; fi
  if [[ ${__bw_reply[2]} ]]; then builtin printf %s "${__bw_reply[2]}" >&2 || ((1)); fi
  if [[ ${__bw_reply[1]} ]]; then builtin return "${__bw_reply[1]}"; fi
  builtin printf '%s next \n' "$__bw_id" 1<>"$__bw_jobs/requests"
done
