#!/bin/sh
# The changes. Each goes into the record, with the functions of record.sh.
# shellcheck disable=SC2154 # flow.sh sets $run.

make_directory() {
    [ -z "$1" ] || [ -d "$1" ] || { make_directory "${1%/*}" && mkdir "$1" && note created "$1"; }
}

name_copy() {
    copy=1
    while exists "${1%/*}/SAVED_PREFIX${1##*/}.$copy"; do copy=$((copy + 1)); done
    copy=${1%/*}/SAVED_PREFIX${1##*/}.$copy
}

set_aside() { ! exists "$1" || { name_copy "$1" && mv "$1" "$copy" && note moved "$1" "$copy"; }; }

renew_cache() { ! exists "$1" || { name_copy "$1" && as_user "$2" mv "$1" "$copy" && note cache "$1" "$2 $copy"; }; }

# The old file stays until the new one is whole, since the disk may be full.
write_line() {
    if [ -f "$1" ] && [ "$(wc -c <"$1")" -eq $((${#2} + 1)) ] && [ "$(cat "$1")" = "$2" ]; then return 0; fi
    new=${1%/*}/SAVED_PREFIXnew
    make_directory "${1%/*}" && printf '%s\n' "$2" >"$new" && set_aside "$1" && mv "$new" "$1" && note created "$1"
}

append_line() {
    if [ -f "$1" ] && grep -qxF -e "$2" "$1"; then return 0; fi
    make_directory "${1%/*}" && keep "$1" || return 1
    if [ -s "$1" ] && [ -n "$(tail -c 1 "$1")" ]; then echo >>"$1"; fi
    printf '%s\n' "$2" >>"$1"
}

make_link() {
    if [ "$(readlink "$2")" = "$1" ]; then return 0; fi
    make_directory "${2%/*}" && set_aside "$2" && ln -s "$1" "$2" && note created "$2"
}

move_file() {
    if ! exists "$1" || { [ -d "$1" ] && exists "$2"; }; then return 0; fi
    set_aside "$2" && mv "$1" "$2" && note moved "$1" "$2"
}

# The user who made the script may not have been able to see whose it is.
make_readable() {
    [ "$(stat -Lc %u "$1")" = "$(stat -c %u /)" ] || { say "This does not belong to root, so it stays closed."; return 1; }
    old=$(stat -Lc %a "$1") && chmod a+rX "$1" && note mode "$1" "$old"
}

give_to_group() {
    old=$(stat -Lc '%g %a' "$1") && chgrp "$2" "$1" && note group "$1" "${old% *}" &&
        chmod g+rw "$1" && note mode "$1" "${old#* }"
}

noting() { "$@" && note command "$*"; }

# ldconfig also makes links, and moves them to the highest version. Its dry run says which.
index_libraries() {
    ldconfig -NXv 2>/dev/null | while IFS= read -r line; do
        case $line in
            /*) directory=${line%%:*} ;;
            *' -> '*)
                line=${line#?}
                # shellcheck disable=SC3013 # Every shell has it.
                [ "$directory/${line%% -> *}" -ef "$directory/${line#* -> }" ] || keep "$directory/${line%% -> *}"
                ;;
        esac
    done
    keep /etc/ld.so.cache && ldconfig
}

# dpkg can only finish all that is pending, so it may do so only if all of that is among the arguments.
finish_dpkg() {
    pending=$(dpkg-query -W -f '${Status} ${Package}\n' | sed -En 's/.* (unpacked|half-[a-z]+) //p')
    for package in $pending; do
        case " $* " in *" $package "* | *" $package:"*) continue ;; esac
        say "dpkg was interrupted, and has not finished $package. Check that, and run: dpkg --configure -a"
        return 1
    done
    # It fails for a package that lacks a dependency, which apt brings next.
    [ -z "$pending$(ls /var/lib/dpkg/updates 2>/dev/null)" ] || dpkg --force-confold --configure -a 9<&- || true
}

# apt asks nothing, and first lets the record keep each file that it would replace.
keeping_files() {
    # shellcheck disable=SC2016 # For apt's shell.
    CLDOCTOR_RUN=$run "$@" -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold \
        -o 'DPkg::Pre-Install-Pkgs::=sh "$CLDOCTOR_RUN/../undo.sh" --before-unpacking' 9<&-
}

# apt reports success for a package that it cannot download.
is_restored() {
    [ -e "$1" ] || { say "A file is still missing: reinstall its package from where it came."; return 1; }
}
