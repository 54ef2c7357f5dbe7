# Carries the `job` command's requests to the host, and puts the host's replies into files. Once it is
# ready it does not fork, so `job kill` works at the limit on processes.
#
# $folder and $tag are set. The braces make bash read all of this before the rest of its input is data.
{
  ulimit -Sx "$tag"
  # `pkill bash` and its kind are not meant for us.
  trap '' HUP INT QUIT TERM USR1 USR2
  LC_ALL=C
  umask 077
  rm -rf -- "$folder" && mkdir -- "$folder" && cd -- "$folder" && mkfifo requests idle || exit
  exec 3<>requests 4<&0 2>/dev/null
  printf 'builtin local __bw_broker=%s\n%s\n' "$$" "$client" >client || exit
  echo "ready $$"
  cat <&3 &
  relay=$!
  {
    while read -r name size && read -rN "$size" text && read -r receipt; do
      echo "$receipt" >&3
      if [[ $name == - ]]; then rm -f -- $text; else printf %b "$text" >|"$name"; fi
    done
    kill -KILL "$relay"
  } <&4 &
  wait -n
  kill -KILL "$relay" "$!"
  : >client
  wait
  exit
}
