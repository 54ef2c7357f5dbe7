#!/usr/bin/env bash
# Lies first on the PATH under the names of programs that no variable can send to the proxy, and runs the
# real one. As bashward-connect, it joins its input and output to HOST PORT through the proxy.
name=${0##*/}
folder=${0%/*/*}

if [[ $name == bashward-connect ]]; then
    (($# == 2)) || { echo "usage: bashward-connect HOST PORT" >&2; exit 2; }
    proxy=${BASHWARD_PROXY#http://} host=$1
    [[ $host == *:* ]] && host=[$host]
    exec 3<>"/dev/tcp/${proxy%:*}/${proxy##*:}" || exit
    printf 'CONNECT %s:%s HTTP/1.0\r\n\r\n' "$host" "$2" >&3
    read -r _ status _ <&3
    while read -r line <&3 && [[ $line != $'\r' ]]; do :; done
    [[ $status == 200 ]] || { cat <&3 >&2; exit 1; }
    cat <&0 >&3 2>/dev/null &
    trap 'kill $! 2>/dev/null' EXIT
    cat <&3
    exit
fi

# The next one after this, since a version manager's shim that stands before it would only lead back here.
real= passed=
IFS=: read -ra places <<<"$PATH"
for place in "${places[@]}"; do
    if [[ $place/$name -ef $0 ]]; then
        passed=1
    elif [[ -f $place/$name && -x $place/$name ]]; then
        [[ $passed ]] && real=$place/$name && break
        real=${real:-$place/$name}
    fi
done
[[ $real ]] || { echo "$name: command not found" >&2; exit 127; }

if [[ $name == node ]]; then
    script=$folder/node_proxy.cjs
    [[ $NODE_OPTIONS == *node_proxy.cjs* ]] || export NODE_OPTIONS="--require \"$script\" $NODE_OPTIONS"
    # Node's own options end at the script's name.
    options=" $NODE_OPTIONS " value=
    for word; do
        [[ $value || $word == -?* ]] && [[ $word != -- ]] || break
        [[ $value ]] || options+="$word "
        case $value$word in
        -[eprC] | --eval | --print | --require | --import | --loader | --env-file | --allow-fs-read | --allow-fs-write) value=1 ;;
        *) value= ;;
        esac
    done
    if [[ $options == *" --permission "* || $options == *" --experimental-permission "* ]]; then
        set -- "--allow-fs-read=$script" "$@"
    fi
    exec "$real" "$@"
fi

# ssh, scp and sftp. Options on the command line outrank the file, and a later -F replaces it.
ours=(-F "$folder/ssh_config" -o "GlobalKnownHostsFile=\"$folder/known_hosts\" /etc/ssh/ssh_known_hosts")
if [[ " $*" == *" -F"* && " $*" != *" -J"* && ${*,,} != *proxy[cj]* ]]; then
    ours+=(-o "ProxyCommand=bashward-connect %h %p")
fi
exec "$real" "${ours[@]}" "$@"
