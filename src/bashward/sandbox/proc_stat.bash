# read_stat PID: sets `stat_parent`, `stat_state`, `stat_name` and `stat_born`, in hundredths of a second since
# the boot. It fails if the process has ended, and never forks.
read_stat() {
    local stat= fields
    read -rd '' stat <"/proc/$1/stat"
    # The name, in brackets, may hold anything.
    fields=(${stat##*) })
    stat_parent=${fields[1]} stat_born=${fields[19]} stat_state=${fields[0]} stat_name=${stat#*(}
    stat_name=${stat_name%) *}
    # A process whose first thread has ended looks like a zombie, though the others run on.
    [[ $stat && (${fields[0]} != [ZX] || ${fields[17]} -gt 1) ]]
}
