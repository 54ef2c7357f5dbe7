# Finding and ending our own processes, among those of the task that the sandbox is for.
# The sweeps are those of shell/stopping.py and Sandbox.end_processes, where each step would cost an exec.

# Fills `parent`, `born` and `tag` for each live process that we started, or that descends from one.
scan() {
    local entry pid stat limits fields variables all=() more=1
    parent=() born=() tag=()
    for entry in /proc/[0-9]*; do
        pid=${entry#/proc/} stat= limits= variables=()
        read -rd '' stat <"$entry/stat"
        # The name, in brackets, may hold anything.
        fields=(${stat##*) })
        # A process whose first thread has ended looks like a zombie, though the others run on.
        [[ $stat && (${fields[0]} != [ZX] || ${fields[17]} -gt 1) ]] || continue
        read -rd '' limits <"$entry/limits"
        all[pid]=${fields[1]} born[pid]=${fields[19]} tag[pid]=0
        if [[ $limits =~ file\ locks\ +([0-9]+)\ +([a-z0-9]+) ]]; then
            [[ ${BASH_REMATCH[1]} == "$owner" ]] || tag[pid]=${BASH_REMATCH[1]}
            [[ ${BASH_REMATCH[2]} == "$owner" ]] && parent[pid]=${fields[1]} && continue
        fi
        mapfile -td '' variables <"$entry/environ"
        [[ " ${variables[*]} " == *" BASHWARD_SANDBOX=$token "* ]] && parent[pid]=${fields[1]}
        [[ ! $limits && " ${variables[*]}" =~ \ BASHWARD_PROGRAM=([0-9]{9,10}) ]] && tag[pid]=${BASH_REMATCH[1]}
    done
    while ((more)); do
        more=0
        for pid in "${!all[@]}"; do
            [[ ! ${parent[pid]} && ${parent[all[pid]]} ]] && parent[pid]=${all[pid]} more=1
        done
    done
    clock
}

list() {
    local pid
    scan
    for pid in "${!parent[@]}"; do echo "$token process $pid ${parent[pid]} $((now - born[pid])) ${tag[pid]}"; done
}

# signal NUMBER PID,PID
signal() { kill -n "$1" ${2//,/ }; }

# spare FIRST_TAG LAST_TAG PID,PID: what the application's own programs led to is left out of sweeps.
spare() { spared_from=$1 spared_to=$2 spared_pids=,$3,; }

is_spared() {
    local pid=$1
    while [[ ${parent[pid]} ]]; do
        ((tag[pid] >= spared_from && tag[pid] <= spared_to)) || [[ $spared_pids == *,$pid,* ]] && return
        pid=${parent[pid]}
    done
    return 1
}

# note SHELL: what runs before the shell's next text. `stop` may come before the host has this answer.
note() {
    local pid pids=()
    scan
    for pid in "${!parent[@]}"; do ((pid == $1)) || is_spared "$pid" || pids+=("$pid"); done
    printf %s, "${pids[@]}" >"$home/older"
    echo "$token older ${pids[*]}"
}

end() {
    local pid victims sweep
    : >"$home/older"
    for sweep in {1..200}; do
        scan
        victims=()
        for pid in "${!parent[@]}"; do is_spared "$pid" || victims+=("$pid"); done
        ((${#victims[@]})) || return 0
        kill -KILL "${victims[@]}"
        nap 0.01
    done
    echo "$token stuck"
}

# The tag decides. A process without one of the shell's goes with its parent, or else by its age.
is_of_call() {
    local pid=$1
    until ((tag[pid] >= first && tag[pid] <= last)); do
        if [[ ! ${parent[parent[pid]]} || ${parent[pid]} == "$shell" ]]; then
            [[ $older != *,$pid,* ]] && ((elapsed < 0 ? parent[pid] == shell : born[pid] >= since - 5))
            return
        fi
        pid=${parent[pid]}
    done
    ((tag[pid] == own))
}

has_answered() {
    [[ $answered ]] && return
    ! running "$shell" || grep -qaFse "$sign" "$home/seen" "$home"/*/out.* && answered=1
}

# Whether $1 reads what another victim writes, as `tail` does. A shell would go on to its next command.
is_fed() {
    local name writer
    [[ -p /proc/$1/fd/0 ]] && read -r name <"/proc/$1/comm" && [[ ! $name =~ ^(ba|da|a|k|z)?sh$ ]] || return
    for writer in "${victims[@]}"; do
        [[ $writer != "$1" && /proc/$writer/fd/1 -ef /proc/$1/fd/0 ]] && return
    done
}

# stop SHELL TAG FIRST_TAG LAST_TAG OLDER_PID,PID ELAPSED INTERRUPT BASE64_OF_THE_ANSWERS_START DRAINS
stop() {
    local shell=$1 own=$2 first=$3 last=$4 older=,$5, elapsed=$6 drains=$9
    local noted= sign answered= start busy pid victims asking asked=() due=() full since signs
    sign=$(base64 -d <<<"${8#-}")
    ((elapsed < 0)) || read -r noted <"$home/older"
    older+=$noted
    : >"$home/stopping"
    trap 'rm -f "$home/stopping"' EXIT
    clock
    start=$now busy=$now
    { read -r since && read -rd '' signs; } <"$home/since"
    [[ $signs == *"$sign"* ]] && ((since < start - elapsed)) || since=$((start - elapsed))
    while ((now - start < 1000)); do
        if ! has_answered; then
            kill -n "$7" "$shell"
            kill -CONT "$shell"
        fi
        nap 0.01
        has_answered
        scan
        victims=()
        for pid in "${!parent[@]}"; do
            ((pid != shell)) && ! is_spared "$pid" && is_of_call "$pid" && victims[pid]=$pid
        done
        [[ $answered ]] && ((!${#victims[@]})) && return
        # A shell whose pipe is full is waiting for the host, and is not stuck.
        full=("$home"/*/full)
        ((${#victims[@]} || ${#full[@]})) && busy=$now
        # The shell hears first, or it would take a child's death as its cue for the next command.
        [[ ! $answered ]] && ((${#victims[@]})) && kill -n "$7" "$shell"
        for pid in "${victims[@]}"; do
            ((drains && now - start < 220 && ${#victims[@]} <= 200)) && is_fed "$pid" && due[pid]=$((now + 50))
        done
        asking=()
        for pid in "${victims[@]}"; do
            if ((now - ${due[pid]:-$start} > 50)); then
                kill -KILL "$pid"
            elif ((now >= due[pid])) && [[ ! ${victims[parent[pid]]} && ! ${asked[pid]} ]]; then
                asked[pid]=1
                # The later parts of a pipeline first, or they would see their input end and go on.
                asking=("$pid" "${asking[@]}")
            fi
        done
        if ((${#asking[@]})); then
            kill -TERM "${asking[@]}"
            kill -CONT "${asking[@]}"
        fi
        if [[ ! $answered ]] && ((now - busy > 300)); then
            kill -KILL "$shell"
        elif [[ ! $answered && ! ${asked[shell]} ]] && ((now - busy > 150)); then
            asked[shell]=1
            kill -TERM "$shell"
        fi
    done
    echo "$token stuck"
}
