# Becomes a job: a new bash with the state that `job start` saved, on a terminal if one is wanted and possible.
#
# $state, $text, $tag, $terminal and $marker are set. The text goes through the file, so it is in no argv.
{
  ulimit -Sx "$tag"
  {
    printf '__bw_job_text=%q __bw_tag=%s __bw_first=%s __bw_marker=%s\n' "$text" "$tag" "$$" "$marker"
    # Ctrl-C must reach all of the job, so it has one process group.
    echo '__bw_sets=${__bw_sets/monitor/interactive-comments}; __bw_adopt'
    echo '[[ $(builtin declare -f exit) != *__bw_unwind* ]] || builtin unset -f exit'
    echo '[[ $(builtin declare -f kill) != *__bw_older_jobs* ]] || builtin unset -f kill'
    echo '[[ $__bw_job_options != *[au]* ]] || builtin set "-${__bw_job_options//[!au]/}"'
    printf '%q -f -- "$1"\n' "$(type -P rm)"
    echo 'builtin set --; [[ -t 0 ]] && __bw_code=terminal || __bw_code=pipe'
    echo 'builtin printf "%s %s %s %s." "$__bw_marker" "$__bw_first" "$$" "$__bw_code"'
  } >>"$state" || exit
  printf -v job 'exec -c -a bash %q --norc -c %q bash %q' "$BASH" \
    '. "$1" 2>/dev/null; \builtin eval "$__bw_job_text"' "$state"
  export SHELL=$BASH
  if [[ $terminal ]] && script -qec true /dev/null </dev/null &>/dev/null; then
    exec script -qefc "stty echo rows 50 cols 200; $job" /dev/null
  fi
  eval "$job"
  exit
}
